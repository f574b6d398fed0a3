//! The token that authenticates clients.

use std::str::FromStr;

use http::{Request, header};
use url::form_urlencoded;
use uuid::Uuid;

const QUERY_KEY: &str = "token";

/// A token, which a client sends as a bearer token or in the URL.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// Generates a random token.
    pub fn random() -> Self {
        Self(Uuid::new_v4().simple().to_string())
    }

    pub(super) fn as_query(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).append_pair(QUERY_KEY, &self.0).finish()
    }

    pub(super) fn is_in<B>(&self, request: &Request<B>) -> bool {
        // Hashes are compared in constant time.
        let is_secret = |token: &str| blake3::hash(token.as_bytes()) == blake3::hash(self.0.as_bytes());
        let credentials = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        credentials
            .and_then(|credentials| credentials.split_once(' '))
            .is_some_and(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && is_secret(token.trim()))
            || query.any(|(key, token)| key == QUERY_KEY && is_secret(&token))
    }
}

impl FromStr for Secret {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let token = text.trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("a token must be one word of printable ASCII");
        }
        Ok(Self(token.to_owned()))
    }
}
