//! Steps that check the app's main database.

use sandtest_spec::Config;
use sandtest_spec::config::Preset;

use super::Step;

/// The history tables of migration tools, which exist even if the migrations made nothing.
const LEDGERS: &str = "(migrations?|_lock|_version|_schema_history|sequelizemeta)$";

/// Passes if the database has a table of the app's.
pub(crate) fn tables(config: &Config) -> Option<Step> {
    let schemas = match config.postgres.as_ref().and_then(|postgres| postgres.preset) {
        Some(Preset::Supabase) => {
            "pg_.*|information_schema|sandtest|auth|storage|realtime|vault|extensions|cron|net|supabase_.*"
        }
        None => "pg_.*|information_schema|sandtest",
    };
    let postgres = format!(
        "select tablename from pg_tables where schemaname !~ '^({schemas})$' and tablename !~* '{LEDGERS}'"
    );
    let mysql = format!(
        "select table_name from information_schema.tables where table_schema = database() and lower(table_name) not regexp '{LEDGERS}'"
    );
    sql(config, postgres, mysql)
}

/// Passes if the app holds a connection to the database.
pub(crate) fn connection(config: &Config) -> Option<Step> {
    let postgres = "select pid from pg_stat_activity where backend_type = 'client backend' and application_name <> 'sandtest'";
    let mysql = "select id from information_schema.processlist where db = database() and user <> 'sandtest'";
    sql(config, postgres.into(), mysql.into()).or_else(|| {
        // sandtest's connections and the server's own name a driver too.
        let from_driver = r#"{ clientMetadata.driver.name: { $not: { $regex: "^(sandtest|NetworkInterface|MongoDB Internal)" }, $exists: true } }"#;
        let command = format!(
            "{{ aggregate: 1, cursor: {{}}, pipeline: [{{ $currentOp: {{ idleConnections: true }} }}, {{ $match: {from_driver} }}] }}"
        );
        config.mongodb.as_ref().map(|_| vec![("mongodb", command), ("database", "admin".into()), any()])
    })
}

fn sql(config: &Config, postgres: String, mysql: String) -> Option<Step> {
    match (&config.postgres, &config.mysql) {
        (Some(_), Some(_)) => Some(vec![("sql", postgres), ("on", "postgres".into()), any()]),
        (Some(_), None) => Some(vec![("sql", postgres), any()]),
        (None, Some(_)) => Some(vec![("sql", mysql), any()]),
        (None, None) => None,
    }
}

fn any() -> (&'static str, String) {
    ("expect", "{ count: { $gt: 0 } }".into())
}
