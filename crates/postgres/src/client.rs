//! Connections from the host, over the sandbox's own stream.

use sandtest_sandbox::Sandbox;
use sandtest_spec::config;
use serde::{Deserialize, Serialize};
use tokio_postgres::{Client, Config, NoTls};

use crate::Error;
use crate::error::within;

/// Our own superuser, so that what migrations do to the app's role cannot lock us out. It is also
/// the `application_name` that tells our connections from the app's.
pub(crate) const ADMIN: &str = "sandtest";

/// Keeps our session out of the log, clear of the app's triggers and limits, and makes the text of a
/// value independent of the database's settings.
const ADMIN_SETTINGS: &[&str] = &[
    "DateStyle=ISO",
    "IntervalStyle=postgres",
    "array_nulls=on",
    "client_min_messages=error",
    r"default_transaction_isolation=read\ committed",
    "default_transaction_read_only=off",
    "extra_float_digits=3",
    "idle_in_transaction_session_timeout=0",
    "idle_session_timeout=0",
    "jit=off",
    "lc_monetary=C",
    "lock_timeout=10s",
    "log_min_messages=panic",
    "max_parallel_workers_per_gather=0",
    "plan_cache_mode=force_generic_plan",
    "session_replication_role=replica",
    "statement_timeout=0",
    "stats_fetch_consistency=none",
    "synchronize_seqscans=off",
    "xmloption=content",
];

/// What it takes to connect as the app does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    /// The database's name.
    pub database: String,
    /// The superuser's name.
    pub user: String,
    /// The superuser's password.
    pub password: String,
}

impl From<&config::Postgres> for Credentials {
    fn from(config: &config::Postgres) -> Self {
        Self {
            database: config.database.clone(),
            user: config.user.clone(),
            password: config.password.clone(),
        }
    }
}

/// Connects to the sandbox's server. The connection ends when the client is dropped.
pub async fn connect(sandbox: &Sandbox, credentials: &Credentials) -> Result<Client, Error> {
    let Credentials { database, user, password } = credentials;
    open(sandbox, Config::new().dbname(database).user(user).password(password)).await
}

pub(crate) async fn connect_as_admin(sandbox: &Sandbox, database: &str) -> Result<Client, Error> {
    let options = format!("-c {}", ADMIN_SETTINGS.join(" -c "));
    open(sandbox, Config::new().dbname(database).user(ADMIN).options(options)).await
}

async fn open(sandbox: &Sandbox, config: &mut Config) -> Result<Client, Error> {
    let stream = sandbox.dial_past_faults(config::Postgres::PORT).await?;
    let connecting = config.application_name(ADMIN).connect_raw(stream, NoTls);
    let (client, connection) = within(60, "connecting to Postgres", connecting).await??;
    // If the connection fails, so does the client's next call.
    tokio::spawn(connection);
    Ok(client)
}
