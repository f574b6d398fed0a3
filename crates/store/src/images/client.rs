//! Requests to one repository of a registry, and the logging in that they need.
//!
//! The crate `oci-client` does this too, but reads manifests, tokens and errors of any size into memory.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{RETRY_AFTER, WARNING};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use url::Url;

use super::challenge::Challenge;
use super::login::{Credentials, Login};
use super::reference::DOCKER_HUB;
use super::{Fault, transport};
use crate::Progress;
use crate::network::with_causes;

/// The size limit for a response that holds a token or an error.
const MAX_RESPONSE_BYTES: u64 = 1 << 20;
const MAX_WARNINGS: usize = 10;
/// Azure's registry, which issues identity tokens, takes them as this user's password.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

pub(super) struct RegistryClient {
    http: Client,
    host: String,
    /// Ends in `/v2/`.
    base: String,
    repository: String,
    login: Login,
    authorization: Mutex<Authorization>,
    progress: Progress,
    /// The warnings that have been shown.
    warned: Mutex<HashSet<String>>,
}

/// The `Authorization` header that goes with each request.
#[derive(Clone)]
enum Authorization {
    None,
    Basic,
    Bearer(String),
}

impl RegistryClient {
    pub(super) async fn new(
        host: &str,
        repository: &str,
        login: Login,
        progress: &Progress,
    ) -> Result<Self, Fault> {
        let http = transport::client().map_err(|error| network_fault(host, &error))?;
        let server = if host == DOCKER_HUB { "registry-1.docker.io" } else { host };
        let mut base = format!("https://{server}/v2/");
        if transport::is_plain(&http, &base).await {
            base = format!("http://{server}/v2/");
        }
        let (host, repository, progress) = (host.to_owned(), repository.to_owned(), progress.clone());
        Ok(Self {
            http,
            host,
            base,
            repository,
            login,
            authorization: Authorization::None.into(),
            progress,
            warned: Mutex::default(),
        })
    }

    /// Logs in as the registry's root asks, if it does.
    pub(super) async fn open(&self) -> Result<(), Fault> {
        let response = self.send(self.http.get(&self.base)).await?;
        if !is_from(&self.base, &response) {
            return Ok(());
        }
        match Challenge::of(response.headers()) {
            // Some registries name a made-up repository here.
            Some(Challenge::Bearer { realm, service, .. }) => {
                self.authenticate(Challenge::Bearer { realm, service, scope: None }).await
            }
            Some(basic) => self.authenticate(basic).await,
            None => Ok(()),
        }
    }

