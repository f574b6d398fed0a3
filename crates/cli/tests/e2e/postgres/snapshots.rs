use std::sync::Arc;

use sandtest_resource::QuickReset;

use super::database::{Database, Project};

const SCHEMA: &str = "create table a (id serial); create table b (id serial);";
const ROWS: &str = "select 'a', id from a union all select 'b', id from b";

/// Goes there the quick way.
async fn go_to(database: &mut Database, snapshot: Option<&str>) -> String {
    assert_eq!(database.postgres.reset(snapshot, true).await.unwrap(), QuickReset::Done);
    database.app.run(ROWS).await
}

async fn go_fully_to(database: &mut Database, snapshot: Option<&str>) {
    assert_ne!(database.postgres.reset(snapshot, true).await.unwrap(), QuickReset::Done);
    database.restore_to(snapshot).await;
}

#[tokio::test]
async fn snapshots_can_be_visited_in_any_order_and_outlive_a_full_restore() {
    let mut database = Database::with(SCHEMA).await;
    database.app.run("insert into a default values").await;
    database.postgres.snapshot("one").await.unwrap();
    database.app.run("insert into b default values").await;
    database.postgres.snapshot("two").await.unwrap();
    assert_eq!(go_to(&mut database, None).await, "");
    assert_eq!(go_to(&mut database, Some("two")).await, "a|1 b|1");
    assert_eq!(go_to(&mut database, Some("one")).await, "a|1");

    database.app.run("drop table b").await;
    database.reset_fully().await;
    go_fully_to(&mut database, Some("two")).await;
    assert_eq!(database.app.run(ROWS).await, "a|1 b|1");
    assert_eq!(database.app.run("insert into b default values returning id").await, "2");
    assert_eq!(go_to(&mut database, Some("two")).await, "a|1 b|1");
    go_fully_to(&mut database, None).await;
    assert_eq!(database.app.run(ROWS).await, "");

    let unknown = database.postgres.reset(Some("three"), false).await.unwrap_err();
    assert_eq!(unknown.to_string(), "snapshot `three`: there is none of that name, only `one`, `two`");
}

#[tokio::test]
async fn a_snapshot_has_the_schema_the_roles_and_unlogged_tables() {
    let mut database = Database::with(SCHEMA).await;
    let changes = "drop table b; create role ann; create schema sandtest; select lo_from_bytea(7, 'x');
                   create unlogged table cache (id serial, word text); insert into cache (word) values ('kept')";
    database.app.run(changes).await;
    database.postgres.snapshot("mine").await.unwrap();
    assert_eq!(database.app.run("table cache").await, "1|kept");
    database.reset_fully().await;
    go_fully_to(&mut database, Some("mine")).await;
    let facts = "select to_regclass('b'), to_regrole('ann'), to_regnamespace('sandtest'), lo_get(7);
                 insert into cache default values; table cache";
    assert_eq!(database.app.run(facts).await, r"null|ann|sandtest|\x78 1|kept 2|null");
}

#[tokio::test]
async fn a_kept_database_can_be_restored_while_it_recovers_from_a_crash() {
    let (kept, (sender, mut log)) = (tempfile::tempdir().unwrap(), tokio::sync::mpsc::unbounded_channel());
    let mut project = Project::new(&[("m/schema.sql", SCHEMA)]);
    project.options.keep_in = Some(kept.path().into());
    project.options.log = Some(Arc::new(move |line: &str| drop(sender.send(line.to_owned()))));
    let mut database = project.start().await.unwrap();
    database.app.run("insert into a default values").await;
    // Recovery begins by reading this file, and so stays at its start.
    let crash = "copy (select) to program 'mkfifo backup_label; kill -9 $PPID'";
    database.app.try_run(crash).await.unwrap_err();
    while !log.recv().await.unwrap().contains("database system was interrupted") {}
    database.restore().await;
    assert_eq!(database.app.run(ROWS).await, "");
    database.postgres.stop().await.unwrap();
    sandtest_store::remove_tree(kept.path()).unwrap();
}

#[tokio::test]
async fn a_kept_database_resumes_with_its_rows_baseline_and_snapshots() {
    let kept = tempfile::tempdir().unwrap();
    let mut project = Project::new(&[("m/schema.sql", SCHEMA), ("seed.sql", "insert into a default values")]);
    project.options.keep_in = Some(kept.path().into());
    let mut database = project.start().await.unwrap();
    database.app.run("insert into b default values").await;
    database.postgres.snapshot("one").await.unwrap();
    database.app.run("insert into b default values").await;
    database.postgres.stop().await.unwrap();

    let mut database = project.start().await.unwrap();
    assert_eq!(database.app.run(ROWS).await, "a|1 b|1 b|2");
    assert_eq!(go_to(&mut database, None).await, "a|1");
    assert_eq!(go_to(&mut database, Some("one")).await, "a|1 b|1");
    database.postgres.stop().await.unwrap();

    project.write("m/then.sql", "alter table b add extra int");
    let mut database = project.start().await.unwrap();
    assert_eq!(database.app.run(ROWS).await, "a|1 b|1");
    assert_eq!(database.reset_fully().await, "the migrations have changed");
    assert_eq!(database.app.run("table a; select count(extra) from b").await, "1 0");
    go_fully_to(&mut database, Some("one")).await;
    database.postgres.stop().await.unwrap();

    let database = project.start().await.unwrap();
    assert_eq!(database.app.run("table a; table b").await, "1 1");
    database.postgres.stop().await.unwrap();
    sandtest_store::remove_tree(kept.path()).unwrap();
}
