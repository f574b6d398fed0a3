//! What the tables of all resources have in common. A resource is a server that holds the app's state.

use super::{Config, Environment, Postgres, SetupStep, SqlSource, Valkey};

/// What the rest of a stack needs to know about a configured resource.
#[derive(Clone, Debug)]
pub struct Resource<'a> {
    /// The name of its table, such as `postgres`.
    pub name: &'static str,
    /// Its name in messages, such as `Postgres`.
    pub title: &'static str,
    /// Where it listens inside the sandbox.
    pub port: u16,
    /// The variables that it gives the app, such as `DATABASE_URL`.
    pub variables: Environment,
    /// Applied before the services start.
    pub migrations: &'a [SqlSource],
    /// Applied once the services are ready.
    pub seed: &'a [SqlSource],
}

impl<'a> Resource<'a> {
    /// The commands among its migrations.
    pub fn migration_commands(&self) -> impl Iterator<Item = &'a SetupStep> + use<'a> {
        commands(self.migrations)
    }
}

impl Config {
    /// The resources that the stack runs.
    pub fn resources(&self) -> impl Iterator<Item = Resource<'_>> {
        let postgres = self.postgres.as_ref().map(Postgres::resource);
        [postgres, self.valkey.as_ref().map(Valkey::resource)].into_iter().flatten()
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

fn commands(sources: &[SqlSource]) -> impl Iterator<Item = &SetupStep> {
    sources.iter().filter_map(|source| match source {
        SqlSource::Command(step) => Some(step),
        SqlSource::Files(_) => None,
    })
}
