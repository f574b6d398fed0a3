//! Tells credentials from ordinary values, by their names and their shapes.

use std::sync::LazyLock;

use regex::Regex;

use super::pattern::MIN_LENGTH;

/// Words that mark a name as a credential's wherever they occur in it, as in `PGPASSWORD`.
const CREDENTIAL_SUBSTRINGS: [&str; 9] =
    ["apikey", "credential", "passphrase", "passwd", "password", "privatekey", "secret", "token", "webhook"];
/// Words that mark a name only as whole words, because `KEYBOARD` and `AUTHOR` are no credentials.
const CREDENTIAL_WORDS: [&str; 12] =
    ["auth", "authorization", "bearer", "cookie", "dsn", "jwt", "key", "pass", "pat", "pw", "pwd", "salt"];
/// Last words that make a name describe a credential rather than hold one, as in `TOKEN_TTL`.
const DESCRIPTIONS: [&str; 20] = [
    "algorithm",
    "audience",
    "backend",
    "dir",
    "domain",
    "enabled",
    "endpoint",
    "expiry",
    "file",
    "header",
    "host",
    "length",
    "method",
    "mode",
    "name",
    "path",
    "provider",
    "seconds",
    "ttl",
    "type",
];
/// Values that are not secret, and that are common in ordinary text.
const COMMON: [&str; 20] = [
    "127.0.0.1",
    "application/json",
    "changeme",
    "critical",
    "database",
    "development",
    "disabled",
    "en_us.utf-8",
    "integration",
    "localhost",
    "password",
    "placeholder",
    "postgres",
    "postgresql",
    "production",
    "required",
    "sandtest",
    "undefined",
    "username",
    "warnings",
];
/// Shorter values are redacted only if they are named as credentials and are no word or number.
const MIN_PLAIN_LENGTH: usize = 8;

/// The login of a URL, and a parameter of a URL or a connection string.
static PART: LazyLock<Regex> = LazyLock::new(|| {
    let login = r"://(?<user>[^\s:/@]*):(?<password>[^\s/]+|[^\s@]+)@";
    let parameter = r#"(?:^|[?&; ])(?<name>[A-Za-z0-9_.-]+)=(?<value>[^\s&;"']+)"#;
    Regex::new(&format!("{login}|{parameter}")).expect("the pattern is valid")
});

/// Whether a variable of this name holds a credential.
fn is_credential_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    let is_marked = CREDENTIAL_SUBSTRINGS.iter().any(|mark| name.contains(mark))
        || words.iter().any(|word| CREDENTIAL_WORDS.contains(word) || word.ends_with("key"));
    is_marked && !words.last().is_some_and(|last| DESCRIPTIONS.contains(last))
}

/// Whether `text` is one long random word, as keys and tokens are.
pub(super) fn is_token(text: &str) -> bool {
    let is_random = |run: &str| {
        run.len() >= 16 && run.contains(|c: char| c.is_ascii_digit()) && run.contains(char::is_alphabetic)
    };
    text.chars().all(|c| c.is_ascii_alphanumeric() || "_-+/=.:".contains(c))
        && !text.contains("://")
        && text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

/// Whether a value is a credential, by its name or by its shape.
pub(super) fn is_credential(name: &str, value: &str) -> bool {
    is_credential_name(name) || (is_token(value) && !is_path(value))
}

/// Whether redacting `value` would garble reports and protect nothing.
pub(super) fn is_ordinary(name: &str, value: &str) -> bool {
    if value.len() < MIN_PLAIN_LENGTH {
        let is_plain = value.chars().all(char::is_alphabetic) || !value.contains(char::is_alphabetic);
        return value.len() < MIN_LENGTH || is_plain || !is_credential_name(name);
    }
    // `PWD` is a folder, and also the name of a password.
    let is_folder = is_path(value) && (name == "PWD" || !is_credential_name(name));
    is_folder || COMMON.iter().any(|common| value.eq_ignore_ascii_case(common))
}

/// A key in base64 may start with a slash too.
fn is_path(value: &str) -> bool {
    value.starts_with('/') && !(is_token(value) && value.ends_with('='))
}

/// The credentials inside a URL or a connection string, each with a word for what it is.
pub(super) fn parts(value: &str) -> Vec<(&'static str, &str)> {
    let mut parts = Vec::new();
    for found in PART.captures_iter(value) {
        let group = |name| found.name(name).map(|group| group.as_str());
        if let Some(password) = group("password")
            && group("user") != Some(password)
        {
            parts.push(("password", password));
        } else if group("name").is_some_and(is_credential_name) {
            parts.extend(group("value").map(|value| ("credential", value)));
        }
    }
    if value.contains("://") {
        let words = value.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
        parts.extend(words.filter(|word| is_token(word)).map(|token| ("token", token)));
    }
    parts
}
