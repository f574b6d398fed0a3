//! The keys that the tables of all downloaded servers have.

use super::{HostPattern, hosts};
use crate::Invalid;
use crate::node::{Node, Result, Table};
use crate::schema::{Key, boolean, key, of_type};

pub(super) const VERSION: Key =
    key("version", "A version, or its first parts, such as 9 or \"9.1\"", || of_type(["number", "string"]));
pub(super) const TRACE: Key = key("trace", "Record what the app asks of it; true by default", boolean);

/// What every server but Postgres is configured with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// The leading parts of a version, such as `9` or `9.1`; `None` means the newest.
    pub version: Option<String>,
    /// The names that lead to it, besides that of its table.
    pub hosts: Vec<HostPattern>,
    /// Whether to record what the app asks of it.
    pub trace: bool,
}

impl Server {
    pub(super) fn read(table: Table<'_>) -> Result<Self> {
        Ok(Self {
            version: table.optional("version", |node| node.parse(parse_version))?,
            hosts: table.or_default("hosts", hosts::read)?,
            trace: table.optional("trace", Node::bool)?.unwrap_or(true),
        })
    }
}

fn parse_version(text: &str) -> Result<String, Invalid> {
    let is_number =
        |part: &str| (1..=4).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit());
    if text.split('.').count() <= 3 && text.split('.').all(is_number) {
        return Ok(text.to_owned());
    }
    Err(Invalid::new(format!("`{text}` is not a version")).help("write one such as 9 or \"9.1\""))
}
