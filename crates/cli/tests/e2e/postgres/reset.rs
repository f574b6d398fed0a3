//! The hazards of resetting a database under open connections.

use std::sync::Arc;
use std::sync::mpsc::channel;

use sandtest_postgres::{Error, Reset};

use super::database::{Database, Project};

const NOTES: &str = "
    create type mood as enum ('sad', 'glad');
    create table authors (id serial primary key, name text, mood mood);
    create table notes (
        id int generated always as identity primary key,
        author int references authors on delete cascade,
        body text,
        size int generated always as (length(body)) stored
    );
    insert into authors (name) values ('ann'), ('bo');
    insert into notes (author, body) values (2, 'first'), (1, 'second');";

const EVERYTHING: &str = "table authors; table notes";
const BASELINE: &str = "1|ann|null 2|bo|null 1|2|first|5 2|1|second|6";

#[tokio::test]
async fn every_kind_of_write_is_undone_under_a_prepared_statement() {
    let mut database = Database::with(NOTES).await;
    let insert = "insert into authors (name, mood) values ('cy', 'glad') returning id, mood";
    let prepared = database.app.0.prepare(insert).await.unwrap();
    for write in [
        "update authors set name = 'x' where id = 1",
        "delete from authors where id = 2",
        "with gone as (delete from notes returning 1) select 1",
        "copy authors (name) from program 'echo dee'",
        "merge into authors using (select 1 n) s on id = n when matched then update set name = 'm'",
        "insert into authors values (1) on conflict (id) do update set name = 'u'",
        "truncate authors restart identity cascade",
        "begin; insert into notes (body) values ('never'); rollback",
        "begin; set local session_replication_role = replica; delete from authors; commit",
        "begin; set local role pg_write_all_data; insert into authors values (9); commit",
        "create temp table passing (id serial primary key); create index on passing (id); drop table passing",
        "select setval('notes_id_seq', 2, false)",
        "vacuum full notes",
    ] {
        database.app.run(write).await;
        database.reset().await;
        assert_eq!(database.app.run(EVERYTHING).await, BASELINE, "{write}");
        assert_eq!(database.app.0.query_one(&prepared, &[]).await.unwrap().get::<_, i32>(0), 3, "{write}");
        assert_eq!(
            database.app.run("insert into notes default values; select lastval()").await,
            "3",
            "{write}"
        );
        let orphan = database.app.try_run("insert into notes (author) values (99)").await;
        assert!(orphan.unwrap_err().starts_with("23503"), "{write}");
        database.reset().await;
    }
}

#[tokio::test]
async fn a_query_keeps_its_plan() {
    let mut database = Database::with(&format!("{NOTES} analyze;")).await;
    let explain = "explain select * from authors where id > 0";
    let plan = database.app.run(explain).await;
    database.app.run("delete from authors").await;
    database.reset().await;
    assert_eq!(database.app.run(explain).await, plan);
}

#[tokio::test]
async fn sequences_that_are_unused_or_cached_go_back_too() {
    let mut database = Database::with("create sequence unused; create sequence cached cache 20;").await;
    let other = database.connect().await;
    database.app.run("select setval('unused', 7, false)").await;
    for _ in 0..2 {
        assert_eq!(database.app.run("select nextval('cached')").await, "1");
        assert_eq!(other.run("select nextval('cached')").await, "21");
        database.reset().await;
    }
    assert_eq!(other.run("select nextval('unused')").await, "1");
}

#[tokio::test]
async fn the_apps_own_triggers_do_not_see_the_reset() {
    let mut database = Database::with(
        "create table t (n int); create table audit (op text); insert into t values (1);
         create function log() returns trigger language plpgsql as
             'begin insert into audit values (TG_OP); return null; end';
         create trigger log after insert or delete or truncate on t execute function log();
         alter table t enable always trigger log;",
    )
    .await;
    for _ in 0..2 {
        assert_eq!(database.app.run("delete from t; table audit").await, "DELETE");
        database.reset().await;
        assert_eq!(database.app.run("table t; table audit").await, "1");
    }
}

#[tokio::test]
async fn a_large_table_gets_back_only_the_rows_that_changed() {
    let mut database = Database::with(
        "create table big as select n, n / 7.0::float8 as share, date '2020-01-02' as day
         from generate_series(1, 5000) n",
    )
    .await;
    let file = "select pg_relation_filenode('big')";
    let (in_order, sorted) =
        ("select md5(array_agg(big)::text) from big", "select md5(array_agg(big order by n)::text) from big");
    let before = (database.app.run(file).await, database.app.run(in_order).await);

    database.app.run("insert into big values (0); update big set n = -1 where n = 0").await;
    database.reset().await;
    assert_eq!(database.app.run(in_order).await, before.1);

    // The old rows are logged as text, in a session that may print them in any way.
    let sloppy = database.connect().await;
    sloppy.run("set datestyle = 'SQL, DMY'; set extra_float_digits = -9").await;
    sloppy.run("update big set day = null where n < 4; update big set n = 9 where n = 1; delete from big where n = 9").await;
    assert_eq!(database.postgres.reset(None, true).await.unwrap(), Reset::Done);
    assert_eq!((database.app.run(file).await, database.app.run(sorted).await), before);
}

