//! What a client sends.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{Error, Result};

pub(crate) const MAX_MESSAGE_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub(crate) enum Id {
    Number(i64),
    Text(String),
}

impl Id {
    /// Stands in for the id of a message that could not be read.
    pub const UNKNOWN: Self = Self::Number(-1);

    fn parse(json: &str) -> Result<Self> {
        let id = json.parse().map(Self::Number).or_else(|_| serde_json::from_str(json).map(Self::Text));
        id.map_err(|_| Error::refused("a request's id must be an integer or a string"))
    }
}

#[derive(Debug)]
pub(crate) enum Message {
    Request(Request),
    Notification(String),
    Reply,
}

#[derive(Debug)]
pub(crate) struct Request {
    pub id: Id,
    pub method: String,
    /// Left as JSON until the method says what it should be.
    params: Bytes,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow, default, deserialize_with = "keep_null")]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "keep_null")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

fn keep_null<'de, D: Deserializer<'de>>(field: D) -> std::result::Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

impl Message {
    pub fn parse(json: &Bytes) -> Result<Self> {
        // Serde would read an array as a struct's fields in order.
        if !json.trim_ascii_start().starts_with(b"{") {
            return Err(Error::refused("a message must be a JSON object"));
        }
        // Serde does not check the bytes of a field that it skips.
        let text = str::from_utf8(json)
            .map_err(|error| Error::refused(format_args!("a message must be UTF-8: {error}")))?;
        let Envelope { id, method, params, result, error } = serde_json::from_str(text)
            .map_err(|error| Error::refused(format_args!("cannot read the message: {error}")))?;
        let params =
            params.map_or(Bytes::from_static(b"{}"), |params| json.slice_ref(params.get().as_bytes()));
        match (id.map(|id| Id::parse(id.get())).transpose()?, method) {
            (Some(id), Some(method)) => Ok(Self::Request(Request { id, method, params })),
            (None, Some(method)) => Ok(Self::Notification(method)),
            (Some(_), None) if result.or(error).is_some() => Ok(Self::Reply),
            (_, None) => Err(Error::refused("the message has no method")),
        }
    }
}

impl Request {
    pub fn params<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.params)
            .map_err(|error| Error::invalid(format_args!("invalid params for {}: {error}", self.method)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(json: &'static str) -> Result<Message> {
        Message::parse(&Bytes::from_static(json.as_bytes()))
    }

    #[test]
    fn the_three_kinds_are_told_apart() {
        let Ok(Message::Request(request)) = parse(r#" {"id": -7, "method": "m", "params": [1]}"#) else {
            panic!()
        };
        assert_eq!((request.params::<[u8; 1]>().unwrap(), request.id), ([1], Id::Number(-7)));
        assert!(matches!(parse(r#"{"method": "m", "params": null}"#), Ok(Message::Notification(_))));
        assert!(matches!(parse(r#"{"id": "a", "result": null}"#), Ok(Message::Reply)));
    }

    #[test]
    fn anything_else_is_refused() {
        let odd_ids = [r#"{"id": null, "method": "m"}"#, r#"{"id": 1.5, "method": "m"}"#];
        for json in ["", "{", "{}", r#"[1, "m"]"#, r#"{"id": 1}"#].into_iter().chain(odd_ids) {
            assert_eq!(parse(json).unwrap_err().code, -32600, "{json}");
        }
    }

    #[test]
    fn a_byte_that_is_not_utf8_is_refused_even_in_a_field_that_nothing_reads() {
        let json = Bytes::from_static(b"{\"jsonrpc\": \"\xfc\", \"id\": 1, \"method\": \"m\"}");
        let error = Message::parse(&json).unwrap_err();
        assert_eq!(error.code, -32600);
        assert!(error.message.contains("UTF-8") && error.message.contains("index 13"), "{}", error.message);
    }
}
