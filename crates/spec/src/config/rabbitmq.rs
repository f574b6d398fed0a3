//! `[rabbitmq]`.

use super::{Resource, Server, hosts, server};
use crate::node::{Node, Result};
use crate::schema::Key;

pub(super) const KEYS: &[Key] = &[server::VERSION, hosts::KEY, server::TRACE];

/// The stack's RabbitMQ broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rabbitmq {
    /// Its version and names.
    pub server: Server,
}

impl Rabbitmq {
    /// The name of its table, and of its lines in the log.
    pub const NAME: &str = "rabbitmq";
    /// Its name in messages.
    pub const TITLE: &str = "RabbitMQ";
    /// The port that the server listens on inside the sandbox.
    pub const PORT: u16 = 5672;

    pub(super) fn read(node: &Node) -> Result<Self> {
        Ok(Self { server: Server::read(node.table(KEYS)?)? })
    }

    pub(super) fn resource(&self) -> Resource<'_> {
        // Clients disagree on what a final `/` means, and agree that no path means the default virtual host.
        let variables = [("AMQP_URL", format!("amqp://guest:guest@localhost:{}", Self::PORT))];
        Resource {
            needs_host_system: true,
            ..Resource::new(Self::NAME, Self::TITLE, Self::PORT, &self.server.hosts, variables)
        }
    }
}