    /// A successful response for `path` in the repository. An expired token is renewed.
    pub(super) async fn get(&self, path: &str, headers: &[(&str, &str)]) -> Result<Response, Fault> {
        let url = format!("{}{}/{path}", self.base, self.repository);
        let to =
            |url: &str| headers.iter().fold(self.http.get(url), |it, (name, value)| it.header(*name, *value));
        let authorized = || match &*self.authorization.lock() {
            Authorization::None => to(&url),
            Authorization::Basic => with_login(to(&url), &self.login.credentials),
            Authorization::Bearer(token) => to(&url).bearer_auth(token),
        };
        let mut response = self.send(authorized()).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return self.successful(response).await;
        }
        match Challenge::of(response.headers()) {
            Some(challenge) if is_from(&url, &response) => {
                self.authenticate(challenge).await?;
                response = self.send(authorized()).await?;
            }
            // We were redirected to another registry, whose public images still need a token.
            Some(Challenge::Bearer { realm, service, scope }) => {
                let token = self.token(&realm, service, scope, &Credentials::Anonymous).await?;
                response = self.send(to(response.url().as_str()).bearer_auth(token)).await?;
            }
            Some(Challenge::Basic) | None => {}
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

    /// A network failure, which is worth retrying.
    pub(super) fn lost(&self, error: &dyn std::error::Error) -> Fault {
        network_fault(&self.host, error)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Fault> {
        let response = transport::send(request).await.map_err(|error| self.lost(&error))?;
        let (warnings, mut warned) = (response.headers().get_all(WARNING), self.warned.lock());
        for text in warnings.iter().filter_map(|warning| warning.to_str().ok()?.strip_prefix("299 - ")) {
            if warned.len() < MAX_WARNINGS && warned.insert(text.to_owned()) {
                self.progress.message(format!("warning: {} says {text}", self.host));
            }
        }
        Ok(response)
    }

    async fn authenticate(&self, challenge: Challenge) -> Result<(), Fault> {
        let authorization = match challenge {
            Challenge::Basic => Authorization::Basic,
            Challenge::Bearer { realm, service, scope } => {
                Authorization::Bearer(self.token(&realm, service, scope, &self.login.credentials).await?)
            }
        };
        *self.authorization.lock() = authorization;
        Ok(())
    }

    async fn token(
        &self,
        realm: &str,
        service: Option<String>,
        scope: Option<String>,
        credentials: &Credentials,
    ) -> Result<String, Fault> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let scope = scope.unwrap_or_else(|| format!("repository:{}:pull", self.repository));
        let mut fields = Vec::from_iter(service.as_deref().map(|service| ("service", service)));
        let request = match credentials {
            Credentials::IdentityToken(token) => {
                fields.extend([
                    ("scope", scope.as_str()),
                    ("grant_type", "refresh_token"),
                    ("refresh_token", token),
                    ("client_id", "sandtest"),
                ]);
                self.http.post(realm).form(&fields)
            }
            _ => {
                fields.extend(scope.split(' ').map(|one| ("scope", one)));
                with_login(self.http.get(realm).query(&fields), credentials)
            }
        };
        let response = self.send(request).await?;
        // Token servers deny access with many different 4xx statuses.
        if response.status().is_client_error() && response.status() != StatusCode::TOO_MANY_REQUESTS {
            return Err(self.denied());
        }
        let body = self.body(self.successful(response).await?, "its token", MAX_RESPONSE_BYTES).await?;
        let grant = serde_json::from_slice(&body).ok();
        let tokens = grant.into_iter().flat_map(|Grant { token, access_token }| [token, access_token]);
        let is_usable = |token: &String| !token.is_empty() && !token.contains(char::is_control);
        let unusable = || Fault::Malformed(format!("{} gave no usable token", self.host));
        tokens.flatten().find(is_usable).ok_or_else(unusable)
    }

    async fn successful(&self, response: Response) -> Result<Response, Fault> {
        let (status, registry) = (response.status(), self.host.clone());
        if status.is_success() {
            return Ok(response);
        }
        let wait = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        // The body is often a whole web page.
        let body = self.body(response, "an error", MAX_RESPONSE_BYTES).await.unwrap_or_default();
        let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let error = &body["errors"][0];
        Err(match (status.as_u16(), error["code"].as_str()) {
            (401, _) | (_, Some("DENIED" | "UNAUTHORIZED")) => self.denied(),
            (404, _) | (_, Some("MANIFEST_UNKNOWN" | "NAME_UNKNOWN")) => Fault::NotFound { registry },
            (403, _) => self.denied(),
            (status, _) => {
                let detail = Some(&error["message"]).filter(|message| message.is_string());
                let detail = detail.map(|message| format!(", {}", sandtest_spec::preview(message)));
                let reason = format!("status {status}{}", detail.unwrap_or_default());
                match status {
                    429 => Fault::Throttled { registry, reason, wait: wait.map(Duration::from_secs) },
                    _ => Fault::Network { registry, reason },
                }
            }
        })
    }

    fn denied(&self) -> Fault {
        Fault::Denied { registry: self.host.clone(), login: self.login.description.clone() }
    }
}

fn with_login(request: RequestBuilder, credentials: &Credentials) -> RequestBuilder {
    match credentials {
        Credentials::Anonymous => request,
        Credentials::Password { user, password } => request.basic_auth(user, Some(password)),
        Credentials::IdentityToken(token) => request.basic_auth(TOKEN_USER, Some(token)),
    }
}

/// Whether `response` comes from the origin of `url`. A host that we were redirected to must not choose where
/// the login is sent.
fn is_from(url: &str, response: &Response) -> bool {
    Url::parse(url).is_ok_and(|url| url.origin() == response.url().origin())
}

fn network_fault(host: &str, error: &dyn std::error::Error) -> Fault {
    Fault::Network { registry: host.to_owned(), reason: with_causes(error) }
}
