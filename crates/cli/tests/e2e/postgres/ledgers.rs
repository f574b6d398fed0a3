//! The tools that are not run here: what they write to their ledgers, and where they fail.

use super::database::{Database, Project};

/// The checksums below are of this text.
const TABLE: &str = "create table t (id int);\r\n";
const INDEX: &str = "create index concurrently on t (id);";
const SQLX: (&str, &str) = ("Cargo.toml", "[dependencies]\nsqlx = '0.8'");

async fn start(files: &[(&str, &str)]) -> Database {
    Project::new(files).start().await.unwrap()
}

async fn failure(files: &[(&str, &str)]) -> String {
    Project::new(files).start().await.err().unwrap().to_string()
}

#[tokio::test]
async fn sqlx() {
    let index = format!("-- no-transaction\n{INDEX}");
    let database = start(&[SQLX, ("m/01_first_table.sql", TABLE), ("m/2_index.sql", &index)]).await;
    let ledger = "select version, description, success from _sqlx_migrations;
                  select encode(checksum, 'hex') from _sqlx_migrations where version = 1";
    let checksum =
        "b11a13755db5532b2c7f6815cec8a748122740600d3489f8dd5a03cf181f4cc95ca805d6241aea4e5e2e6cf4f9f68698";
    assert_eq!(database.app.run(ledger).await, format!("1|first table|t 2|index|t {checksum}"));
    assert_eq!(
        failure(&[SQLX, ("m/1_a.sql", &format!("{TABLE}\n-- é\n{INDEX}"))]).await,
        "m/1_a.sql:4: CREATE INDEX CONCURRENTLY cannot run inside a transaction block (SQLSTATE 25001)\n  \
         4 | create index concurrently on t (id);\n  note: sqlx fails here too\n  \
         help: give the statement a file of its own, with `-- no-transaction` as its first line"
    );
}

#[tokio::test]
async fn golang_migrate() {
    let files = [("m/1_a.up.sql", TABLE), ("m/2_b.up.sql", INDEX), ("m/3_c.up.sql", "set search_path = ''")];
    assert_eq!(start(&files).await.app.run("table schema_migrations").await, "3|f");
    let failure = failure(&[("m/1_a.up.sql", "select 1;\ncopy pg_am from stdin;")]).await;
    assert!(
        failure.starts_with("m/1_a.up.sql:2: COPY FROM STDIN") && failure.contains("INSERTs"),
        "{failure}"
    );
}

#[tokio::test]
async fn goose() {
    let function = "create function f() returns int language plpgsql as $$\nbegin\n  return 1;\nend $$;\n";
    let first = format!("-- +goose Up\n-- +goose StatementBegin\n{function}-- +goose StatementEnd\n");
    let second = format!("-- +goose NO TRANSACTION\n-- +goose Up\n{TABLE}{INDEX}");
    let seed = "-- +goose Up\ninsert into t values (f());";
    let mut project =
        Project::new(&[("m/1_a.sql", &first), ("m/20_b.sql", &second), ("seeds/1_a.sql", seed)]);
    project.config.seed = Some(vec![sandtest_spec::config::SqlSource::Files("seeds".into())]);
    let facts = "select id, version_id, is_applied from goose_db_version; table t";
    assert_eq!(project.start().await.unwrap().app.run(facts).await, "1|0|t 2|1|t 3|20|t 1");
    let failure = failure(&[("m/1_a.sql", &format!("-- +goose Up\n{function}"))]).await;
    assert!(
        failure.starts_with("m/1_a.sql:2: unterminated") && failure.contains("StatementBegin"),
        "{failure}"
    );
}

#[tokio::test]
async fn flyway() {
    let database = start(&[
        ("m/B1_0__first_table.sql", TABLE),
        ("m/sub/V2.sql", "copy t from stdin;\n1\n2\n\\.\nset search_path = '';"),
        ("m/V3__index.sql", INDEX),
        ("m/R__it's.sql", ""),
        ("m/afterMigrate.sql", "insert into t values (3)"),
    ])
    .await;
    let ledger = "select installed_rank, version, description, type, script from flyway_schema_history";
    assert_eq!(
        database.app.run(ledger).await,
        "1|1.0|first table|SQL_BASELINE|B1_0__first_table.sql 2|2||SQL|sub/V2.sql 3|3|index|SQL|V3__index.sql \
         4|null|it's|SQL|R__it's.sql"
    );
    let facts = "select checksum from flyway_schema_history where installed_rank = 1; table t";
    assert_eq!(database.app.run(facts).await, "354602754 1 2 3");
}

#[tokio::test]
async fn prisma() {
    let (lock, index) = (("m/migration_lock.toml", ""), format!("select 1;\n{INDEX}"));
    let files = [lock, ("m/1_a/migration.sql", TABLE), ("m/2_b/migration.sql", &index)];
    let ledger =
        "select migration_name, applied_steps_count from _prisma_migrations where finished_at is not null;
                  select checksum from _prisma_migrations where migration_name = '1_a'";
    let checksum = "f175d88539e37768f1129ceed6d0bcb4359ca968bb67973751de194f7c69654f";
    assert_eq!(start(&files).await.app.run(ledger).await, format!("1_a|1 2_b|1 {checksum}"));
    let older = ("package.json", r#"{"devDependencies": {"prisma": "^6.0.0"}}"#);
    let failure = failure(&[&files[..], &[older]].concat()).await;
    assert!(failure.starts_with("m/2_b/migration.sql:2: CREATE INDEX CONCURRENTLY cannot"), "{failure}");
}

#[tokio::test]
async fn diesel() {
    let database = start(&[
        ("m/2025-01-01-000000_a/up.sql", TABLE),
        ("m/2025-01-02-000000_b/up.sql", INDEX),
        ("m/2025-01-02-000000_b/metadata.toml", "run_in_transaction = false"),
    ])
    .await;
    let ledger = "select version from __diesel_schema_migrations";
    assert_eq!(database.app.run(ledger).await, "20250101000000 20250102000000");
}

#[tokio::test]
async fn a_renamed_file_changes_the_cached_ledger() {
    for version in ["1", "2"] {
        let database = start(&[(&format!("m/{version}_a.up.sql"), TABLE)]).await;
        assert_eq!(database.app.run("select version from schema_migrations").await, version);
    }
}
