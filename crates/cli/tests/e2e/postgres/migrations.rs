use std::time::Duration;

use sandtest_postgres::{Credentials, Error};
use sandtest_sandbox::Capture;
use sandtest_store::Reuse;

use super::database::Project;

#[tokio::test]
async fn whatever_psql_applies_applies() {
    let project = Project::new(&[
        ("m/README.md", "not; SQL"),
        ("m/1_empty.sql", ""),
        (
            "m/2_x.sql",
            "\u{feff}create table atomic_test (id int, note text);\r\ncreate type mood as enum ('sad');\r\n\
             COPY atomic_test FROM stdin;\r\n1\tit's; here\r\n\\.\r\n",
        ),
        (
            "m/3_indexes.sql",
            "create index concurrently a on atomic_test (id);\ncreate index concurrently b on atomic_test (note);",
        ),
        ("m/4_enum.sql", "alter type mood add value 'glad';\ncreate table moods as select 'glad'::mood;"),
        (
            "m/5_atomic.sql",
            "create function f() returns int begin atomic select 1; select case when true then 2 end; end;\n\
             begin; create temp table passing on commit drop as select 7 n;\n\
             create table kept as table passing; commit;",
        ),
        (
            "m/6_dump.sql",
            "\\restrict key\nSELECT pg_catalog.set_config('search_path', '', false);\n\\unrestrict key\n",
        ),
        ("m/7_open.sql", "begin; insert into kept values (8);"),
        ("m/10_x.sql", "\\ir ../lib/more.sql\n\\copy atomic_test from 'lib/rows.csv' csv"),
        ("lib/more.sql", "insert into atomic_test values (f(), 'zoë')"),
        ("lib/rows.csv", "3,three\n"),
    ]);
    let database = project.start().await.unwrap();
    assert_eq!(database.app.run("table atomic_test").await, "1|it's; here 2|zoë 3|three");
    assert_eq!(database.app.run("table moods; table kept").await, "glad 7 8");
    assert_eq!(
        database.app.run("select count(*) from pg_indexes where tablename = 'atomic_test'").await,
        "2"
    );
    assert_eq!(database.app.run("select 'a' < 'B', upper('ß é')").await, "t|SS É");
}

#[tokio::test]
async fn a_failing_migration_is_explained_and_never_cached() {
    let second = "select 1;\n\ncreate table b (\n  id int,\n\n  owner uuid default auth.uid()\n);";
    let project = Project::new(&[("m/1_a.sql", "create table a ();"), ("m/2_b.sql", second)]);
    for _ in 0..2 {
        assert_eq!(
            project.start().await.err().unwrap().to_string(),
            "m/2_b.sql:6: schema \"auth\" does not exist (SQLSTATE 3F000)\n  6 | owner uuid default auth.uid()\n  \
             help: this belongs to Supabase: add `preset = \"supabase\"` under [postgres]"
        );
    }
    project.write("m/2_b.sql", "\\i lib/rows.sql");
    project.write("lib/rows.sql", "create table c (id int);\ncopy c from stdin;\n1\nx\n3\n\\.\n");
    let Err(Error::Script(failure)) = project.start().await else { panic!("the bad row went in") };
    assert_eq!(
        (&*failure.file, failure.line, failure.sqlstate.as_deref()),
        ("lib/rows.sql", Some(4), Some("22P02"))
    );
}

#[tokio::test]
async fn the_cluster_is_rebuilt_only_when_an_input_changes() {
    let mut project =
        Project::new(&[("m/1_a.sql", "\\ir ../a.sql"), ("a.sql", "create table t as select random();")]);
    let built = async |project: &Project| project.start().await.unwrap().app.run("table t").await;
    let first = built(&project).await;
    project.write("m/README.md", "no input");
    assert_eq!(built(&project).await, first);
    project.options.reuse = Reuse::Never;
    assert_ne!(built(&project).await, first);
    project.options.reuse = Reuse::IfPresent;
    project.write("a.sql", "create table t as select 'edited';");
    assert_eq!(built(&project).await, "edited");
}

#[tokio::test]
async fn names_passwords_and_settings_are_taken_as_typed() {
    let mut project = Project::new(&[("m/a.sql", "create table t as select current_user::text")]);
    (project.config.database, project.config.user) = ("my \"db\"=x".into(), "o'neil".into());
    project.config.password = "p\\'w".into();
    project.config.settings.insert("work_mem".into(), "9MB".into());
    let database = project.start().await.unwrap();
    assert_eq!(
        database.app.run("select current_database(); table t; show work_mem").await,
        "my \"db\"=x o'neil 9MB"
    );
    let wrong = Credentials { password: "other".into(), ..database.postgres.credentials() };
    let refusal = sandtest_postgres::connect(&database.sandbox, &wrong).await.unwrap_err();
    assert!(refusal.to_string().contains("28P01"), "{refusal}");

    project.config.settings.insert("work_men".into(), "9MB".into());
    let refusal = project.start().await.err().unwrap().to_string();
    assert!(refusal.contains("unrecognized configuration parameter \"work_men\""), "{refusal}");
}

#[tokio::test]
async fn only_the_apps_own_connections_count_as_its() {
    let database = Project::new(&[("seed.sql", "select 1")]).start().await.unwrap();
    database.postgres.sync_log().await.unwrap();
    assert!(!database.postgres.app_connected());

    let (view, mut psql) = database.postgres.psql();
    psql.env.remove("PGAPPNAME");
    assert!(view.output(psql, Capture::within(Duration::from_secs(60))).await.unwrap().success());
    database.postgres.sync_log().await.unwrap();
    assert!(database.postgres.app_connected());
}
