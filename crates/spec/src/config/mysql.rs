//! `[mysql]`.

use indexmap::IndexMap;

use super::resource::url_part;
use super::{Resource, Server, SqlSource, hosts, server, sql};
use crate::node::{Node, Result};
use crate::schema::{Key, key, text};

pub(super) const KEYS: &[Key] = &[
    server::VERSION,
    key("database", "The database's name; app by default", text),
    key("user", "The name of a user who may do everything; root by default", text),
    key("password", "That user's password; mysql by default", text),
    sql::SETTINGS,
    sql::MIGRATIONS,
    sql::SEED,
    hosts::KEY,
    server::TRACE,
];

/// The stack's MySQL server.
#[derive(Clone, Debug, PartialEq)]
pub struct Mysql {
    /// Its version and names.
    pub server: Server,
    /// The database's name.
    pub database: String,
    /// A user with every privilege.
    pub user: String,
    /// The password of that user, and of `root`.
    pub password: String,
    /// Server settings, such as `sql_mode`; numbers and booleans come as text.
    pub settings: IndexMap<String, String>,
    /// Applied before the services start, and cached.
    pub migrations: Vec<SqlSource>,
    /// Applied once the services are ready.
    pub seed: Vec<SqlSource>,
}

impl Mysql {
    /// The name of its table, and of its lines in the log.
    pub const NAME: &str = "mysql";
    /// Its name in messages.
    pub const TITLE: &str = "MySQL";
    /// The port that the server listens on inside the sandbox.
    pub const PORT: u16 = 3306;
    /// The server's Unix socket, which clients in C use when they are told `localhost`.
    pub const SOCKET: &str = "/run/mysqld/mysqld.sock";
    /// The user that sandtest itself connects as.
    pub const ADMIN: &str = "sandtest";

    pub(super) fn read(node: &Node) -> Result<Self> {
        let table = node.table(KEYS)?;
        Ok(Self {
            server: Server::read(table)?,
            database: table.optional("database", |node| name(node, 64))?.unwrap_or_else(|| "app".into()),
            user: table.optional("user", user)?.unwrap_or_else(|| "root".into()),
            password: table.optional("password", Node::non_blank_text)?.unwrap_or_else(|| "mysql".into()),
            settings: table.or_default("settings", |node| sql::settings("", node))?,
            migrations: table.or_default("migrations", sql::sources)?,
            seed: table.or_default("seed", sql::sources)?,
        })
    }

    /// `is_alone` says that the stack has no other SQL database, so that this one gives `DATABASE_URL`.
    pub(super) fn resource(&self, is_alone: bool) -> Resource<'_> {
        let [user, password, database] = [&self.user, &self.password, &self.database].map(|it| url_part(it));
        let url = format!("mysql://{user}:{password}@127.0.0.1:{}/{database}", Self::PORT);
        let variables = [
            ("MYSQL_URL", url.clone()),
            ("MYSQL_HOST", "127.0.0.1".into()),
            ("MYSQL_PORT", Self::PORT.to_string()),
            ("MYSQL_USER", self.user.clone()),
            ("MYSQL_PASSWORD", self.password.clone()),
            ("MYSQL_DATABASE", self.database.clone()),
            ("MYSQL_PWD", self.password.clone()),
            ("MYSQL_UNIX_PORT", Self::SOCKET.into()),
        ];
        let variables = variables.into_iter().chain(is_alone.then_some(("DATABASE_URL", url)));
        Resource {
            migrations: &self.migrations,
            seed: &self.seed,
            ..Resource::new(Self::NAME, Self::TITLE, Self::PORT, &self.server.hosts, variables)
        }
    }
}

fn user(node: &Node) -> Result<String> {
    match name(node, 32)? {
        name if name == Mysql::ADMIN => {
            Err(node.error("sandtest uses that name itself").help("choose another"))
        }
        name => Ok(name),
    }
}

fn name(node: &Node, limit: usize) -> Result<String> {
    match node.non_blank_text()? {
        name if name.chars().count() <= limit => Ok(name),
        _ => Err(node.error(format!("MySQL allows at most {limit} characters here"))),
    }
}
