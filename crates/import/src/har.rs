//! A browser's record of a visit. Its calls to the API become one test, since each may need those before it.

use regex::regex;
use serde_json::Value;

use crate::{Body, Collection, Pairs, Request, Test};

pub(crate) fn read(root: &Value) -> Collection {
    let entries = root["log"]["entries"].as_array().into_iter().flatten().filter(|entry| is_api_call(entry));
    let mut test = Test { name: "the recorded visit".into(), ..Test::default() };
    for entry in entries {
        let (source, data) = (&entry["request"], &entry["request"]["postData"]);
        let media_type = text(&data["mimeType"]);
        let body = if media_type.starts_with("multipart/") {
            test.skip("it uploads a multipart body, which the record does not hold");
            Body::None
        } else if let Some(text) = data["text"].as_str() {
            Body::Text(text.into())
        } else {
            Body::Form(pairs(&data["params"]))
        };
        // A test has its own cookies, and the rest say nothing to an API.
        let is_browsers = regex!(
            r"(?i)^(:|sec-|accept-|if-)|^(cookie|host|user-agent|referer|priority|pragma|cache-control|dnt|te|upgrade-insecure-requests)$"
        );
        let mut headers = pairs(&source["headers"]);
        headers.retain(|(name, _)| !is_browsers.is_match(name));
        if !media_type.is_empty()
            && !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type"))
        {
            headers.push(("Content-Type".into(), media_type));
        }
        // A status that is written as text, or with a point, means the same.
        let status = entry["response"]["status"].to_string();
        let status = status.trim_matches('"').trim_end_matches(".0").parse::<u64>().ok();
        // Without a cache, a 304 is a 200. A fault is never expected.
        let status = status.filter(|status| (200..500).contains(status) && ![304, 429].contains(status));
        let (method, url) = (text(&source["method"]), text(&source["url"]));
        test.requests.push(Request { method, url, headers, body, status, ..Request::default() });
    }
    Collection { variables: None, tests: vec![test] }
}

fn is_api_call(entry: &Value) -> bool {
    let is_asset = regex!("image/|font|css|javascript|video/|audio/|wasm")
        .is_match(&text(&entry["response"]["content"]["mimeType"]));
    !is_asset && entry["request"]["method"] != "OPTIONS" && text(&entry["request"]["url"]).starts_with("http")
}

fn pairs(list: &Value) -> Pairs {
    list.as_array().into_iter().flatten().map(|item| (text(&item["name"]), text(&item["value"]))).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
