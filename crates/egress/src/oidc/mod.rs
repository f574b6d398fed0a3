//! `oidc` stubs: an OpenID Connect provider at which every login succeeds at once.

mod authorize;
mod key;
#[cfg(test)]
mod tests;
mod token;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use sandtest_spec::stub::Oidc;
use serde_json::{Map, Value, json};

use self::key::Key;
use crate::request::Request;
use crate::stub_response::StubResponse;

type Claims = Map<String, Value>;

/// The codes and refresh tokens that have been given out.
pub(crate) type Grants = Mutex<BTreeMap<String, Grant>>;

const MAX_GRANTS: usize = 100_000;

/// What a code or a refresh token stands for.
#[derive(Clone)]
pub(crate) struct Grant {
    is_code: bool,
    issuer: String,
    user: Claims,
    /// The parameters of the authorization request.
    asked: Parameters,
    logged_in: Timestamp,
}

/// Those of a query or a form.
#[derive(Clone)]
struct Parameters(Value);

impl Parameters {
    fn of(request: &Request) -> Self {
        Self(request.form().or_else(|| request.json()).unwrap_or_else(|| request.query()))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0[name].as_str().filter(|value| !value.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Discovery,
    Keys,
    Authorize,
    Token,
    UserInfo,
    Logout,
}

impl Endpoint {
    /// Many apps skip discovery, so an endpoint has the last segments that the well-known providers give it.
    pub fn of(request: &Request) -> Option<Self> {
        let path = request.path().trim_end_matches('/').to_ascii_lowercase();
        Some(match path.rsplit('/').next()? {
            "openid-configuration" | "oauth-authorization-server" => Self::Discovery,
            "jwks.json" | "jwks" | "certs" | "keys" => Self::Keys,
            "authorize" | "auth" => Self::Authorize,
            "token" => Self::Token,
            "userinfo" => Self::UserInfo,
            "logout" => Self::Logout,
            _ => return None,
        })
    }
}

/// A token that the stub with these `settings` would accept. `claims` replace those of its first user and the usual
/// ones, and one that is null is left out.
pub fn sign_token(settings: &Oidc, claims: Claims, now: Timestamp) -> Result<String, String> {
    let claims = settings.users.first().cloned().unwrap_or_default().into_iter().chain(claims).collect();
    let signed = Key::of(&settings.issuer).and_then(|key| key.sign(with_usual_claims(settings, claims, now)));
    signed.map_err(|error| format!("cannot sign a token: {error}"))
}

fn with_usual_claims(settings: &Oidc, claims: Claims, now: Timestamp) -> Claims {
    let (issued, subject) = (now.as_second(), claims.get("email").cloned().unwrap_or_else(|| "user".into()));
    let expires = issued.saturating_add_unsigned(settings.lifetime.as_secs());
    let usual = [
        ("iss", settings.issuer.as_str().into()),
        ("sub", subject),
        ("iat", issued.into()),
        ("exp", expires.into()),
    ];
    let mut all: Claims =
        usual.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(claims).collect();
    all.retain(|_, value| !value.is_null());
    all
}

/// One stub, as it responds to one request.
pub(crate) struct Provider<'a> {
    settings: &'a Oidc,
    key: Arc<Key>,
    grants: &'a Grants,
    now: Timestamp,
}

/// An error of OAuth, which the client gets.
struct Refusal {
    code: &'static str,
    description: String,
}

fn refuse<T>(code: &'static str, description: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal { code, description: description.into() })
}

impl<'a> Provider<'a> {
    pub async fn new(settings: &'a Oidc, grants: &'a Grants, now: Timestamp) -> std::io::Result<Self> {
        let issuer = settings.issuer.clone();
        let key =
            tokio::task::spawn_blocking(move || Key::of(&issuer)).await?.map_err(std::io::Error::other)?;
        Ok(Self { settings, key, grants, now })
    }

    pub fn respond(&self, endpoint: Endpoint, request: &Request, user: &Claims) -> StubResponse {
        let response = match endpoint {
            Endpoint::Discovery => Ok(StubResponse::json(&self.metadata())),
            Endpoint::Keys => Ok(StubResponse::json(&json!({ "keys": [self.key.public()] }))),
            Endpoint::Authorize => self.authorize(Parameters::of(request), user),
            Endpoint::Token => self.token(request).map(|tokens| StubResponse::json(&tokens)),
            Endpoint::UserInfo => self.user_info(request),
            Endpoint::Logout => authorize::log_out(&Parameters::of(request)),
        };
        response.unwrap_or_else(|Refusal { code, description }| {
            let body = StubResponse::json(&json!({ "error": code, "error_description": description }));
            let (status, headers) = match code {
                "invalid_token" => {
                    (401, vec![("www-authenticate".into(), format!("Bearer error=\"{code}\""))])
                }
                "invalid_client" => (401, Vec::new()),
                "server_error" => (500, Vec::new()),
                _ => (400, Vec::new()),
            };
            StubResponse { status, headers, ..body }
        })
    }

    fn metadata(&self) -> Value {
        let url = |path: &str| format!("{}/{path}", self.settings.base_url());
        json!({
            "issuer": self.settings.issuer,
            "authorization_endpoint": url("authorize"),
            "token_endpoint": url("token"),
            "userinfo_endpoint": url("userinfo"),
            "end_session_endpoint": url("logout"),
            "jwks_uri": url(".well-known/jwks.json"),
            "response_types_supported": ["code"],
            "response_modes_supported": ["query", "form_post"],
            "grant_types_supported": ["authorization_code", "refresh_token", "client_credentials"],
            "code_challenge_methods_supported": ["S256", "plain"],
            "scopes_supported": ["openid", "profile", "email", "offline_access"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"],
            "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post", "private_key_jwt", "none"],
        })
    }

    fn user_info(&self, request: &Request) -> Result<StubResponse, Refusal> {
        const OF_THE_TOKEN: [&str; 9] =
            ["iss", "aud", "iat", "exp", "nbf", "jti", "scope", "client_id", "azp"];
        let (_scheme, token) = request.header("authorization").split_once(' ').unwrap_or_default();
        let Some(mut claims) = self.key.verify(token) else {
            return refuse("invalid_token", "this issuer has not signed the bearer token");
        };
        if claims.get("exp").and_then(Value::as_i64).is_some_and(|expiry| expiry <= self.now.as_second()) {
            return refuse("invalid_token", "the token has expired");
        }
        claims.retain(|name, _| !OF_THE_TOKEN.contains(&name.as_str()));
        Ok(StubResponse::json(&claims.into()))
    }

    /// Returns the code or the refresh token for `grant`.
    fn remember(&self, grant: Grant) -> Result<String, Refusal> {
        let (mut grants, name) = (self.grants.lock(), uuid::Uuid::new_v4().simple().to_string());
        if grants.len() >= MAX_GRANTS {
            return refuse("server_error", format!("a stack may have {MAX_GRANTS} codes and refresh tokens"));
        }
        grants.insert(name.clone(), grant);
        Ok(name)
    }

    fn check_client_id(&self, client: &str) -> Result<(), Refusal> {
        match &self.settings.client_id {
            Some(known) if known != client => {
                refuse("invalid_client", format!("the stub's `client_id` is not `{client}`"))
            }
            _ => Ok(()),
        }
    }
}
