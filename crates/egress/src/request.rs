//! An outbound HTTP request, as stubs match it and the journal stores it.

use std::collections::BTreeMap;

use http::HeaderMap;
use sandtest_spec::stub::fields;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// An HTTP request as the sandbox sent it. It holds placeholders, never real secrets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// The method, such as `POST`.
    pub method: String,
    /// The whole URL, without the scheme's usual port.
    pub url: String,
    /// The headers by lower-case name. Repeated ones are joined.
    pub headers: BTreeMap<String, String>,
    /// The decompressed body as text. It is `None` if it was forwarded unread, never arrived, or is too large
    /// for the journal.
    pub body: Option<String>,
    /// The parts of a multipart body, which are read before its bytes become text.
    pub multipart: Option<Value>,
}

impl Request {
    /// What matchers see: `method`, `url`, `headers`, `query`, `body`, and whichever of `json`, `form` and
    /// `multipart` the body is.
    pub fn to_json(&self) -> Value {
        let mut value =
            json!({"method": self.method, "url": self.url, "headers": self.headers, "query": self.query()});
        if let Some(body) = &self.body {
            value["body"] = json!(body);
        }
        for (name, part) in
            [("json", self.json()), ("form", self.form()), ("multipart", self.multipart.clone())]
        {
            if let Some(part) = part {
                value[name] = part;
            }
        }
        value
    }

    /// What a stub's response can use: that, the `path` and its decoded `segments`.
    pub(crate) fn parts(&self) -> Value {
        let decode = |segment| percent_encoding::percent_decode_str(segment).decode_utf8_lossy();
        let mut value = self.to_json();
        value["path"] = self.path().into();
        value["segments"] = self.path().split('/').skip(1).map(decode).collect();
        value
    }

    pub(crate) fn form(&self) -> Option<Value> {
        fields::form(self.header("content-type"), self.body.as_ref()?.as_bytes())
    }

    pub(crate) fn path(&self) -> &str {
        let url = self.url_without_query();
        url.match_indices('/').nth(2).map_or("/", |(start, _)| &url[start..])
    }

    /// The body, if it is JSON.
    pub fn json(&self) -> Option<Value> {
        sandtest_spec::parse_json(self.body.as_ref()?.as_bytes()).ok()
    }

    /// The decoded query. A repeated name has a list of values.
    pub fn query(&self) -> Value {
        fields::query(&self.url)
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
