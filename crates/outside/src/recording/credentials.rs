//! Keeps keys, tokens and cookies out of recordings.
//!
//! They are found by the name of their header, parameter or field, and then also removed wherever else they stand.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::REMOVED;
use crate::secrets::{PLACEHOLDER_START, Scrubber, basic_credentials};

/// Shorter values, such as `en` in a cookie, would be found all over ordinary text.
const SHORTEST_SEARCHED: usize = 8;
/// How long a value must be to count as a credential, where its name alone does not tell.
const SHORTEST_GUESSED: usize = 16;

/// A JSON field with a string, a parameter of a URL or form, and a part of a multipart form.
static FIELD: LazyLock<Regex> = LazyLock::new(|| {
    let json = r#""([\w.-]+)"\s*:\s*"((?:[^"\\]|\\.)+)""#;
    let parameter = r#"(?:^|[?&;#]|\\u0026)([\w.-]+)=([^&\s"'<>\\#]+)"#;
    let part = r#" name="([\w.-]+)"\r\n\r\n([^\r]+)"#;
    Regex::new(&format!("(?-u){json}|{parameter}|{part}")).expect("the pattern is valid")
});

/// Whether a name is that of a credential: surely, or perhaps.
fn is_credential(name: &str, value: &[u8]) -> bool {
    const SURELY: [&str; 17] = [
        "apikey",
        "accesskey",
        "secretkey",
        "privatekey",
        "subscriptionkey",
        "accesstoken",
        "refreshtoken",
        "idtoken",
        "authtoken",
        "apitoken",
        "securitytoken",
        "sessiontoken",
        "secret",
        "password",
        "authorization",
        "cookie",
        "assertion",
    ];
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    // `token` and `key` also name the tokens of a language model, and the keys of a store.
    let perhaps =
        ["token", "key", "jwt", "sig", "appid", "xamzsignature", "xamzcredential"].contains(&&*name);
    SURELY.iter().any(|ending| name.ends_with(ending)) || (perhaps && value.len() >= SHORTEST_GUESSED)
}

/// Whether a header's name is that of a credential.
pub fn is_credential_header(name: &str) -> bool {
    const WORDS: [&str; 8] = ["auth", "cookie", "key", "token", "secret", "password", "signature", "session"];
    // A challenge is public, and rate limits count a model's tokens.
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
            // Some APIs take the key for the user's name, with no password.
            self.learn(login.rsplit(|&byte| byte == b':').find(|part| !part.is_empty()).unwrap_or_default());
            self.learn(&value.as_bytes()["Basic ".len()..]);
        } else if is_credential_header(name) {
            self.learn(value.rsplit(' ').next().unwrap_or(value).as_bytes());
        }
    }

    /// `text` without the values of fields that are named like credentials, which are remembered.
    pub fn take_from(&mut self, text: &[u8]) -> Vec<u8> {
        let cleaned = FIELD.replace_all(text, |field: &Captures<'_>| {
            let mut groups = field.iter().flatten();
            let (Some(all), Some(name), Some(value)) = (groups.next(), groups.next(), groups.next()) else {
                return Vec::new();
            };
            let name = String::from_utf8_lossy(name.as_bytes());
            let is_json = all.as_bytes().starts_with(b"\"");
            let is_key_parameter = !is_json && ["key", "token"].contains(&&*name);
            let inside = if is_key_parameter || is_credential(&name, value.as_bytes()) {
                self.learn(value.as_bytes());
                REMOVED.into()
            } else if is_json {
                // Its string may hold a URL with a key.
                self.take_from(value.as_bytes())
            } else {
                value.as_bytes().into()
            };
            [&text[all.start()..value.start()], &inside, &text[value.end()..all.end()]].concat()
        });
        cleaned.into_owned()
    }

    pub fn scrubber(&self) -> Scrubber {
        Scrubber::new(self.0.iter().map(|value| (value.clone(), REMOVED.to_owned())).collect())
    }

    fn learn(&mut self, value: &[u8]) {
        let value = String::from_utf8_lossy(value);
        let is_word = value.len() < SHORTEST_GUESSED && value.chars().all(char::is_alphabetic);
        if value.len() >= SHORTEST_SEARCHED && !is_word && !value.contains(PLACEHOLDER_START) {
            self.0.insert(value.into_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_named_like_credentials_are_removed_and_no_others() {
        for (text, cleaned) in [
            ("https://a/?q=1&key=k&api_key=k", "https://a/?q=1&key=<removed>&api_key=<removed>"),
            ("client_secret=s&scope=all", "client_secret=<removed>&scope=all"),
            (
                r#"{"accessToken": "a\"b", "max_tokens": "5"}"#,
                r#"{"accessToken": "<removed>", "max_tokens": "5"}"#,
            ),
            (
                r#"{"token":"Hi","key":"a"}{"token":"0123456789abcdef"}"#,
                r#"{"token":"Hi","key":"a"}{"token":"<removed>"}"#,
            ),
            (
                r#"{"next":"https://a/?access_token=t&page=2"}"#,
                r#"{"next":"https://a/?access_token=<removed>&page=2"}"#,
            ),
            ("; name=\"password\"\r\n\r\np\r\n--b", "; name=\"password\"\r\n\r\n<removed>\r\n--b"),
        ] {
            assert_eq!(str::from_utf8(&Credentials::default().take_from(text.as_bytes())).unwrap(), cleaned);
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
        credentials.take_from(b"password=password");
        assert_eq!(
            credentials.scrubber().text("sk-12345678 sk_test_123 abcdef123 example.com en password 10000000"),
            "<removed> <removed> <removed> example.com en password 10000000"
        );
    }
}
