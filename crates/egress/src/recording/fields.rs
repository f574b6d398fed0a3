//! Finds the fields that are named like credentials in JSON, XML, URLs and forms, also where one is nested in another.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;
use sandtest_spec::redact::Unescaped;

/// How long a value must be to count as a credential, where its name alone does not tell.
pub const MIN_GUESSED_LENGTH: usize = 16;
/// How many layers of escapes are undone.
const MAX_NESTING: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Syntax {
    Json,
    Parameter,
    Multipart,
    Xml,
}

/// Each pattern captures a name and then a value.
static PATTERNS: LazyLock<[(Syntax, Regex); 5]> = LazyLock::new(|| {
    [
        // Once a nested document is unescaped, its first quote has already closed the string around it.
        (Syntax::Json, r#"([\w.-]+)"\s*:\s*"((?:[^"\\]|\\.)+)""#),
        (Syntax::Parameter, r#"(?:^|[?&;#"]|\\u0026)([\w.\[\]-]+)=([^&\s"'<>\\#]+)"#),
        (Syntax::Multipart, r#" name="([\w.\[\]-]+)"\r\n(?:[^\r\n]+\r\n)*\r\n([^\r]+)"#),
        (Syntax::Xml, r"<([\w.:-]+)(?:\s[^<>]*[^<>/])?>\s*(?:<!\[CDATA\[)?([^<\s][^<]*?)(?:\]\]>)?\s*</"),
        (Syntax::Xml, r#"\s([\w.:-]+)="([^"<]+)""#),
    ]
    .map(|(syntax, pattern)| (syntax, Regex::new(&format!("(?-u){pattern}")).expect("the pattern is valid")))
});

/// The value of a field.
pub struct Field {
    /// The position of the value in the text, in its escaped form.
    pub range: Range<usize>,
    pub value: Vec<u8>,
    pub is_in_xml: bool,
}

/// The fields of `text` that hold credentials, sorted by position. They may overlap.
pub fn credentials(text: &[u8]) -> Vec<Field> {
    let mut fields = search(text, MAX_NESTING);
    fields.sort_by_key(|field| field.range.start);
    fields
}

fn search(text: &[u8], nesting: usize) -> Vec<Field> {
    let mut fields = Vec::new();
    for (syntax, pattern) in &*PATTERNS {
        for groups in pattern.captures_iter(text) {
            if let (Some(name), Some(value)) = (groups.get(1), groups.get(2))
                && is_credential(*syntax, &String::from_utf8_lossy(name.as_bytes()), value.as_bytes())
            {
                let is_in_xml = *syntax == Syntax::Xml;
                fields.push(Field { range: value.range(), value: value.as_bytes().into(), is_in_xml });
            }
        }
    }
    if nesting > 0
        && let Some(unescaped) = Unescaped::of(text)
    {
        let nested = search(&unescaped.text, nesting - 1).into_iter();
        fields.extend(nested.map(|field| Field { range: unescaped.origin(&field.range), ..field }));
    }
    fields
}

fn is_credential(syntax: Syntax, name: &str, value: &[u8]) -> bool {
    const ENDINGS: [&str; 30] = [
        "accesskey",
        "accesstoken",
        "accountkey",
        "apikey",
        "apitoken",
        "appkey",
        "assertion",
        "authkey",
        "authorization",
        "authtoken",
        "clientkey",
        "connectionstring",
        "cookie",
        "encryptionkey",
        "idtoken",
        "licensekey",
        "masterkey",
        "passphrase",
        "passwd",
        "password",
        "privatekey",
        "refreshtoken",
        "secret",
        "secretbinary",
        "secretkey",
        "secretstring",
        "securitytoken",
        "sessiontoken",
        "signingkey",
        "subscriptionkey",
    ];
    /// Words that mark pagination tokens and a language model's special tokens, which are not credentials.
    const OTHER_TOKENS: [&str; 9] =
        ["page", "paging", "pagination", "next", "continuation", "sync", "eos", "bos", "stop"];
    let name = name.rsplit(':').next().unwrap_or(name).to_ascii_lowercase().replace(['-', '_', '[', ']'], "");
    match name.as_str() {
        // The app will parse a nested document, so only the credentials inside it are removed.
        _ if is_document(value) => false,
        "key" | "token" if syntax == Syntax::Parameter => true,
        // In an object store's listing, `Key` is a file name.
        "key" if syntax == Syntax::Xml => false,
        "token" | "key" | "jwt" | "sig" | "appid" | "xamzsignature" | "xamzcredential" => {
            value.len() >= MIN_GUESSED_LENGTH
        }
        "pass" | "pwd" => true,
        _ if ENDINGS.iter().any(|ending| name.ends_with(ending)) => true,
        _ => name.ends_with("token") && !OTHER_TOKENS.iter().any(|other| name.contains(other)),
    }
}

/// Whether `value` is a JSON object, or the start of one.
fn is_document(value: &[u8]) -> bool {
    matches!(value, [b'{'] | [b'{', b'"' | b'\\' | b' ' | b'\n' | b'\r' | b'&', ..])
}
