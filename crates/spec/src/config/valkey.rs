//! `[valkey]`.

use super::{Resource, Server, hosts, server};
use crate::node::{Node, Result};
use crate::schema::Key;

pub(super) const KEYS: &[Key] = &[server::VERSION, hosts::KEY, server::TRACE];

/// The stack's Valkey server, which clients of Redis work with too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Valkey {
    /// Its version and names.
    pub server: Server,
}

impl Valkey {
    /// The name of its table, and of its lines in the log.
    pub const NAME: &str = "valkey";
    /// Its name in messages.
    pub const TITLE: &str = "Valkey";
    /// The port that the server listens on inside the sandbox.
    pub const PORT: u16 = 6379;

    pub(super) fn read(node: &Node) -> Result<Self> {
        Ok(Self { server: Server::read(node.table(KEYS)?)? })
    }

    pub(super) fn resource(&self) -> Resource<'_> {
        let variables = [("REDIS_URL", format!("redis://localhost:{}", Self::PORT))];
        Resource::new(Self::NAME, Self::TITLE, Self::PORT, &self.server.hosts, variables)
    }
}
