//! Made-up values, in the shape that a variable's name, its example or the app's complaint suggests.

use regex::regex;

use crate::language::groups;

/// Long enough for any framework's signing key.
const SECRET: &str = "made-up-for-tests-0123456789-abcdefghijklmnopqrstuvwxyz-0123456789";
/// 32 bytes, as Fernet and most ciphers take.
const BASE64: &str = "bWFkZS11cC1mb3ItdGVzdHMtMDEyMzQ1Njc4OWFiY2Q=";
const EMAIL: &str = "tester@example.com";
const URL: &str = "${STUB_URL}";
const MAX_LENGTH: usize = 512;

pub(super) fn value(name: &str, example: &str) -> String {
    let usual = match name.rsplit('_').next().unwrap_or_default() {
        "EMAIL" | "SUPERUSER" => EMAIL,
        "URL" | "URI" | "ENDPOINT" | "ORIGIN" => URL,
        "HOST" | "DOMAIN" => "localhost",
        "DEBUG" | "ENABLED" | "TLS" | "SSL" => "false",
        "ENV" | "ENVIRONMENT" => "development",
        "PORT" | "SECONDS" | "MINUTES" | "HOURS" | "DAYS" | "SIZE" | "TIMEOUT" | "TTL" | "MAX" => "60",
        "ALGORITHM" => "HS256",
        "REGION" => "us-east-1",
        "PASSWORD" => "made-up-Password-1",
        _ if name.contains("FERNET") => BASE64,
        _ if regex!("SECRET|HMAC|SIGNING|SALT").is_match(name) => SECRET,
        _ if example.contains('@') => EMAIL,
        _ if example.starts_with("http") => URL,
        _ => "made-up-for-tests",
    };
    // Services mark their keys with a prefix, which their clients check.
    let prefix =
        groups(regex!(r"^((?:[a-z]{2,5}[_-](?:test_|live_)?|SG\.|AC))(?i:x{3}|\.{3}|your|<)"), example)
            .concat();
    let is_row_of_x = regex!(r"(?i)^x{16,512}$").is_match(example);
    if is_row_of_x {
        hex(example.len())
    } else {
        of_shape(example).unwrap_or_else(|| format!("{prefix}{usual}"))
    }
}

/// A value of the length or the encoding that `text` describes, as in "64 hex digits".
fn of_shape(text: &str) -> Option<String> {
    let number =
        |pattern| groups(pattern, text).first()?.parse::<usize>().ok().filter(|count| *count <= MAX_LENGTH);
    let characters = number(regex!(r"(?i)\b([0-9]+)[ _-](?:hex\w*[ _-])?(?:char|digit|hex)"));
    let bytes = number(regex!(r"(?i)\b([0-9]+)[ _-]byte")).or(number(regex!(r"rand -hex ([0-9]+)")));
    if regex!(r"(?i)base64|fernet").is_match(text) {
        Some(BASE64.into())
    } else if regex!(r"(?i)hex").is_match(text) {
        Some(hex(characters.or(bytes.map(|bytes| 2 * bytes)).unwrap_or(64)))
    } else {
        characters.or(bytes).map(hex)
    }
}

/// The value that the app's complaint about a variable asks for, if it says.
pub(crate) fn asked_for(complaint: &str) -> Option<String> {
    let choice = regex!(
        r#"(?i)(?:one of|expected|should be|must be)(?: the following values)?:? [\[(]?["']?([\w-]+)["']?(?:,| ?\|| or )"#
    );
    let kind = groups(regex!(r"(?i)\b(url|uri|email|number|integer|int|port|boolean|bool)\b"), complaint)
        .into_iter()
        .next();
    let by_kind = kind.map(|kind| match kind.to_lowercase().as_str() {
        "url" | "uri" => URL,
        "email" => EMAIL,
        "boolean" | "bool" => "false",
        _ => "60",
    });
    let chosen =
        groups(choice, complaint).pop().filter(|word| !regex!("^(string|number|boolean)$").is_match(word));
    of_shape(complaint).or(chosen).or(by_kind.map(Into::into))
}

fn hex(length: usize) -> String {
    "0123456789abcdef".chars().cycle().take(length).collect()
}
