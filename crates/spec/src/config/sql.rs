//! What the tables of the SQL databases have in common, and which of them a test's SQL runs on.

use indexmap::IndexMap;

use super::parse::{CACHED_COMMAND, cached_command, glob};
use super::{Config, SetupStep};
use crate::Invalid;
use crate::node::{Kind, Node, Result};
use crate::schema::{Key, key, named, of_type};

pub(super) const SETTINGS: Key = key("settings", "Server settings", || of_type("object"));
pub(super) const MIGRATIONS: Key =
    key("migrations", "SQL files or commands, applied before the services start", || named("sql"));
pub(super) const SEED: Key =
    key("seed", "SQL files or commands, applied once the services are ready", || named("sql"));
const ADD_TABLE: &str = "add a `[postgres]` or `[mysql]` table to sandtest.toml";

/// One item of `migrations` or `seed`.
#[derive(Clone, Debug, PartialEq)]
pub enum SqlSource {
    /// A folder, file or glob of SQL, as typed: relative to [`Config::dir`](super::Config::dir).
    Files(String),
    /// A command that runs with the database's variables.
    Command(SetupStep),
}

/// A server that runs SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Database {
    /// `[postgres]`.
    Postgres,
    /// `[mysql]`.
    Mysql,
}

impl Database {
    /// Each, by the name of its table.
    pub const NAMES: &[(&str, Self)] = &[("postgres", Self::Postgres), ("mysql", Self::Mysql)];
}

impl Config {
    /// Whether a test can run SQL.
    pub fn has_sql_database(&self) -> bool {
        self.postgres.is_some() || self.mysql.is_some()
    }

    /// The database to run a test's SQL on: the `chosen` one, or else the only one.
    pub fn database_for_sql(&self, chosen: Option<Database>) -> Result<Database, Invalid> {
        match (chosen, self.postgres.is_some(), self.mysql.is_some()) {
            (None | Some(Database::Postgres), true, false) | (Some(Database::Postgres), true, _) => {
                Ok(Database::Postgres)
            }
            (None | Some(Database::Mysql), false, true) | (Some(Database::Mysql), _, true) => {
                Ok(Database::Mysql)
            }
            (None, true, true) => Err(Invalid::new("there are two databases to run this on")
                .help("add `on: postgres` or `on: mysql`")),
            (Some(_), ..) => Err(Invalid::new("the stack has no such database").help(ADD_TABLE)),
            (None, ..) => Err(Invalid::new("there is no database to run this on").help(ADD_TABLE)),
        }
    }

    /// Fails unless the app's queries are counted, which needs every SQL database to be traced.
    pub fn check_counts_queries(&self) -> Result<(), Invalid> {
        let traced =
            [self.postgres.as_ref().map(|it| it.trace), self.mysql.as_ref().map(|it| it.server.trace)];
        match traced.into_iter().zip(Database::NAMES).find(|(traced, _)| *traced == Some(false)) {
            Some((_, (name, _))) => {
                Err(Invalid::new("queries are not counted, since the database is not traced")
                    .help(format!("remove `trace = false` from `[{name}]`")))
            }
            None if traced == [None; 2] => {
                Err(Invalid::new("there is no database whose queries to count").help(ADD_TABLE))
            }
            None => Ok(()),
        }
    }
}

/// TOML reads `auto_explain.log_min_duration` as a nested table, so those are joined up again.
pub(super) fn settings(prefix: &str, node: &Node) -> Result<IndexMap<String, String>> {
    let mut found = IndexMap::new();
    for entry in node.entries()? {
        let name = format!("{prefix}{}", entry.key);
        if entry.key.is_empty() || !entry.key.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        {
            return Err(entry.error(format!("`{name}` is not the name of a setting")));
        } else if entry.value.is_map() {
            found.extend(settings(&format!("{name}."), &entry.value)?);
        } else {
            found.insert(name, entry.value.scalar()?.to_owned());
        }
    }
    Ok(found)
}

pub(super) fn sources(node: &Node) -> Result<Vec<SqlSource>> {
    let source = |node: &Node| match node.kind {
        Kind::Text(_) => glob(node).map(SqlSource::Files),
        Kind::Map(_) => cached_command(node, node.table(CACHED_COMMAND)?).map(SqlSource::Command),
        _ => Err(node.expected("a path, a glob or `{ run = \"COMMAND\" }`")),
    };
    node.one_or_more().iter().map(source).collect()
}
