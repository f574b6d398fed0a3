//! The server's log, which has a line of JSON for each command. It is written before the command's reply.

use sandtest_relay::OWN_CLIENT;
use sandtest_resource::Record;
use sandtest_server::LogLine;
use sandtest_spec::clip;
use serde_json::{Map, Value};

const SLOW_QUERY: u64 = 51803;
const MAX_TEXT_BYTES: usize = 1000;
/// These are recorded only if they fail. A write has a line for each of its parts, which says more than its own.
const UNINTERESTING: &[&str] = &[
    "buildInfo",
    "buildinfo",
    "delete",
    "endSessions",
    "getMore",
    "hello",
    "isMaster",
    "ismaster",
    "killCursors",
    "ping",
    "update",
];
/// What drivers add to a command.
const PLUMBING: &[&str] =
    &["apiVersion", "autocommit", "cursor", "lsid", "ordered", "startTransaction", "txnNumber"];
/// The counts that the server logs, and their words in a trace.
const COUNTS: [(&str, &str); 6] = [
    ("nreturned", "returned"),
    ("ninserted", "inserted"),
    ("nMatched", "matched"),
    ("nModified", "modified"),
    ("nUpserted", "upserted"),
    ("ndeleted", "deleted"),
];

pub(crate) fn read(line: &str) -> LogLine {
    let Ok(entry) = serde_json::from_str::<Value>(line) else { return LogLine::Text(line.to_owned()) };
    if entry["id"] == SLOW_QUERY {
        let is_apps = entry["ctx"].as_str().is_some_and(|thread| thread.starts_with("conn"))
            && entry["attr"]["appName"] != OWN_CLIENT
            // The server looks up a transaction's session there, on the app's own thread.
            && entry["attr"]["ns"].as_str().is_none_or(|name| !name.starts_with("config."));
        return record(&entry["attr"]).filter(|_| is_apps).map_or(LogLine::Noise, LogLine::Operation);
    }
    match (entry["s"].as_str(), entry["msg"].as_str(), entry.get("attr")) {
        (Some("E" | "F"), Some(message), None) => LogLine::Text(message.to_owned()),
        (Some("E" | "F"), Some(message), Some(details)) => LogLine::Text(format!("{message} {details}")),
        _ => LogLine::Noise,
    }
}

fn record(attributes: &Value) -> Option<Record> {
    let mut fields = attributes["command"].as_object()?.clone();
    let error = attributes["errMsg"].as_str();
    let (name, collection) = match attributes["type"].as_str()? {
        "command" => {
            let name = fields.keys().next()?.clone();
            let collection = fields.shift_remove(&name)?.as_str().unwrap_or_default().to_owned();
            if UNINTERESTING.contains(&&*name) && (error.is_none() || name.eq_ignore_ascii_case("hello")) {
                return None;
            }
            (name, collection)
        }
        part => (part.replace("remove", "delete"), attributes["ns"].as_str()?.split_once('.')?.1.to_owned()),
    };
    let is_default = |value: &Value| *value == false || value.as_object().is_some_and(Map::is_empty);
    fields.retain(|name, value| !name.starts_with('$') && !PLUMBING.contains(&&**name) && !is_default(value));
    let counts = COUNTS.iter().filter_map(|(key, word)| Some((attributes[key].as_u64()?, word)));
    let counts = counts.filter(|&(count, word)| count > 0 || *word != "upserted");
    let counts: Vec<_> = counts.map(|(count, word)| format!("{count} {word}")).collect();
    let arguments = if fields.is_empty() { String::new() } else { Value::from(fields.clone()).to_string() };
    Some(Record {
        text: clip(format!("{name} {collection} {arguments}").trim_end(), MAX_TEXT_BYTES),
        outcome: error.map_or_else(|| counts.join(", "), str::to_owned),
        failed: error.is_some(),
        shape: format!("{name} {collection} {}", keys(&fields.into())),
    })
}

/// The keys of a value, without its leaves.
fn keys(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| format!("{name}({})", keys(value))).collect()
        }
        Value::Array(items) => items.first().map(keys).unwrap_or_default(),
        _ => String::new(),
    }
}
