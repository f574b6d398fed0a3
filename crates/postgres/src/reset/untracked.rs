//! Changes that no trigger sees and no quick reset undoes: to any system catalog, and to the server.

use std::collections::BTreeMap;

use tokio_postgres::{Client, Error};

/// Fingerprints by name. A name is that of a catalog, or a sentence that says what a difference means.
pub(super) type Untracked = BTreeMap<String, Option<String>>;

/// Lists the system catalogs, except the three that `untracked.sql` handles itself.
const CATALOGS: &str = "SELECT ARRAY(SELECT relname::text FROM pg_class \
                        WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind = 'r' \
                          AND relname NOT IN ('pg_class', 'pg_namespace', 'pg_sequence'))";

/// The query whose rows are an [`Untracked`].
pub(super) async fn query(client: &Client) -> Result<String, Error> {
    let catalogs: Vec<String> = client.query_typed_one(CATALOGS, &[]).await?.try_get(0)?;
    // Most rows are those of `initdb`'s first transaction, and counting them is enough.
    let fingerprint = |name: &String| {
        format!(
            " UNION ALL SELECT '{name}', concat(count(*), '/', sum(xmin::text::int8) FILTER (WHERE xmin <> '1')) \
             FROM pg_catalog.{name}"
        )
    };
    Ok(include_str!("sql/untracked.sql").to_owned() + &catalogs.iter().map(fingerprint).collect::<String>())
}

/// What has changed, for the user.
pub(super) fn difference(before: &Untracked, now: &Untracked) -> Option<String> {
    let differing = now.iter().filter(|(name, value)| before.get(*name) != Some(value));
    let names: Vec<_> = differing.map(|(name, _)| name.as_str()).collect();
    if names.is_empty() {
        return None;
    }
    Some(match names.iter().find_map(|name| meaning(name)) {
        Some(meaning) => meaning.to_owned(),
        None => format!("the schema changed (in {})", names.join(", ")),
    })
}

/// `None` for the catalogs that hold the schema.
fn meaning(name: &str) -> Option<&str> {
    match name {
        "pg_authid" | "pg_auth_members" | "pg_parameter_acl" => Some("a role changed"),
        "pg_database" | "pg_db_role_setting" | "pg_tablespace" => Some("a database or its settings changed"),
        "pg_largeobject" | "pg_largeobject_metadata" => Some("a large object changed"),
        "pg_statistic" | "pg_statistic_ext_data" => Some("the planner's statistics changed"),
        _ if name.starts_with("pg_") => None,
        sentence => Some(sentence),
    }
}
