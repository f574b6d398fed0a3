//! Requests to one repository of a registry, and the logging in that they need.
//!
//! The crate `oci-client` does this too, but reads manifests, tokens and errors of any size into memory.

use http_auth::ChallengeParser;
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};
use reqwest::{Client, NoProxy, Proxy, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use url::{Host, Url};

use super::Fault;
use super::login::{Credentials, Login};
use super::reference::DOCKER_HUB;
use crate::network::{self, setting, with_causes};

/// How large an answer with a token, or with an error, may be.
const MAX_REPLY_BYTES: u64 = 1 << 20;
/// Azure's registry, which issues identity tokens, takes them as this user's password.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

pub(super) struct Session {
    client: Client,
    host: String,
    /// Ends in `/v2/`.
    base: String,
    repository: String,
    login: Login,
    pass: Mutex<Pass>,
}

/// What goes with each request.
#[derive(Clone)]
enum Pass {
    Nothing,
    Login,
    Token(String),
}

/// How a registry asks to be logged in to.
enum Challenge {
    Basic,
    Bearer { realm: String, service: Option<String>, scope: Option<String> },
}

impl Session {
    pub(super) async fn new(host: &str, repository: &str, login: Login) -> Result<Self, Fault> {
        let client = client().map_err(|error| network_fault(host, &error))?;
        let server = if host == DOCKER_HUB { "index.docker.io" } else { host };
        let mut base = format!("https://{server}/v2/");
        // As with Docker, a registry on this machine may do without TLS.
        if is_loopback(&base) && client.get(&base).send().await.is_err_and(|error| lacks_tls(&error)) {
            base = format!("http://{server}/v2/");
        }
        let pass = Mutex::new(Pass::Nothing);
        Ok(Self { client, host: host.to_owned(), base, repository: repository.to_owned(), login, pass })
    }

    /// Logs in as the registry's root asks, if it does.
    pub(super) async fn open(&self) -> Result<(), Fault> {
        let response = self.send(self.client.get(&self.base)).await?;
        match Challenge::of(response.headers()) {
            // Some registries name a made-up repository here.
            Some(Challenge::Bearer { realm, service, .. }) => {
                self.meet(Challenge::Bearer { realm, service, scope: None }).await
            }
            Some(basic) => self.meet(basic).await,
            None => Ok(()),
        }
    }

    /// A successful answer for `path` in the repository. A token that has run out is renewed.
    pub(super) async fn get(&self, path: &str, headers: &[(&str, &str)]) -> Result<Response, Fault> {
        let url = format!("{}{}/{path}", self.base, self.repository);
        let request = || {
            let request =
                headers.iter().fold(self.client.get(&url), |it, (name, value)| it.header(*name, *value));
            match &*self.pass.lock() {
                Pass::Nothing => request,
                Pass::Login => self.with_login(request),
                Pass::Token(token) => request.bearer_auth(token),
            }
        };
        let mut response = self.send(request()).await?;
        // A host that we were redirected to has no say in where the login goes.
        let is_registrys = Url::parse(&url).is_ok_and(|url| url.origin() == response.url().origin());
        if response.status() == StatusCode::UNAUTHORIZED
            && is_registrys
            && let Some(challenge) = Challenge::of(response.headers())
        {
            self.meet(challenge).await?;
            response = self.send(request()).await?;
        }
        self.successful(response).await
    }

    /// The whole body, which messages call `what`.
    pub(super) async fn body(
        &self,
        mut response: Response,
        what: &str,
        limit: u64,
    ) -> Result<Vec<u8>, Fault> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.lost(&error))? {
            if (body.len() + chunk.len()) as u64 > limit {
                return Err(Fault::too_large(what, limit));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    /// A failure that may pass.
    pub(super) fn lost(&self, error: &dyn std::error::Error) -> Fault {
        network_fault(&self.host, error)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Fault> {
        request.send().await.map_err(|error| self.lost(&error))
    }

    async fn meet(&self, challenge: Challenge) -> Result<(), Fault> {
        let pass = match challenge {
            Challenge::Basic => Pass::Login,
            Challenge::Bearer { realm, service, scope } => {
                Pass::Token(self.token(&realm, service, scope).await?)
            }
        };
        *self.pass.lock() = pass;
        Ok(())
    }

    async fn token(
        &self,
        realm: &str,
        service: Option<String>,
        scope: Option<String>,
    ) -> Result<String, Fault> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let scope = scope.unwrap_or_else(|| format!("repository:{}:pull", self.repository));
        let mut fields = vec![("scope", scope.as_str())];
        fields.extend(service.as_deref().map(|service| ("service", service)));
        let request = match &self.login.credentials {
            Credentials::IdentityToken(token) => {
                fields.extend([
                    ("grant_type", "refresh_token"),
                    ("refresh_token", token),
                    ("client_id", "sandtest"),
                ]);
                self.client.post(realm).form(&fields)
            }
            _ => self.with_login(self.client.get(realm).query(&fields)),
        };
        let response = self.send(request).await?;
        // Token servers have many ways of saying no.
        if response.status().is_client_error() && response.status() != StatusCode::TOO_MANY_REQUESTS {
            return Err(self.denied());
        }
        let body = self.body(self.successful(response).await?, "its token", MAX_REPLY_BYTES).await?;
        let grant = serde_json::from_slice(&body).ok();
        let tokens = grant.into_iter().flat_map(|Grant { token, access_token }| [token, access_token]);
        let is_usable = |token: &String| !token.is_empty() && !token.contains(char::is_control);
        let unusable = || Fault::Malformed(format!("{} gave no usable token", self.host));
        tokens.flatten().find(is_usable).ok_or_else(unusable)
    }

    fn with_login(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.login.credentials {
            Credentials::Anonymous => request,
            Credentials::Password { user, password } => request.basic_auth(user, Some(password)),
            Credentials::IdentityToken(token) => request.basic_auth(TOKEN_USER, Some(token)),
        }
    }

    async fn successful(&self, response: Response) -> Result<Response, Fault> {
        let (status, registry) = (response.status(), self.host.clone());
        if status.is_success() {
            return Ok(response);
        }
        // The body is often a whole web page.
        let body = self.body(response, "an error", MAX_REPLY_BYTES).await.unwrap_or_default();
        let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let error = &body["errors"][0];
        Err(match (status.as_u16(), error["code"].as_str()) {
            (401, _) | (_, Some("DENIED" | "UNAUTHORIZED")) => self.denied(),
            (404, _) | (_, Some("MANIFEST_UNKNOWN" | "NAME_UNKNOWN")) => Fault::NotFound { registry },
            (403, _) => self.denied(),
            (status, _) => {
                let said = Some(&error["message"]).filter(|message| message.is_string());
                let said = said.map(|message| format!(", {}", sandtest_spec::preview(message)));
                Fault::Network { registry, reason: format!("status {status}{}", said.unwrap_or_default()) }
            }
        })
    }

    fn denied(&self) -> Fault {
        Fault::Denied { registry: self.host.clone(), login: self.login.description.clone() }
    }
}

impl Challenge {
    /// Of several, one for a token wins.
    fn of(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let bearer = values.flat_map(ChallengeParser::new).flatten().find_map(|challenge| {
            let parameter = |name: &str| {
                let (_, value) = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
                Some(value.to_unescaped())
            };
            let realm = parameter("realm").filter(|_| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
            Some(Self::Bearer { realm, service: parameter("service"), scope: parameter("scope") })
        });
        bearer.or(headers.contains_key(WWW_AUTHENTICATE).then_some(Self::Basic))
    }
}

fn client() -> reqwest::Result<Client> {
    let either_case = |name: &str| setting(name).or_else(|| setting(&name.to_lowercase()));
    let address = |name| either_case(name).or_else(|| either_case("ALL_PROXY"));
    // A proxy's loopback is not ours.
    let direct = format!("localhost,127.0.0.0/8,::1,{}", either_case("NO_PROXY").unwrap_or_default());
    let mut builder = network::builder();
    for proxy in [address("HTTPS_PROXY").map(Proxy::https), address("HTTP_PROXY").map(Proxy::http)]
        .into_iter()
        .flatten()
    {
        builder = builder.proxy(proxy?.no_proxy(NoProxy::from_string(&direct)));
    }
    builder.build()
}

fn network_fault(host: &str, error: &dyn std::error::Error) -> Fault {
    Fault::Network { registry: host.to_owned(), reason: with_causes(error) }
}

/// A server that showed a certificate does speak TLS, and our distrust of it is the fault to report.
fn lacks_tls(error: &reqwest::Error) -> bool {
    !with_causes(error).contains("peer certificate")
}

fn is_loopback(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    })
}
