//! What the tables of all resources have in common. A resource is a server that holds the app's state.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    Config, Environment, HostPattern, Mongodb, Postgres, Rabbitmq, S3, SetupStep, SqlSource, Valkey,
};

/// What the rest of a stack needs to know about a configured resource.
#[derive(Clone, Debug)]
pub struct Resource<'a> {
    /// The name of its table, such as `postgres`.
    pub name: &'static str,
    /// Its name in messages, such as `Postgres`.
    pub title: &'static str,
    /// Where it listens inside the sandbox.
    pub port: u16,
    /// The names that lead to it, besides that of its table.
    pub hosts: &'a [HostPattern],
    /// Real hosts whose HTTP and HTTPS requests it gets.
    pub stands_in_for: Vec<HostPattern>,
    /// Whether it starts through scripts, which need the shell and the C library of this machine.
    pub needs_host_system: bool,
    /// The variables that it gives the app, such as `DATABASE_URL`.
    pub variables: Environment,
    /// Applied before the services start.
    pub migrations: &'a [SqlSource],
    /// Applied once the services are ready.
    pub seed: &'a [SqlSource],
}

impl<'a> Resource<'a> {
    pub(super) fn new(
        name: &'static str,
        title: &'static str,
        port: u16,
        hosts: &'a [HostPattern],
        variables: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Self {
            name,
            title,
            port,
            hosts,
            stands_in_for: Vec::new(),
            needs_host_system: false,
            variables,
            migrations: &[],
            seed: &[],
        }
    }

    /// The commands among its migrations.
    pub fn migration_commands(&self) -> impl Iterator<Item = &'a SetupStep> + use<'a> {
        commands(self.migrations)
    }
}

impl Config {
    /// The resources that the stack runs.
    pub fn resources(&self) -> impl Iterator<Item = Resource<'_>> {
        let all = [
            self.postgres.as_ref().map(Postgres::resource),
            self.mysql.as_ref().map(|mysql| mysql.resource(self.postgres.is_none())),
            self.mongodb.as_ref().map(Mongodb::resource),
            self.valkey.as_ref().map(Valkey::resource),
            self.s3.as_ref().map(S3::resource),
            self.rabbitmq.as_ref().map(Rabbitmq::resource),
        ];
        all.into_iter().flatten()
    }

    /// The commands among the migrations of all resources.
    pub fn migration_commands(&self) -> impl Iterator<Item = &SetupStep> {
        self.resources().flat_map(|resource| resource.migration_commands())
    }

    /// The commands among the migrations and seeds of all resources.
    pub(super) fn resource_commands(&self) -> impl Iterator<Item = &SetupStep> {
        self.migration_commands().chain(self.resources().flat_map(|resource| commands(resource.seed)))
    }
}

impl SetupStep {
    /// Whether this `[[setup]]` step gets an empty scratch copy of the resource `name`.
    pub fn uses(&self, name: &str) -> bool {
        self.postgres && name == Postgres::NAME
    }
}

/// Escapes a user, a password or a database for a URL.
pub(super) fn url_part(text: &str) -> impl Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

fn commands(sources: &[SqlSource]) -> impl Iterator<Item = &SetupStep> {
    sources.iter().filter_map(|source| match source {
        SqlSource::Command(step) => Some(step),
        SqlSource::Files(_) => None,
    })
}
