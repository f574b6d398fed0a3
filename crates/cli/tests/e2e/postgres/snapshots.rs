use sandtest_postgres::Reset;

use super::database::{Database, Project};

const SCHEMA: &str = "create table a (id serial); create table b (id serial);";
const ROWS: &str = "select 'a', id from a union all select 'b', id from b";

async fn go_to(database: &mut Database, snapshot: Option<&str>) -> String {
    assert_eq!(database.postgres.reset(snapshot, true).await.unwrap(), Reset::Done);
    database.app.run(ROWS).await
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
    let refusal = database.postgres.snapshot("three").await.unwrap_err().to_string();
    assert!(refusal.contains("the schema changed (DROP TABLE public.b)"), "{refusal}");
    database.reset_fully().await;
    assert_eq!(go_to(&mut database, Some("two")).await, "a|1 b|1");
    assert_eq!(database.app.run("insert into b default values returning id").await, "2");

    let unknown = database.postgres.reset(Some("three"), false).await.unwrap_err();
    assert_eq!(unknown.to_string(), "snapshot `three`: there is none of that name, only `one`, `two`");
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
    let stale = database.postgres.reset(Some("one"), false).await.unwrap_err();
    assert!(stale.to_string().contains("other tables or columns"), "{stale}");
    database.postgres.stop().await.unwrap();
    sandtest_store::remove_tree(kept.path()).unwrap();
}
