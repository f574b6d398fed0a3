//! `[valkey]`.

use super::Resource;
use crate::Invalid;
use crate::node::{Node, Result};
use crate::schema::{Key, key, of_type};

pub(super) const KEYS: &[Key] =
    &[key("version", "A version such as 9 or 9.1; by default the newest", || of_type(["number", "string"]))];

/// The stack's Valkey server, which clients of Redis work with too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Valkey {
    /// The leading parts of a version, such as `9` or `9.1`; `None` means the newest.
    pub version: Option<String>,
}

impl Valkey {
    /// The name of its table, and of its lines in the log.
    pub const NAME: &str = "valkey";
    /// The port that the server listens on inside the sandbox.
    pub const PORT: u16 = 6379;

    pub(super) fn read(node: &Node) -> Result<Self> {
        Ok(Self { version: node.table(KEYS)?.optional("version", |node| node.parse(parse_version))? })
    }

    pub(super) fn resource(&self) -> Resource<'_> {
        Resource {
            name: Self::NAME,
            title: "Valkey",
            port: Self::PORT,
            variables: [("REDIS_URL".into(), format!("redis://localhost:{}", Self::PORT))].into(),
            migrations: &[],
            seed: &[],
        }
    }
}

fn parse_version(text: &str) -> Result<String, Invalid> {
    let is_number =
        |part: &str| (1..=4).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit());
    if text.split('.').count() <= 3 && text.split('.').all(is_number) {
        return Ok(text.to_owned());
    }
    Err(Invalid::new(format!("`{text}` is not a version of Valkey")).help("write one such as 9 or \"9.1\""))
}
