//! `[postgres]`.

use std::ops::RangeInclusive;

use indexmap::IndexMap;

use super::resource::url_part;
use super::{HostPattern, Resource, SqlSource, hosts, sql};
use crate::Invalid;
use crate::node::{Node, Result};
use crate::schema::{Key, boolean, integer, key, one_of, strings, text};

pub(super) const KEYS: &[Key] = &[
    key("version", "The major version", integer),
    key("extensions", "Extensions to make available, beyond those that the SQL files create", strings),
    key("preset", "What a hosted Postgres has before the first migration", || one_of(PRESETS)),
    key("database", "The database's name; app by default", text),
    key("user", "The superuser's name; postgres by default", text),
    key("password", "The superuser's password; postgres by default", text),
    sql::SETTINGS,
    sql::MIGRATIONS,
    sql::SEED,
    hosts::KEY,
    key("trace", "Record the app's SQL and the rows that it changes; true by default", boolean),
];
const PRESETS: &[(&str, Preset)] = &[("supabase", Preset::Supabase)];

pub(super) const VARIABLES: [&str; 6] =
    ["DATABASE_URL", "PGHOST", "PGPORT", "PGUSER", "PGPASSWORD", "PGDATABASE"];

/// The stack's database.
#[derive(Clone, Debug, PartialEq)]
pub struct Postgres {
    /// The major version; `None` means the newest suitable one on the host, else the newest that can be
    /// downloaded.
    pub version: Option<u32>,
    /// Extensions to make available, beyond those that the SQL files create.
    pub extensions: Vec<String>,
    /// Roles and schemas to create before the migrations.
    pub preset: Option<Preset>,
    /// The database's name.
    pub database: String,
    /// The superuser's name.
    pub user: String,
    /// The superuser's password.
    pub password: String,
    /// Server settings, such as `work_mem`; numbers and booleans come as text.
    pub settings: IndexMap<String, String>,
    /// Applied before the services start, and cached.
    pub migrations: Vec<SqlSource>,
    /// Applied once the services are ready. `None` means `supabase/seed.sql` with that preset,
    /// if the file exists.
    pub seed: Option<Vec<SqlSource>>,
    /// The names that lead to it, besides `postgres`.
    pub hosts: Vec<HostPattern>,
    /// Whether to record the app's SQL and the rows that it changes.
    pub trace: bool,
}

impl Postgres {
    /// The name of its table, and of its lines in the log.
    pub const NAME: &str = "postgres";
    /// The port that the server listens on inside the sandbox.
    pub const PORT: u16 = 5432;
    /// The major versions that can be asked for.
    pub const VERSIONS: RangeInclusive<u32> = 15..=18;

    /// The value of `DATABASE_URL`.
    pub fn url(&self) -> String {
        let [user, password, database] = [&self.user, &self.password, &self.database].map(|it| url_part(it));
        format!("postgresql://{user}:{password}@localhost:{}/{database}", Self::PORT)
    }

    pub(super) fn resource(&self) -> Resource<'_> {
        let (user, password, database) = (self.user.clone(), self.password.clone(), self.database.clone());
        let values = [self.url(), "localhost".into(), Self::PORT.to_string(), user, password, database];
        Resource {
            migrations: &self.migrations,
            seed: self.seed.as_deref().unwrap_or_default(),
            ..Resource::new(
                Self::NAME,
                "Postgres",
                Self::PORT,
                &self.hosts,
                VARIABLES.into_iter().zip(values),
            )
        }
    }

    /// Reads a major version.
    pub fn parse_version(text: &str) -> Result<u32, Invalid> {
        text.parse().ok().filter(|version| Self::VERSIONS.contains(version)).ok_or_else(|| {
            let (oldest, newest) = Self::VERSIONS.into_inner();
            Invalid::new(format!("`{text}` is not a supported Postgres version"))
                .help(format!("write a major version from {oldest} to {newest}"))
        })
    }

    pub(super) fn read(node: &Node) -> Result<Self> {
        let table = node.table(KEYS)?;
        let default = Self::default();
        Ok(Self {
            version: table.optional("version", |node| node.parse(Self::parse_version))?,
            extensions: table.or_default("extensions", |node| node.each(Node::non_blank_text))?,
            preset: table.optional("preset", |node| node.choice("preset", PRESETS))?,
            database: table.optional("database", identifier)?.unwrap_or(default.database),
            user: table.optional("user", identifier)?.unwrap_or(default.user),
            password: table.optional("password", Node::non_blank_text)?.unwrap_or(default.password),
            settings: table.or_default("settings", |node| sql::settings("", node))?,
            migrations: table.or_default("migrations", sql::sources)?,
            seed: table.optional("seed", sql::sources)?,
            hosts: table.or_default("hosts", hosts::read)?,
            trace: table.optional("trace", Node::bool)?.unwrap_or(default.trace),
        })
    }
}

impl Default for Postgres {
    fn default() -> Self {
        Self {
            version: None,
            extensions: Vec::new(),
            preset: None,
            database: "app".into(),
            user: "postgres".into(),
            password: "postgres".into(),
            settings: IndexMap::new(),
            migrations: Vec::new(),
            seed: None,
            hosts: Vec::new(),
            trace: true,
        }
    }
}

/// What a hosted Postgres has before the first migration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Preset {
    /// Supabase's roles, schemas and extensions.
    Supabase,
}

/// Reads a name of at most 63 bytes. Postgres silently truncates a longer one.
fn identifier(node: &Node) -> Result<String> {
    let name = node.non_blank_text()?;
    if name.len() > 63 {
        return Err(node.error("Postgres allows names of at most 63 bytes"));
    }
    Ok(name)
}
