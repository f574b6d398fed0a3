//! Runs a user's SQL as typed, and gives its rows as JSON.
//!
//! Each call has a connection of its own, so no role, setting or open transaction outlives it.

mod effects;
mod guard;
mod postgres;
mod text;
mod values;

use std::time::Duration;

use sandtest_mysql::Outcome;
use sandtest_spec::config::Database;
use sandtest_spec::{Config, Invalid};
use sandtest_stack::Stack;
use sandtest_stack::trace::StatementError;
use serde::Serialize;
use serde_json::Value;

pub(crate) use self::effects::only_reads;
use crate::BODY_LIMIT;

/// What to run.
#[derive(Debug, Clone, Copy)]
pub struct Query<'a> {
    /// One statement; or several, which then take no parameters, and on Postgres give no rows.
    pub text: &'a str,
    /// Values for Postgres's `$1`, `$2` and so on, or for MySQL's `?`.
    pub params: &'a [Value],
    /// The role to run as.
    pub role: Option<&'a str>,
    /// The value of `request.jwt.claims`.
    pub claims: Option<&'a Value>,
    /// How many rows to keep. The rest are only counted.
    pub max_rows: usize,
    /// When to give up. The database then stops the statement too.
    pub timeout: Duration,
}

/// The result of a statement.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Rows {
    /// The first rows, as objects with values as `to_jsonb` gives them. `None` after several statements.
    pub rows: Option<Vec<Value>>,
    /// How many rows the (last) statement returned or affected.
    pub count: u64,
    /// Whether it returned more rows than were kept.
    pub truncated: bool,
}

/// Why SQL gave no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The database refused the user's statement.
    #[error("{} (SQLSTATE {})", .0.message, .0.code)]
    Refused(Box<Refusal>),
    /// MySQL could not be asked, or its client refused the parameters.
    #[error("{0}")]
    Mysql(String),
    /// The role could not be set, so the statement was not tried.
    #[error("cannot run as that role: {0}")]
    Role(String),
    /// There are too many or too few parameters.
    #[error("the SQL takes {}, but `params` has {given}", crate::report::counted(*wanted, "parameter"))]
    ParameterCount {
        /// How many parameters the SQL takes.
        wanted: usize,
        /// How many were given.
        given: usize,
    },
    /// Parameters came with several statements.
    #[error("parameters need a single statement; give each statement a step of its own")]
    ScriptWithParameters,
    /// There is nothing but space and comments.
    #[error("the SQL holds no statement")]
    Empty,
    /// The rows are too large to hold.
    #[error("the rows are larger than the limit of {} MiB; select less", BODY_LIMIT >> 20)]
    TooLarge,
    /// The deadline passed.
    #[error("the SQL did not finish in {}", crate::report::duration(*.0))]
    TimedOut(Duration),
    /// The statement ran, but its rows have no JSON form.
    #[error("the rows cannot be turned into JSON: {0}")]
    Conversion(String),
    /// The connection broke.
    #[error("the connection to Postgres failed: {0}")]
    Connection(tokio_postgres::Error),
    /// There is no database to connect to.
    #[error(transparent)]
    Stack(#[from] sandtest_stack::Error),
}

/// Why a database refused a statement.
#[derive(Debug, Clone)]
pub struct Refusal {
    /// The database's name in messages.
    pub server: &'static str,
    /// The SQLSTATE.
    pub code: String,
    /// The server's own words.
    pub message: String,
    /// More of them.
    pub detail: Option<String>,
    /// What it suggests.
    pub hint: Option<String>,
}

/// The database that SQL runs on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// The stack's Postgres.
    Postgres,
    /// The database of this name in the stack's MySQL.
    Mysql(String),
}

impl Target {
    /// The `chosen` database of a configuration, or else its only one.
    pub fn of(config: &Config, chosen: Option<Database>) -> Result<Self, Invalid> {
        Ok(match (config.database_for_sql(chosen)?, &config.mysql) {
            (Database::Mysql, Some(mysql)) => Self::Mysql(mysql.database.clone()),
            _ => Self::Postgres,
        })
    }
}

/// Runs `query` and commits.
pub async fn execute(stack: &Stack, target: &Target, query: Query<'_>) -> Result<Rows, Error> {
    let Target::Mysql(database) = target else { return postgres::execute(stack, query).await };
    let Query { text, params, role: None, claims: None, max_rows, timeout } = query else {
        return Err(Error::Role("only Postgres takes `role` and `claims`".into()));
    };
    let outcome = sandtest_mysql::execute(stack.sandbox(), database, text, params, max_rows, timeout).await;
    match outcome.map_err(|error| Error::Mysql(error.to_string()))? {
        Outcome::Done { rows, count, truncated } => Ok(Rows { rows: Some(rows), count, truncated }),
        Outcome::Refused(StatementError { code, message, detail }) => {
            Err(Error::Refused(Refusal { server: "MySQL", code, message, detail, hint: None }.into()))
        }
        Outcome::TimedOut => Err(Error::TimedOut(timeout)),
    }
}
