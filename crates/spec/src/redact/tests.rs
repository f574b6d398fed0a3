use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use proptest::prelude::*;
use serde_json::json;

use super::classify::is_credential;
use super::registry::sensitive;
use super::*;

const VALUE: &str = r#"it's a/"kéy"&+%41\n>?"#;

fn redactor(name: &str, value: &str) -> Redactor {
    Redactor::new(&[(name.to_owned(), value.to_owned())])
}

fn in_url(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

fn in_json(text: &str) -> String {
    let quoted = json!(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

#[test]
fn a_value_is_found_however_it_is_escaped() {
    for spelt in [
        VALUE.to_owned(),
        in_url(VALUE),
        in_url(VALUE).replace("%2F", "/").replace('+', "%20").replace("%3E", "%3e"),
        in_json(VALUE).replace('é', r"\u00e9").replace('&', r"\u0026").replace('/', r"\/"),
        in_json(&in_json(&in_url(&in_json(VALUE)))),
        VALUE.escape_default().to_string(),
        VALUE.replace('\'', "''"),
        VALUE.replace('&', "&amp;").replace('"', "&quot;").replace('\'', "&#x27;").replace('>', "&gt;"),
        VALUE.replace('k', "\x1b[1;31mk"),
        hex::encode(VALUE),
    ] {
        assert_eq!(redactor("SETTING", VALUE).text(&format!("<{spelt}>")), "<[SETTING]>", "{spelt}");
    }
}

#[test]
fn a_value_is_found_in_base64_at_any_alignment() {
    for user in ["", "a", "ab"] {
        let login = format!("{user}:{VALUE}:");
        for encoded in [BASE64_STANDARD.encode(&login), BASE64_URL_SAFE_NO_PAD.encode(&login)] {
            for text in [in_url(&encoded), encoded] {
                let redacted = redactor("KEY", VALUE).text(&text).replace("%3D", "");
                assert!(redacted.contains("[KEY]") && redacted.len() < 16, "{redacted}");
            }
        }
    }
}

#[test]
fn pieces_are_found_where_they_give_a_value_away() {
    let (key, url) =
        (redactor("KEY", "sk_live_0123456789abcdef"), redactor("URL", "https://api.example.com/v1"));
    for (redactor, text, redacted) in [
        (&key, "got sk_live_01…", "got [KEY]…"),
        (&key, "'sk_live...abcdef'", "'[KEY]...[KEY]'"),
        (&key, "a _0123456789ab b", "a [KEY] b"),
        (&key, "keys start with sk_live_", "keys start with sk_live_"),
        (&url, "https://api.example.com/v1/chat", "[URL]/chat"),
        (&url, "https://api.example.com/v2", "https://api.example.com/v2"),
    ] {
        assert_eq!(redactor.text(text), redacted);
    }
    assert_eq!(key.excerpt("abcdef and sk_live"), "[KEY] and [KEY]");
}

#[test]
fn json_keeps_its_shape() {
    let mut value = json!({ "a": [123_456_789, 5], "x 123456789": "123456789", "z": null });
    assert!(redactor("PIN", "123456789").json(&mut value));
    assert_eq!(value.to_string(), r#"{"a":["[PIN]",5],"x [PIN]":"[PIN]","z":null}"#);
}

#[test]
fn a_mark_in_a_snippet_moves_with_its_text() {
    let (redactor, line) = (redactor("KEY", "0123456789"), "a: 0123456789, b: 1");
    assert_eq!(redactor.snippet(line, 15..16), ("a: [KEY], b: 1".to_owned(), 10..11));
    assert_eq!(redactor.snippet(line, 5..7), ("a: [KEY], b: 1".to_owned(), 3..8));
}

#[test]
fn credentials_are_told_from_ordinary_values() {
    let of_file = |name: &str, value: &str| {
        let found = sensitive(name, value, is_credential(name, value));
        found.into_iter().map(|(_, value)| value).collect::<std::collections::BTreeSet<_>>()
    };
    for (name, value, secret) in [
        ("PGPASSWORD", "hunter2", "hunter2"),
        ("apiKey", "made-up-value", "made-up-value"),
        ("STRIPE", "sk_live_4eC39HqLyjWDarjtT1zd", "sk_live_4eC39HqLyjWDarjtT1zd"),
        ("REDIS_URL", "redis://:p%40ss@word@cache:6379/0", "p%40ss@word"),
        ("DB", "Host=db;Password=made-up-value;Port=5432", "made-up-value"),
        ("FEED", "https://a.example/hooks/4eC39HqLyjWDarjtT1zd?v=2", "4eC39HqLyjWDarjtT1zd"),
    ] {
        assert_eq!(of_file(name, value), [secret.to_owned(), secret.replace("%40", "@")].into(), "{name}");
    }
    for (name, value) in [
        ("APP_NAME", "my-fine-application"),
        ("DB_PASSWORD", "postgres"),
        ("DATABASE_URL", "postgres://notes_app:notes_app@localhost:5432/notes"),
        ("TOKEN_TTL", "86400000"),
        ("USE_AUTH", "true"),
    ] {
        assert!(of_file(name, value).is_empty(), "{name}");
    }
    for value in ["8080", "true", "debug", "development", "localhost", "/home/ada/app", ""] {
        assert_eq!(sensitive("SETTING", value, true), [], "{value}");
    }
}

proptest! {
    #[test]
    fn where_chunks_end_makes_no_difference(cuts in prop::collection::vec(1..9_usize, 40)) {
        let text = format!("data: {VALUE} and {}\n\nend", in_url(VALUE));
        let mut stream = RedactedStream::new(redactor("KEY", VALUE));
        let (mut rest, mut passed) = (text.as_bytes(), Vec::new());
        for cut in cuts.into_iter().chain([usize::MAX]) {
            passed.extend(stream.push(rest.split_off(..cut.min(rest.len())).unwrap()));
        }
        prop_assert_eq!(&passed, b"data: [KEY] and [KEY]\n\n");
        prop_assert_eq!(stream.finish(), b"end");
    }

    #[test]
    fn no_value_survives_and_no_text_is_a_problem(
        value in r#"[a-cé€%+\\'"&#;.u0-4]{8,24}"#,
        before in r#"[a-cé€%+\\'"&#;.…u0-4]{0,12}"#,
        after in r#"[a-cé€%+\\'"&#;.…u0-4]{0,12}"#,
    ) {
        let (redactor, text) = (redactor("KEY", &value), format!("{before}{value}{after}"));
        for redacted in [redactor.text(&text).into_owned(), redactor.excerpt(&text)] {
            prop_assert!(redacted.contains("[KEY]") && !redacted.contains(&value));
            prop_assert!(!redacted.contains(char::REPLACEMENT_CHARACTER));
        }
    }
}