#[tokio::test]
async fn an_open_transaction_is_waited_for_and_then_undone() {
    let mut database = Database::with(NOTES).await;
    let (writer, watcher) = (database.connect().await, database.connect().await);
    writer.run("begin; insert into notes (id, body) overriding system value values (50, 'late')").await;
    let asked = "select max(query_start) from pg_stat_activity where usename = 'sandtest'";
    let before = watcher.run(asked).await;
    let commit_once_the_reset_waits = async {
        while watcher.run(asked).await == before {}
        writer.run("commit").await;
    };
    tokio::join!(database.reset(), commit_once_the_reset_waits);
    assert_eq!(database.app.run(EVERYTHING).await, BASELINE);

    let stuck = database.connect().await;
    stuck.run("begin; select count(*) from notes").await;
    let reason = database.reset_fully().await;
    assert!(reason.contains("still open") && reason.contains("select count(*) from notes"), "{reason}");
}

#[tokio::test]
async fn workers_never_see_half_a_reset_nor_suffer_from_one() {
    let mut database = Database::with(NOTES).await;
    let (reader, writer) = (database.connect().await, database.connect().await);
    let read = async {
        loop {
            let counts = "begin isolation level repeatable read;
                          select count(*) from notes where id < 3; select count(*) from authors where id < 3; commit";
            assert_eq!(reader.run(counts).await, "2 2");
        }
    };
    // It takes its locks in the opposite order to the reset's.
    let write = async {
        loop {
            writer.run("begin; update notes set body = 'w' where id = 1").await;
            writer.run("insert into authors default values; insert into notes (author) values (lastval()); commit").await;
        }
    };
    let resets = async {
        for round in 0..40 {
            assert_eq!(database.postgres.reset(None, round % 2 == 0).await.unwrap(), Reset::Done);
        }
    };
    tokio::select! { () = read => {}, () = write => {}, () = resets => {} }
}

#[tokio::test]
async fn what_triggers_cannot_undo_takes_a_full_restore_and_says_why() {
    let schema = format!(
        "{NOTES} create materialized view names as select name from authors; create role ann;
                          alter table notes owner to ann;"
    );
    let mut database = Database::with(&schema).await;
    for (change, reason) in [
        ("alter table notes add extra int", "the schema changed (ALTER TABLE public.notes)"),
        ("drop table notes", "the schema changed (DROP TABLE public.notes)"),
        ("alter table notes disable trigger all; delete from notes", "the schema changed (ALTER TABLE"),
        ("refresh materialized view names", "REFRESH MATERIALIZED VIEW"),
        ("drop schema sandtest cascade", "Postgres refused the quick way"),
        ("alter event trigger sandtest_ddl disable; create table more ()", "an event trigger changed"),
        ("create role more", "a role changed"),
        ("reassign owned by ann to postgres", "objects changed their owner"),
        ("alter database app set work_mem = '1MB'", "a database or its settings changed"),
        ("alter system set work_mem = '1MB'", "ALTER SYSTEM"),
        ("select lo_create(0)", "a large object changed"),
    ] {
        database.app.run(change).await;
        let given = database.reset_fully().await;
        assert!(given.contains(reason), "{change}: {given}");
        assert_eq!(database.app.run(EVERYTHING).await, BASELINE, "{change}");
    }

    let elsewhere =
        sandtest_postgres::Credentials { database: "postgres".into(), ..database.postgres.credentials() };
    let client = sandtest_postgres::connect(&database.sandbox, &elsewhere).await.unwrap();
    client.batch_execute("create table more ()").await.unwrap();
    drop(client);
    assert!(database.reset_fully().await.contains("another database"));
    database.reset().await;
}

#[tokio::test]
async fn full_restores_give_back_the_memory_of_the_old_server() {
    let mut database = Database::with(NOTES).await;
    let used_blocks = async |database: &Database| -> i64 {
        let df =
            "create temp table df (n int8); copy df from program 'df -k --output=used . | tail -1'; table df";
        database.app.run(df).await.parse().unwrap()
    };
    let before = used_blocks(&database).await;
    for _ in 0..3 {
        database.restore().await;
    }
    assert!(used_blocks(&database).await < 2 * before);
}

#[tokio::test]
async fn rows_that_cannot_go_back_in_take_a_full_restore() {
    let mut database =
        Database::with("create table t as select 0 n; alter table t add check (n > 0) not valid").await;
    database.app.run("delete from t").await;
    assert!(database.reset_fully().await.contains("23514"));
    assert_eq!(database.app.run("table t").await, "0");
}

#[tokio::test]
async fn verification_finds_a_write_that_left_no_mark() {
    let mut database = Database::with(NOTES).await;
    database.app.run("update notes set body = 'unseen'; delete from sandtest.marks").await;
    let Err(Error::Verification(differences)) = database.postgres.reset(None, true).await else {
        panic!("not found")
    };
    assert_eq!(differences, ["table public.notes"]);
    database.reset_fully().await;
    assert_eq!(database.postgres.reset(None, true).await.unwrap(), Reset::Done);
}

#[tokio::test]
async fn the_log_has_the_apps_errors_and_its_advisory_locks() {
    let (sender, lines) = channel();
    let mut project = Project::new(&[]);
    project.options.log = Some(Arc::new(move |line| drop(sender.send(line.to_owned()))));
    let mut database = project.start().await.unwrap();
    database.app.run("select pg_advisory_lock(-42)").await;
    database.app.try_run("select 1 / 0").await.unwrap_err();
    database.postgres.sync_log().await.unwrap();
    assert!(lines.try_iter().any(|line| line == "ERROR:  division by zero"));
    database.reset().await;
    assert!(lines.try_iter().any(|line| line.contains("still holds advisory lock -42")));
}
