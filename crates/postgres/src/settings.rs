//! The server's settings.

use sandtest_spec::config::Postgres;

use crate::{Error, SOCKET_FOLDER};

pub(crate) const HBA_FILE: &str = "/sandtest/pg_hba.conf";

/// Passwords are checked over TCP, so a test of wrong credentials gets the real error. `md5` also accepts
/// SCRAM, for the roles that migrations create.
pub(crate) const HBA: &str = "local all all trust\nlocal replication sandtest trust\nhost all sandtest all trust\nhost all all all md5\n";

/// We find the server, its readiness and its clients through these.
const FIXED: &[(&str, &str)] = &[
    ("hba_file", HBA_FILE),
    ("lc_messages", "C"),
    ("listen_addresses", "*"),
    ("log_connections", "on"),
    ("log_destination", "stderr"),
    ("logging_collector", "off"),
    ("port", "5432"),
    ("track_activities", "on"),
    ("track_counts", "on"),
    ("unix_socket_directories", SOCKET_FOLDER),
];

/// For a database that is small, short-lived and one of many.
const DEFAULTS: &[(&str, &str)] = &[
    ("autovacuum", "off"),
    ("checkpoint_warning", "0"),
    ("fsync", "off"),
    ("full_page_writes", "off"),
    ("jit", "off"),
    ("log_checkpoints", "off"),
    ("log_line_prefix", ""),
    ("max_wal_size", "64MB"),
    ("shared_buffers", "16MB"),
    ("synchronous_commit", "off"),
    ("wal_init_zero", "off"),
    ("wal_recycle", "off"),
];

/// These go together, so a user who sets one gets Postgres's own default for the others.
const NO_REPLICATION: &[(&str, &str)] =
    &[("wal_level", "minimal"), ("max_wal_senders", "0"), ("max_logical_replication_workers", "0")];

/// Postgres's own defaults, with which an acknowledged commit survives a kill or a power cut.
const DURABLE: &[(&str, &str)] = &[("fsync", "on"), ("full_page_writes", "on"), ("synchronous_commit", "on")];

/// What `pg_basebackup` needs.
const BASE_BACKUPS: &[(&str, &str)] = &[("wal_level", "replica"), ("max_wal_senders", "10")];

/// Refuses the settings that we depend on.
pub(crate) fn check(config: &Postgres) -> Result<(), Error> {
    let refuse = |key: String, problem: &str, help: &str| {
        Err(Error::Unusable { place: format!("postgres.{key}"), problem: problem.into(), help: help.into() })
    };
    for (name, value) in &config.settings {
        let normal = name.to_ascii_lowercase().replace('-', "_");
        let moves_files = ["config_file", "data_directory"].contains(&normal.as_str());
        let hides_log =
            normal == "log_min_messages" && ["fatal", "panic"].contains(&value.to_ascii_lowercase().as_str());
        if moves_files || hides_log || FIXED.iter().any(|(fixed, _)| *fixed == normal) {
            return refuse(format!("settings.{name}"), "sandtest depends on this setting", "remove it");
        }
    }
    if config.user == crate::client::ADMIN {
        return refuse("user".into(), "sandtest uses this role itself", "choose another name");
    }
    if ["template0", "template1"].contains(&config.database.as_str()) {
        return refuse("database".into(), "this is one of Postgres's templates", "choose another name");
    }
    Ok(())
}

/// Arguments for `postgres`. Later ones win.
pub(crate) fn arguments(config: &Postgres, version: u32) -> Vec<String> {
    let mut settings = [FIXED, DEFAULTS].concat();
    if !sets_replication(config) {
        settings.extend(NO_REPLICATION);
    }
    if version >= 18 {
        settings.extend([("io_method", "sync"), ("md5_password_warnings", "off")]);
    }
    settings.extend(config.settings.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    as_arguments(settings)
}

/// What a server whose data is kept adds to [`arguments`].
pub(crate) fn durable(config: &Postgres) -> Vec<String> {
    as_arguments(DURABLE.iter().copied().filter(|(name, _)| !is_set(config, name)))
}

/// What a server of which snapshots may be taken adds to [`arguments`].
pub(crate) fn for_snapshots(config: &Postgres) -> Vec<String> {
    if sets_replication(config) { Vec::new() } else { as_arguments(BASE_BACKUPS.iter().copied()) }
}

/// Whether the user has chosen how much the write-ahead log holds, or who may read it.
pub(crate) fn sets_replication(config: &Postgres) -> bool {
    NO_REPLICATION.iter().any(|(name, _)| is_set(config, name))
}

fn is_set(config: &Postgres, name: &str) -> bool {
    config.settings.keys().any(|key| key.replace('-', "_").eq_ignore_ascii_case(name))
}

fn as_arguments<'a>(settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    settings.into_iter().flat_map(|(name, value)| ["-c".into(), format!("{name}={value}")]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Postgres {
        Postgres { settings: [(name.into(), value.into())].into(), ..Postgres::default() }
    }

    #[test]
    fn settings_that_we_depend_on_are_refused() {
        for (name, value) in [("Port", "1"), ("data-directory", "/"), ("log_min_messages", "PANIC")] {
            assert!(check(&with(name, value)).unwrap_err().to_string().contains(name));
        }
        assert!(check(&with("log_min_messages", "debug1")).is_ok());
    }

    #[test]
    fn logical_replication_needs_only_its_own_setting() {
        let arguments = arguments(&with("wal_level", "logical"), 15);
        assert_eq!(arguments.last().unwrap(), "wal_level=logical");
        assert!(!arguments.iter().any(|argument| argument.starts_with("max_wal_senders")));
    }
}
