//! What sandtest can tell about a server, and what the app can tell about sandtest.

use std::time::Duration;

use sandtest_resource::QuickReset;
use sandtest_sandbox::Capture;

use super::NOTES;
use crate::postgres::database::{Database, Project};

async fn traced_without_quick_reset() -> Database {
    let mut project = Project::new(&[("m/schema.sql", NOTES)]);
    (project.options.trace, project.options.no_quick_reset) = (true, true);
    project.start().await.unwrap()
}

#[tokio::test]
async fn dumps_and_drift_checks_see_nothing_of_ours() {
    let mut project = Project::new(&[("m/schema.sql", NOTES)]);
    project.options.trace = true;
    let database = project.start().await.unwrap();
    let (view, mut command) = database.postgres.psql();
    command.argv = vec![database.definition.bin_dir().join("pg_dump").display().to_string()];
    let dump = view.output(command, Capture::within(Duration::from_secs(60))).await.unwrap().stdout.text();
    assert!(dump.contains("CREATE TABLE public.notes") && !dump.contains("sandtest"), "{dump}");

    let seen = "select tablename from pg_tables where schemaname not in ('pg_catalog', 'information_schema') order by 1;
                select nspname from pg_namespace where nspname !~ '^(pg_|information_schema)';
                select trigger_name from information_schema.triggers; select evtname from pg_event_trigger";
    assert_eq!(database.app.run(seen).await, "authors notes public");
}

#[tokio::test]
async fn rows_are_traced_without_the_quick_reset_and_after_the_app_ends_our_connection() {
    let mut database = traced_without_quick_reset().await;
    let mark = database.postgres.mark().await.unwrap().unwrap();
    let app = "set application_name = app; delete from notes;
               select from (select pg_terminate_backend(pid) from pg_stat_activity where usename = 'sandtest' and datname = 'app') as ended;
               select count(*) from pg_trigger where tgname = 'sandtest_reset'";
    assert_eq!(database.app.run(app).await.trim(), "0");
    let trace = database.postgres.trace(&mark).await.unwrap();
    assert_eq!(
        trace.rows.iter().map(|rows| (rows.table.as_str(), rows.count)).collect::<Vec<_>>(),
        [("notes", 2)]
    );
    assert!(database.reset_fully().await.contains("without the quick reset"));
    assert_eq!(database.postgres.reset(None, false).await.unwrap(), QuickReset::Done);
}

#[tokio::test]
async fn only_reading_leaves_the_database_unchanged() {
    let mut database = traced_without_quick_reset().await;
    for change in [
        "begin; delete from notes; rollback",
        "select setval('notes_id_seq', 1)",
        "select nextval('notes_id_seq')",
        "alter system set work_mem = '1MB'",
        "select pg_create_physical_replication_slot('s')",
        "select pg_advisory_lock(1)",
        "vacuum notes",
        "begin",
    ] {
        database.app.run("table notes; table authors").await;
        assert!(database.postgres.is_unchanged().await, "{change}");
        database.app.run(change).await;
        assert!(!database.postgres.is_unchanged().await, "{change}");
        database.restore().await;
    }
}

#[tokio::test]
async fn a_query_that_waits_for_a_lock_is_under_way() {
    let database = traced_without_quick_reset().await;
    let waiter = database.connect().await;
    waiter.run("set application_name = app").await;
    database.app.run("set application_name = app; begin; lock notes").await;
    assert!(!database.postgres.is_busy().await.unwrap());
    let unlock_once_busy = async {
        while !database.postgres.is_busy().await.unwrap() {}
        database.app.run("commit").await
    };
    let both = async { tokio::join!(waiter.run("table notes"), unlock_once_busy) };
    tokio::time::timeout(Duration::from_secs(60), both).await.unwrap();
    assert!(!database.postgres.is_busy().await.unwrap());
}

#[tokio::test]
async fn a_process_that_was_just_killed_is_never_missed() {
    let mut database = traced_without_quick_reset().await;
    let of_type = |kind: &str| format!("select min(pid) from pg_stat_activity where backend_type = '{kind}'");
    for (signal, victim) in [
        ("KILL", "select pg_backend_pid()".to_owned()),
        ("SEGV", "select pg_backend_pid()".to_owned()),
        ("KILL", of_type("checkpointer")),
        ("ABRT", of_type("walwriter")),
        ("KILL", r"select split_part(pg_read_file('postmaster.pid'), E'\n', 1)".to_owned()),
    ] {
        // Sessions that end in good order are no deaths.
        drop(database.connect().await);
        assert_eq!(database.postgres.death().await.unwrap(), None);
        let pid = database.app.run(&victim).await;
        let (view, mut kill) = database.postgres.psql();
        kill.argv = vec!["/bin/sh".into(), "-c".into(), format!("kill -{signal} {pid}")];
        assert!(view.output(kill, Capture::within(Duration::from_secs(60))).await.unwrap().success());
        assert!(database.postgres.death().await.unwrap().is_some(), "{signal} to {victim}");
        assert!(database.postgres.restore(None).await.unwrap().is_some());
        database.app = database.connect().await;
    }
}
