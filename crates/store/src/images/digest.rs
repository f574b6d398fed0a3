use std::fmt;
use std::io::{self, BufRead};

use serde::{Deserialize, Serialize};
use sha2::{Sha256, Sha512};

/// A well-formed `sha256:…` or `sha512:…`, and so safe in a path or a URL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Digest(String);

impl Digest {
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self(format!("sha256:{}", hex::encode(<Sha256 as sha2::Digest>::digest(bytes))))
    }

    /// Whether `text` names an algorithm that we cannot verify.
    pub(super) fn is_foreign(text: &str) -> bool {
        text.split_once(':').is_some_and(|(algorithm, _)| !["sha256", "sha512"].contains(&algorithm))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    /// The algorithm and the hash.
    pub(super) fn parts(&self) -> (&str, &str) {
        self.0.split_once(':').unwrap_or_default()
    }

    pub(super) fn matches(&self, contents: impl BufRead) -> io::Result<bool> {
        Ok(match self.parts() {
            ("sha512", expected) => hash::<Sha512>(contents)? == expected,
            (_, expected) => hash::<Sha256>(contents)? == expected,
        })
    }
}

fn hash<H: sha2::Digest>(mut contents: impl BufRead) -> io::Result<String> {
    let mut hasher = H::new();
    loop {
        let chunk = contents.fill_buf()?;
        if chunk.is_empty() {
            return Ok(hex::encode(hasher.finalize()));
        }
        hasher.update(chunk);
        let length = chunk.len();
        contents.consume(length);
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (algorithm, hash) = text.split_once(':').unwrap_or_default();
        let is_hex = hash.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        match (algorithm, hash.len()) {
            ("sha256", 64) | ("sha512", 128) if is_hex => Ok(Self(text)),
            _ => Err("a digest is `sha256:` and 64 hexadecimal digits"),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
