//! Keeps keys, tokens and cookies out of recordings.
//!
//! Credentials are found by the name of their header, parameter or field. Their values are then removed
//! wherever else they appear, as are the values that sandtest [redacts](sandtest_spec::redact) in every
//! output.

use std::collections::BTreeSet;

use sandtest_spec::Redactor;
use sandtest_spec::redact::{Found, registered, settings};

use super::{REMOVED, REMOVED_IN_XML, fields};
use crate::secrets::{PLACEHOLDER_START, Scrubber, basic_credentials};

/// Shorter values, such as `en` in a cookie, would be found all over ordinary text.
const MIN_SEARCHED_LENGTH: usize = 8;

/// Whether a header's name is that of a credential.
pub fn is_credential_header(name: &str) -> bool {
    const WORDS: [&str; 8] = ["auth", "cookie", "key", "token", "secret", "password", "signature", "session"];
    // `WWW-Authenticate` is public, and the "token" in a rate-limit header is a language model's.
    WORDS.iter().any(|word| name.contains(word)) && name != "www-authenticate" && !name.contains("limit")
}

/// The credentials that have been seen.
#[derive(Default)]
pub struct Credentials(BTreeSet<String>);

impl Credentials {
    pub fn learn_header(&mut self, name: &str, value: &str) {
        if name.contains("cookie") {
            let cookies = value.split(';').take(if name == "set-cookie" { 1 } else { usize::MAX });
            let values = cookies.filter_map(|cookie| Some(cookie.split_once('=')?.1));
            values.for_each(|value| self.learn(value.as_bytes()));
        } else if let Some(login) = basic_credentials(value.as_bytes()) {
            // Some APIs send the key as the user name, with no password.
            self.learn(login.rsplit(|&byte| byte == b':').find(|part| !part.is_empty()).unwrap_or_default());
            self.learn(&value.as_bytes()["Basic ".len()..]);
        } else if is_credential_header(name) {
            self.learn(value.rsplit(' ').next().unwrap_or(value).as_bytes());
        }
    }

    /// Removes the values of fields that are named like credentials from `text`, and remembers them.
    pub fn extract_from(&mut self, text: &[u8]) -> Vec<u8> {
        let (mut cleaned, mut copied) = (Vec::new(), 0);
        for field in fields::credentials(text) {
            self.learn(&field.value);
            if field.range.start >= copied {
                cleaned.extend_from_slice(&text[copied..field.range.start]);
                cleaned
                    .extend_from_slice(if field.is_in_xml { REMOVED_IN_XML } else { mark(text) }.as_bytes());
            }
            copied = copied.max(field.range.end);
        }
        cleaned.extend_from_slice(&text[copied..]);
        cleaned
    }

    pub fn into_remover(self) -> Remover {
        let learnt = self.0.into_iter().map(|value| (String::new(), value));
        let values: Vec<_> = learnt.chain(registered()).collect();
        Remover { redactor: Redactor::exact(&values), references: references() }
    }

    fn learn(&mut self, value: &[u8]) {
        let value = String::from_utf8_lossy(value);
        let is_word = value.len() < fields::MIN_GUESSED_LENGTH && value.chars().all(char::is_alphabetic);
        if value.len() >= MIN_SEARCHED_LENGTH && !is_word && !value.contains(PLACEHOLDER_START) {
            self.0.insert(value.into_owned());
        }
    }
}

/// Removes known credentials wherever they appear.
pub struct Remover {
    redactor: Redactor,
    references: Vec<(String, String)>,
}

impl Remover {
    /// Replaces credentials with a marker that matches any text on replay.
    pub fn clean_request(&self, text: &[u8]) -> Vec<u8> {
        self.redactor.bytes_with(text, |_| mark(text).to_owned()).into_owned()
    }

