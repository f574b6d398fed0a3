//! `[mongodb]`.

use super::parse::{CACHED_COMMAND, cached_command};
use super::resource::url_part;
use super::{Resource, Server, SqlSource, hosts, server};
use crate::node::{Node, Result};
use crate::schema::{Key, key, one_or_more, table, text};

pub(super) const KEYS: &[Key] = &[
    server::VERSION,
    key("database", "The database's name; app by default", text),
    key("migrations", "Commands that run before the services start", || one_or_more(table(CACHED_COMMAND))),
    key("seed", "Commands that run once the services are ready", || one_or_more(table(CACHED_COMMAND))),
    hosts::KEY,
    server::TRACE,
];

/// The stack's MongoDB server.
#[derive(Clone, Debug, PartialEq)]
pub struct Mongodb {
    /// Its version and names.
    pub server: Server,
    /// The database in `MONGODB_URL`.
    pub database: String,
    /// Commands that run before the services start. Their result is cached.
    pub migrations: Vec<SqlSource>,
    /// Commands that run once the services are ready.
    pub seed: Vec<SqlSource>,
}

impl Mongodb {
    /// The name of its table, and of its lines in the log.
    pub const NAME: &str = "mongodb";
    /// Its name in messages.
    pub const TITLE: &str = "MongoDB";
    /// The port that the server listens on inside the sandbox.
    pub const PORT: u16 = 27017;

    pub(super) fn read(node: &Node) -> Result<Self> {
        let table = node.table(KEYS)?;
        Ok(Self {
            server: Server::read(table)?,
            database: table.optional("database", database)?.unwrap_or_else(|| "app".into()),
            migrations: table.or_default("migrations", commands)?,
            seed: table.or_default("seed", commands)?,
        })
    }

    pub(super) fn resource(&self) -> Resource<'_> {
        let url = format!("mongodb://localhost:{}/{}", Self::PORT, url_part(&self.database));
        let variables = [("MONGODB_URL", url.clone()), ("MONGODB_URI", url)];
        Resource {
            migrations: &self.migrations,
            seed: &self.seed,
            ..Resource::new(Self::NAME, Self::TITLE, Self::PORT, &self.server.hosts, variables)
        }
    }
}

fn database(node: &Node) -> Result<String> {
    match node.non_blank_text()? {
        name if name.len() < 64 && !name.contains(['/', '\\', '.', ' ', '"', '$']) => Ok(name),
        _ => Err(node.error("MongoDB allows names of at most 63 bytes, with none of `/\\. \"$`")),
    }
}

fn commands(node: &Node) -> Result<Vec<SqlSource>> {
    let command = |node: &Node| {
        if !node.is_map() {
            return Err(node.expected("`{ run = \"COMMAND\" }`"));
        }
        cached_command(node, node.table(CACHED_COMMAND)?).map(SqlSource::Command)
    };
    node.one_or_more().iter().map(command).collect()
}
