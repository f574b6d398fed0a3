//! A request that a person or an agent sends by hand.

use http::HeaderValue;
use http::header::CONTENT_TYPE;
use sandtest_http::Request;
use sandtest_spec::redact::Found;
use sandtest_spec::write::{flow, quote};
use sandtest_spec::{Redactor, parse_json};
use sandtest_stack::Info;
use serde_json::Value;

use crate::{Error, Result};

/// The longest name of a user, in bytes.
const USER_BYTES: usize = 200;

/// A request as it was typed.
pub struct ManualRequest {
    /// In any case.
    pub method: String,
    /// A path, or a URL inside the sandbox.
    pub target: String,
    /// The service that gets a path.
    pub service: Option<String>,
    /// Names and values.
    pub headers: Vec<(String, String)>,
    /// What it sends.
    pub body: Body,
    /// Whether to follow redirects.
    pub follow: bool,
    /// Whose cookies it sends and updates.
    pub user: Option<String>,
}

/// The body of a [`ManualRequest`].
pub enum Body {
    /// Valid JSON, which is its content type unless a header gives another.
    Json(Vec<u8>),
    /// It may be empty.
    Raw(Vec<u8>),
}

impl ManualRequest {
    pub(super) fn build(&self, info: &Info) -> Result<Request> {
        if self.user.as_ref().is_some_and(|user| user.is_empty() || user.len() > USER_BYTES) {
            return Err(Error::Usage(format!("a user's name has 1 to {USER_BYTES} bytes")));
        }
        let headers = self.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut request = super::request(info, &self.method, &self.target, self.service.as_deref(), headers)?;
        if let Body::Json(_) = self.body {
            request.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        }
        let (Body::Json(body) | Body::Raw(body)) = &self.body;
        Ok(Request { body: body.clone().into(), follow: self.follow, ..request })
    }

    /// `POST /notes`.
    pub(super) fn line(&self) -> String {
        format!("{} {}", self.method.to_ascii_uppercase(), self.target)
    }

    pub(super) fn json(&self) -> Option<Value> {
        if let Body::Json(body) = &self.body { parse_json(body).ok() } else { None }
    }

    /// The lines of a step that sends it, or `None` if its body is not text. A credential becomes its variable.
    pub(super) fn step(&self) -> Option<Vec<String>> {
        let mut headers = serde_json::Map::new();
        for (name, value) in &self.headers {
            let earlier =
                headers.get(name).map(|it| it.as_array().cloned().unwrap_or_else(|| vec![it.clone()]));
            let value = Value::from(value.as_str());
            headers.insert(
                name.clone(),
                earlier.map_or(value.clone(), |list| [list, vec![value]].concat().into()),
            );
        }
        let body = match &self.body {
            Body::Json(_) => Some(("json", self.json()?)),
            Body::Raw(body) if body.is_empty() => None,
            Body::Raw(body) => Some(("body", str::from_utf8(body).ok()?.into())),
        };
        let keys = [
            self.service.as_deref().map(|service| ("service", service.into())),
            (!headers.is_empty()).then(|| ("headers", headers.into())),
            body,
            self.follow.then(|| ("follow", true.into())),
        ];
        let first = format!("request: {}", quote(&sandtest_spec::write::literal(&self.line())));
        let rest = keys.into_iter().flatten().map(|(key, value)| format!("{key}: {}", flow(&value)));
        Some([first].into_iter().chain(rest).map(|line| with_variables(&line)).collect())
    }
}

/// A bare word that is a credential needs quotes as a variable, since braces have a meaning in YAML.
fn with_variables(line: &str) -> String {
    let replacement = |found: &Found<'_>| {
        let quotes = line[..found.range.start].replace("\\\\", "").replace("\\\"", "").matches('"').count();
        let is_value = line[..found.range.start].ends_with([' ', '[']) && !line.starts_with("request:");
        if quotes.is_multiple_of(2) && is_value {
            format!("\"${{{}}}\"", found.name)
        } else {
            format!("${{{}}}", found.name)
        }
    };
    Redactor::current().text_with(line, replacement).into_owned()
}