    /// Replaces credentials in such a way that the app can still parse the response.
    pub fn clean_response(&self, text: &[u8]) -> Vec<u8> {
        let replacement = |found: &Found<'_>| {
            let is_here = |(_, value): &&(String, String)| value.as_bytes() == &text[found.range.clone()];
            match self.references.iter().find(is_here) {
                Some((reference, _)) if !found.name.is_empty() => reference.clone(),
                _ if found.is_base64 => "A".repeat(found.range.len()),
                _ => mark(text).to_owned(),
            }
        };
        self.redactor.bytes_with(text, replacement).into_owned()
    }
}

/// A scrubber that replaces each `${host:NAME}` in a recorded response with its current value.
pub fn restorer() -> Scrubber {
    Scrubber::new(references())
}

/// Pairs of `${host:NAME}` and the caller's value for it, such as a region. An app may depend on a response
/// that echoes such a value, so a replay must restore it.
fn references() -> Vec<(String, String)> {
    let needs_no_escape = |(_, value): &(String, String)| !value.contains(['"', '\\', '\n']);
    let settings = settings().into_iter().filter(needs_no_escape);
    settings.map(|(name, value)| (format!("${{host:{name}}}"), value)).collect()
}

fn mark(text: &[u8]) -> &'static str {
    if text.trim_ascii_start().starts_with(b"<") { REMOVED_IN_XML } else { REMOVED }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In each text, `@@` is a credential and `@x` is one in XML.
    #[test]
    fn fields_named_like_credentials_are_removed_and_no_others() {
        for text in [
            "https://a/?q=1&key=@@&api_key=@@",
            "client_secret=@@&scope=all",
            "user[password]=@@&user%5Bapi_token%5D=@@&user[name]=ada",
            "payload=%7B%22bot_token%22%3A+%22@@%22%2C%22text%22%3A%22hello%22%7D",
            r#"{"accessToken": "@@\"b", "max_tokens": "5", "password": "", "a": "b"}"#,
            r#"{"token":"Hi","key":"a"}{"token":"@@","bot_token":"@@","next_page_token":"0123456789abcdef"}"#,
            r#"{"next":"https://a/?access_token=@@&page=2"}"#,
            r#"{"SecretString":"{\"user\":\"ada\",\"password\":\"@@\",\"more\":\"{\\\"apiKey\\\":\\\"@@\\\"}\"}"}"#,
            r#"{"SecretString":"@@","xml":"<a:Password>@x<\/a:Password>"}"#,
            "; name=\"password\"\r\n\r\n@@\r\n--b",
            "<A><SecretAccessKey>@x</SecretAccessKey><Key>photos/2020/a-long-name.png</Key><Secret/>a</A>",
            r#"<Login user="ada" password="@x"><wsse:Password Type="a">@x</wsse:Password></Login>"#,
            "<Data>{&quot;secret&quot;:&quot;@x&quot;}</Data><ApiKey><![CDATA[@x]]></ApiKey>",
        ] {
            let original = text.replace("@@", "made-up-0123456789").replace("@x", "made-up-0123456789");
            let cleaned = text.replace(r#"@@\"b"#, "@@").replace("@@", REMOVED).replace("@x", REMOVED_IN_XML);
            assert_eq!(
                str::from_utf8(&Credentials::default().extract_from(original.as_bytes())).unwrap(),
                cleaned
            );
        }
    }

    #[test]
    fn a_credential_is_removed_wherever_it_is_echoed() {
        let mut credentials = Credentials::default();
        credentials.learn_header("authorization", "Bearer sk-12345678");
        credentials.learn_header("authorization", "Basic c2tfdGVzdF8xMjM6");
        credentials.learn_header("set-cookie", "sid=abcdef123; Domain=example.com");
        credentials.learn_header("cookie", "lang=en");
        credentials.learn_header("x-ratelimit-remaining-tokens", "10000000");
        credentials.extract_from(b"password=password&client_secret=pi_0123456789abcdefgh_secret_1");
        let kept = "example.com en password 10000000 pi_0123456789abcdefgh";
        let echo = format!("sk%2D12345678 sk_test_123 abcdef123 {kept}");
        assert_eq!(
            str::from_utf8(&credentials.into_remover().clean_response(echo.as_bytes())).unwrap(),
            format!("<removed> <removed> <removed> {kept}")
        );
    }
}
