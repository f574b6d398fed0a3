//! `[postgres]`.

use std::ops::RangeInclusive;

use indexmap::IndexMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::parse::{CACHED_COMMAND, cached_command, glob};
use super::{Config, Resource, SetupStep};
use crate::Invalid;
use crate::node::{Kind, Node, Result};
use crate::schema::{Key, boolean, integer, key, named, of_type, one_of, strings, text};

pub(super) const KEYS: &[Key] = &[
    key("version", "The major version", integer),
    key("extensions", "Extensions to make available, beyond those that the SQL files create", strings),
    key("preset", "What a hosted Postgres has before the first migration", || one_of(PRESETS)),
    key("database", "The database's name; app by default", text),
    key("user", "The superuser's name; postgres by default", text),
    key("password", "The superuser's password; postgres by default", text),
    key("settings", "Server settings", || of_type("object")),
    key("migrations", "SQL files or commands, applied before the services start", || named("sql")),
    key("seed", "SQL files or commands, applied once the services are ready", || named("sql")),
    key("trace", "Record the app's SQL and the rows that it changes; true by default", boolean),
];
const PRESETS: &[(&str, Preset)] = &[("supabase", Preset::Supabase)];
const ADD_TABLE: &str = "add a `[postgres]` table to sandtest.toml";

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
        const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
        let [user, password, database] =
            [&self.user, &self.password, &self.database].map(|part| utf8_percent_encode(part, RESERVED));
        format!("postgresql://{user}:{password}@localhost:{}/{database}", Self::PORT)
    }

    pub(super) fn resource(&self) -> Resource<'_> {
        let (user, password, database) = (self.user.clone(), self.password.clone(), self.database.clone());
        let values = [self.url(), "localhost".into(), Self::PORT.to_string(), user, password, database];
        Resource {
            name: Self::NAME,
            title: "Postgres",
            port: Self::PORT,
            variables: VARIABLES.into_iter().map(String::from).zip(values).collect(),
            migrations: &self.migrations,
            seed: self.seed.as_deref().unwrap_or_default(),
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
            settings: table.or_default("settings", |node| settings("", node))?,
            migrations: table.or_default("migrations", sql_sources)?,
            seed: table.optional("seed", sql_sources)?,
            trace: table.optional("trace", Node::bool)?.unwrap_or(default.trace),
        })
    }
}

impl Config {
    /// Fails unless there is a database to run a test's SQL on.
    pub fn check_takes_sql(&self) -> Result<(), Invalid> {
        match self.postgres {
            Some(_) => Ok(()),
            None => Err(Invalid::new("there is no database to run this on").help(ADD_TABLE)),
        }
    }

    /// Fails unless the app's queries are counted, which needs a traced database.
    pub fn check_counts_queries(&self) -> Result<(), Invalid> {
        match &self.postgres {
            Some(postgres) if postgres.trace => Ok(()),
            Some(_) => Err(Invalid::new("queries are not counted, since the database is not traced")
                .help("remove `trace = false` from `[postgres]`")),
            None => Err(Invalid::new("there is no database whose queries to count").help(ADD_TABLE)),
        }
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

/// One item of `migrations` or `seed`.
#[derive(Clone, Debug, PartialEq)]
pub enum SqlSource {
    /// A folder, file or glob of SQL, as typed: relative to [`Config::dir`](super::Config::dir).
    Files(String),
    /// A command that runs with the database's variables.
    Command(SetupStep),
}

/// Reads a name of at most 63 bytes. Postgres silently truncates a longer one.
fn identifier(node: &Node) -> Result<String> {
    let name = node.non_blank_text()?;
    if name.len() > 63 {
        return Err(node.error("Postgres allows names of at most 63 bytes"));
    }
    Ok(name)
}

/// TOML reads `auto_explain.log_min_duration` as a nested table, so those are joined up again.
fn settings(prefix: &str, node: &Node) -> Result<IndexMap<String, String>> {
    let mut found = IndexMap::new();
    for entry in node.entries()? {
        let name = format!("{prefix}{}", entry.key);
        if entry.key.is_empty() || !entry.key.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c)) {
            return Err(entry.error(format!("`{name}` is not the name of a setting")));
        } else if entry.value.is_map() {
            found.extend(settings(&format!("{name}."), &entry.value)?);
        } else {
            found.insert(name, entry.value.scalar()?.to_owned());
        }
    }
    Ok(found)
}

fn sql_sources(node: &Node) -> Result<Vec<SqlSource>> {
    let source = |node: &Node| match node.kind {
        Kind::Text(_) => glob(node).map(SqlSource::Files),
        Kind::Map(_) => cached_command(node, node.table(CACHED_COMMAND)?).map(SqlSource::Command),
        _ => Err(node.expected("a path, a glob or `{ run = \"COMMAND\" }`")),
    };
    node.one_or_more().iter().map(source).collect()
}
