//! The server's settings and accounts.

use sandtest_resource::sql_files::Unusable;
use sandtest_sandbox::Output;
use sandtest_server::{Error, Result, Site};
use sandtest_spec::config::Mysql;
use sandtest_spec::{Config, Diagnostic, Diagnostics};

use crate::client::{identifier, literal};
use crate::history::HISTORY_SIZE;

/// We find the server, and learn what it does, through these and those of `performance_schema`.
const FIXED: &[&str] = &[
    "bind_address",
    "datadir",
    "log_error",
    "port",
    "skip_grant_tables",
    "skip_networking",
    "socket",
    "user",
];

/// For a database that is small, short-lived and one of many.
const DEFAULTS: &[&str] = &[
    "innodb_buffer_pool_dump_at_shutdown=OFF",
    "innodb_buffer_pool_load_at_startup=OFF",
    "innodb_buffer_pool_size=64M",
    "innodb_log_buffer_size=8M",
    "loose_innodb_redo_log_capacity=16M",
    // A snapshot of processes cannot hold the kernel's rings for asynchronous I/O.
    "innodb_use_native_aio=OFF",
    "mysqlx=OFF",
    "skip_log_bin",
    "loose_performance_schema_digests_size=1000",
    "performance_schema_error_size=0",
    "performance_schema_events_stages_history_long_size=0",
    "performance_schema_events_transactions_history_long_size=0",
    "performance_schema_events_waits_history_long_size=0",
];
/// For data that need not survive a power cut.
const THROWAWAY: &[&str] = &["innodb_doublewrite=OFF", "innodb_flush_log_at_trx_commit=2"];

pub(crate) fn arguments(settings: &Mysql, site: &Site) -> Vec<String> {
    let fixed = [
        "no-defaults".to_owned(),
        "bind_address=127.0.0.1".to_owned(),
        "pid_file=/tmp/mysqld.pid".to_owned(),
        format!("basedir={}", site.prefix.display()),
        format!("datadir={}", site.data),
        format!("port={}", site.port),
        format!("socket={}", Mysql::SOCKET),
        format!("performance_schema_consumer_events_statements_history_long={}", settings.server.trace),
        format!("performance_schema_events_statements_history_long_size={HISTORY_SIZE}"),
    ];
    let defaults =
        DEFAULTS.iter().chain(if site.is_durable { &[] } else { THROWAWAY }).map(ToString::to_string);
    // Of two values for one setting, the later counts.
    let own = settings.settings.iter().map(|(name, value)| format!("{name}={value}"));
    fixed.into_iter().chain(defaults).chain(own).map(|setting| format!("--{setting}")).collect()
}

/// The statements that create the database, and give `root` and the configured user their password.
pub(crate) fn accounts(Mysql { database, user, password, .. }: &Mysql) -> String {
    let (database, user, password) = (identifier(database), identifier(user), literal(password));
    format!(
        "SET sql_mode = 'NO_BACKSLASH_ESCAPES';
         CREATE DATABASE IF NOT EXISTS {database};
         DROP USER root@localhost;
         CREATE USER root@'%' IDENTIFIED BY {password};
         CREATE USER IF NOT EXISTS {user}@'%' IDENTIFIED BY {password};
         GRANT ALL ON *.* TO root@'%', {user}@'%' WITH GRANT OPTION"
    )
}

/// Fails unless `mysqld` has succeeded, and blames a setting that its errors name.
pub(crate) fn check_start(settings: &Mysql, output: Output) -> Result<()> {
    let log = output.stderr.text();
    let blamed = log.lines().filter(|line| line.contains("[ERROR]") && !output.success()).find_map(|line| {
        let name = settings.settings.keys().find(|name| normal(line).contains(&normal(name)))?;
        Some((name, line.rsplit("] ").next()?))
    });
    let Some((name, problem)) = blamed else { return Error::check("initialising MySQL", output).map(drop) };
    let help = "correct it in sandtest.toml, or remove it".into();
    Err(Unusable { place: format!("mysql.settings.{name}"), problem: problem.into(), help }.into())
}

/// Refuses the settings of `[mysql]` that we depend on.
pub fn check_settings(config: &Config) -> sandtest_resource::Result<()> {
    let Some(settings) = &config.mysql else { return Ok(()) };
    let is_ours =
        |name: &&String| FIXED.contains(&&*normal(name)) || normal(name).starts_with("performance_schema");
    if let Some(name) = settings.settings.keys().find(is_ours) {
        let problem = Diagnostic::new(
            format!("sandtest sets `{name}` itself"),
            config.locate(&format!("mysql.settings.{name}")),
        );
        return Err(Diagnostics::from(problem.help("remove it")).into());
    }
    Ok(())
}

fn normal(name: &str) -> String {
    name.to_ascii_lowercase().replace('-', "_")
}
