//! The settings of `oidc` stubs.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

use super::Route;
use crate::Invalid;
use crate::node::{Node, Result, parse_timeout};
use crate::schema::{Key, duration, key, of_type, one_or_more, required, string, text};
use crate::scope::Scope;

pub(super) const KEYS: &[Key] = &[
    required("issuer", "The provider's URL, as the app has it", string),
    key("claims", "The user who logs in, or users who do in turn", || {
        one_or_more(of_type(["object", "string"]))
    }),
    key("expires", "How long its tokens are valid; 1h by default", duration),
    key("client_id", "The only client that it accepts", text),
    key("client_secret", "The only secret that it accepts", text),
];

/// An OpenID Connect provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Oidc {
    /// As it was typed, since clients compare it as text.
    pub issuer: String,
    /// The claims of each user. There is at least one.
    pub users: Vec<Map<String, Value>>,
    /// How long its tokens are valid.
    pub lifetime: Duration,
    /// `client_id`.
    pub client_id: Option<String>,
    /// `client_secret`.
    pub client_secret: Option<String>,
}

impl Oidc {
    /// The URL that its endpoints start with. Microsoft's are beside the issuer's last segment, not below it.
    pub fn base_url(&self) -> &str {
        self.issuer.trim_end_matches('/').trim_end_matches("/v2.0")
    }

    pub(super) fn route(&self) -> Route {
        Route { method: None, url: format!("{}/*", self.base_url()) }
    }

    pub(super) fn read(scope: &Scope<'_>, node: &Node) -> Result<Self> {
        let table = node.table(KEYS)?;
        let user = |node| Ok(scope.object(node)?.as_object().cloned().unwrap_or_default());
        let users: Vec<_> =
            table.or_default("claims", |node| node.one_or_more().iter().map(user).collect())?;
        let lifetime = table.optional("expires", |node| scope.parse(node, "1h", parse_timeout))?;
        Ok(Self {
            issuer: scope.parse(table.required("issuer")?, "https://example.com", parse_issuer)?,
            users: if users.is_empty() { vec![Map::new()] } else { users },
            lifetime: lifetime.unwrap_or(Duration::from_hours(1)),
            client_id: table.optional("client_id", |node| scope.text(node))?,
            client_secret: table.optional("client_secret", |node| scope.text(node))?,
        })
    }
}

fn parse_issuer(text: &str) -> Result<String, Invalid> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    match url.as_ref().and_then(Url::domain) {
        Some(host) if host == "localhost" || host.ends_with(".localhost") => {
            Err(Invalid::new(format!("calls to `{host}` stay in the sandbox, and reach no stub"))
                .help("give the app the provider's real URL, or one such as `https://login.idp.test`"))
        }
        Some(_) if !text.contains(['*', '?', '#', '@', ' ']) => Ok(text.to_owned()),
        _ => Err(Invalid::new(format!("`{text}` is not an issuer's URL"))
            .help("write it like `https://accounts.google.com`")),
    }
}
