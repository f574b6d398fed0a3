//! One attempt to reach the outside, as the journal tells it.

use std::collections::BTreeMap;
use std::fmt;

use http::HeaderMap;
use jiff::Timestamp;
use sandtest_spec::config::STUB_URL;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::destination::Destination;
use crate::llm::Dialect;

/// An HTTP request that was read, or else a whole connection.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// When its outcome was known.
    pub time: Timestamp,
    /// Where it wanted to go.
    pub destination: Destination,
    /// The request. Untouched traffic and other protocols have none.
    pub request: Option<Request>,
    /// What became of it.
    pub outcome: Outcome,
    /// If it got no response: the stub that names its host, or that it otherwise nearly matched.
    pub near_stub: Option<String>,
}

/// An HTTP request as the sandbox sent it, so with placeholders and no real secret.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// The method, such as `POST`.
    pub method: String,
    /// The whole URL, without the scheme's usual port.
    pub url: String,
    /// The headers by lower-case name. Repeated ones are joined.
    pub headers: BTreeMap<String, String>,
    /// The decompressed body as text. It is `None` if it was passed on unread or never arrived.
    pub body: Option<String>,
}

/// What became of a [`Call`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// A stub answered it.
    Stubbed {
        /// The stub's name.
        stub: String,
        /// What it did, in a few words: a status, or a fault.
        answer: String,
    },
    /// It went to the real host.
    Forwarded {
        /// The answer's status, unless the bytes were passed on untouched.
        status: Option<u16>,
    },
    /// Nothing answers or allows it.
    Refused {
        /// Why, and what to do about it.
        reason: String,
        /// Whether the host is allowed, and only its address is not, because that is private.
        is_private_address: bool,
    },
    /// It should have been answered, and could not be.
    Failed {
        /// The stub that matched, if one did.
        stub: Option<String>,
        /// Why, and what to do about it. It may have several lines.
        reason: String,
    },
}

impl Outcome {
    pub(crate) fn refused(reason: String) -> Self {
        Self::Refused { reason, is_private_address: false }
    }
}

impl Call {
    /// The name of the stub that matched it.
    pub fn stub(&self) -> Option<&str> {
        match &self.outcome {
            Outcome::Stubbed { stub, .. } => Some(stub),
            Outcome::Failed { stub, .. } => stub.as_deref(),
            Outcome::Forwarded { .. } | Outcome::Refused { .. } => None,
        }
    }

    /// Why it was refused or failed, if it was or did.
    pub fn problem(&self) -> Option<&str> {
        match &self.outcome {
            Outcome::Refused { reason, .. } | Outcome::Failed { reason, .. } => Some(reason),
            Outcome::Stubbed { .. } | Outcome::Forwarded { .. } => None,
        }
    }

    /// For a refused request, a stub that would answer it: YAML to paste under `stubs`.
    pub fn suggestion(&self) -> Option<String> {
        let (Outcome::Refused { .. }, Some(request)) = (&self.outcome, &self.request) else { return None };
        if Dialect::of(request).is_some() {
            return Some("- name: model\n  llm: { text: Hello }\n".to_owned());
        }
        let url = request.url_without_query();
        let pattern = format!("{} {}", request.method, url.strip_prefix(STUB_URL).unwrap_or(url));
        // JSON strings are YAML strings, whatever the app put into its URL.
        let [name, pattern] = [&self.destination.host, &pattern].map(|text| json!(text.replace("${", "$${")));
        Some(format!("- name: {name}\n  request: {pattern}\n  respond: {{ status: 200, json: {{}} }}\n"))
    }

    /// About how much memory it holds.
    pub(crate) fn size(&self) -> usize {
        let request = self.request.as_ref().map_or(0, |request| {
            let headers: usize = request.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
            request.url.len() + headers + request.body.as_ref().map_or(0, String::len)
        });
        size_of::<Self>() + request + self.problem().map_or(0, str::len)
    }
}

/// One line for a log; [`Call::problem`] has the whole of a longer reason.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.request {
            Some(request) => write!(f, "{} {} -> ", request.method, request.url)?,
            None => write!(f, "{} -> ", self.destination)?,
        }
        let reason = self.problem().and_then(|reason| reason.lines().next()).unwrap_or_default();
        match &self.outcome {
            Outcome::Stubbed { stub, answer } => write!(f, "{answer} (stub {stub})"),
            Outcome::Forwarded { status: Some(status) } => write!(f, "{status} (forwarded)"),
            Outcome::Forwarded { status: None } => f.write_str("forwarded"),
            Outcome::Refused { .. } => write!(f, "refused: {reason}"),
            Outcome::Failed { .. } => write!(f, "failed: {reason}"),
        }
    }
}

impl Request {
    /// What matchers see: `method`, `url`, `headers`, `query`, `body`, and `json` if the body parses.
    pub fn to_json(&self) -> Value {
        let mut value =
            json!({"method": self.method, "url": self.url, "headers": self.headers, "query": self.query()});
        if let Some(body) = &self.body {
            value["body"] = json!(body);
        }
        if let Some(json) = self.json() {
            value["json"] = json;
        }
        value
    }

    /// The body, if it is JSON.
    pub fn json(&self) -> Option<Value> {
        sandtest_spec::parse_json(self.body.as_ref()?.as_bytes()).ok()
    }

    /// The decoded query. A repeated name has a list of values.
    pub fn query(&self) -> Map<String, Value> {
        let query = self.url.split_once('?').map_or("", |(_, query)| query);
        let mut values = Map::new();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match values.get_mut(&*name) {
                Some(Value::Array(list)) => list.push(json!(value)),
                Some(first) => *first = json!([first.take(), value]),
                None => drop(values.insert(name.into_owned(), json!(value))),
            }
        }
        values
    }

    pub(crate) fn url_without_query(&self) -> &str {
        self.url.split_once('?').map_or(&self.url, |(url, _)| url)
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

/// Headers by name, with repeated ones joined.
pub(crate) fn header_texts(headers: &HeaderMap) -> BTreeMap<String, String> {
    let texts = |name| headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
    headers.keys().map(|name| (name.to_string(), Vec::from_iter(texts(name)).join(", "))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matchers_see_the_decoded_query_and_json() {
        let request = Request {
            url: "https://example.com/?a=1&b=x+y&a=2&a=3".to_owned(),
            body: Some(r#"{"n": 1}"#.to_owned()),
            ..Request::default()
        };
        let value = request.to_json();
        assert_eq!(value["query"], json!({"a": ["1", "2", "3"], "b": "x y"}));
        assert_eq!(value["json"], json!({"n": 1}));
    }
}
