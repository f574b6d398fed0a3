//! Property tests for messages, paths and bytes.

use std::path::PathBuf;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use super::data::{Data, Encoded, to_json};
use super::message::Message;
use super::path::{Location, uri};

const KEYS: &[&str] = &["id", "method", "params", "result", "error", "jsonrpc"];
const VALUES: &[&str] =
    &["null", "7", "-9223372036854775808", "9223372036854775808", "1.5", r#""mü\n""#, "[1]", r#"{"id": {}}"#];

/// An object with some of the keys, in any order.
fn envelope() -> impl Strategy<Value = Value> {
    let value = prop_oneof![select(VALUES), Just(r#""m""#)].prop_map(|json| json.parse::<Value>().unwrap());
    vec((select(KEYS), value), 0..6).prop_map(Value::from_iter)
}

/// What the message is, in the terms of [`model`]; `None` if it is refused.
fn kind(json: &[u8]) -> Option<Value> {
    Some(match Message::parse(&json.to_vec().into()).ok()? {
        Message::Request(request) => json!([request.id, request.method, request.params::<Value>().unwrap()]),
        Message::Notification(method) => json!([method]),
        Message::Reply => json!([]),
    })
}

fn model(message: &Value) -> Option<Value> {
    let is_reply = message.get("result").is_some() || !message["error"].is_null();
    let params = Some(&message["params"]).filter(|params| !params.is_null()).cloned().unwrap_or(json!({}));
    match (message.get("id"), &message["method"]) {
        (Some(id), _) if !id.is_i64() && !id.is_string() => None,
        (Some(id), Value::String(method)) => Some(json!([id, method, params])),
        (None, Value::String(method)) => Some(json!([method])),
        (Some(_), Value::Null) if is_reply => Some(json!([])),
        _ => None,
    }
}

fn path_of(text: &str) -> Option<PathBuf> {
    serde_json::from_value::<Location>(json!(text)).unwrap().path().ok()
}

proptest! {
    #[test]
    fn a_message_is_what_its_keys_say(message in envelope()) {
        for json in [message.to_string(), format!(" {message:#}\r\n")] {
            prop_assert_eq!(kind(json.as_bytes()), model(&message));
        }
    }

    #[test]
    fn a_damaged_message_is_refused_or_read_as_it_now_stands(
        message in envelope(),
        at: Index,
        removed in 0..3_usize,
        put in select(&["", "\"", "{", "}", ",", "\\", "0", "-", "\0"]),
    ) {
        let mut json = message.to_string().into_bytes();
        let at = at.index(json.len());
        json.splice(at..json.len().min(at + removed), put.bytes());
        if let Some(kind) = kind(&json) {
            prop_assert_eq!(Some(kind), serde_json::from_slice(&json).ok().as_ref().and_then(model));
        }
    }

    #[test]
    fn a_path_survives_its_uri(names in vec("[a.%2eF:|\\\\?# \t\nü]{1,4}", 0..4)) {
        let path: PathBuf = ["/"].into_iter().chain(names.iter().map(|name| name.as_str()).filter(|name| *name != "..")).collect();
        prop_assert_eq!(path_of(&uri(&path)), Some(path));
    }

    #[test]
    fn any_location_is_refused_or_absolute_and_free_of_dots(text in "(file:|FILE://|/)(/|\\.|\\.\\.|%2e|%2F|%00|%ff|\\\\|a|C:){0,8}") {
        if let Some(path) = path_of(&text) {
            prop_assert!(path.is_absolute() && !path.iter().any(|name| name == ".."), "{path:?}");
        }
    }

    #[test]
    fn bytes_survive_base64(bytes in vec(any::<u8>(), 0..2000)) {
        let encoded: Encoded = serde_json::from_str(&to_json(&Data(bytes.clone().into()))).unwrap();
        prop_assert_eq!(encoded.or(super::Error::invalid).unwrap(), bytes);
    }
}
