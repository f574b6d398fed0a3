//! The hazards of resetting a database under open connections.

mod observing;
mod seed;

use std::sync::Arc;
use std::sync::mpsc::channel;

use sandtest_postgres::Error;
use sandtest_resource::QuickReset;
use sandtest_spec::config::SqlSource;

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
        "vacuum notes",
        "begin; update pg_class set relhastriggers = false where relname = 'notes'; delete from notes;
         update pg_class set relhastriggers = true where relname = 'notes'; commit",
        "do $$ declare t text; begin
             for t in select format('%I.%I', schemaname, tablename) from pg_tables
                      where schemaname <> 'pg_catalog' and tablename !~ '^sql_'
             loop execute 'delete from ' || t; end loop; end $$",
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
async fn every_test_finds_its_rows_in_the_same_places() {
    let mut database = Database::with(
        "create table big as select n, n / 7.0::float8 as share from generate_series(1, 5000) n;
         create index on big (n); delete from big where n % 9 = 0;
         create table whole (n int) partition by list (n); create table part partition of whole default;",
    )
    .await;
    let test =
        "update big set share = 0 where n = 2; insert into big values (0); insert into whole values (1);
                select md5(array_agg((ctid, n) order by ctid)::text), pg_indexes_size('big') from big;
                select ctid from part";
    let alone = database.app.run(test).await;
    for earlier in [
        "update big set share = 1 where n = 1; delete from big where n = 3",
        "begin; update big set share = 1; insert into whole values (2); rollback",
        "insert into whole select 1 / n from generate_series(3, 0, -1) n",
        "vacuum big",
        "vacuum full big",
    ] {
        database.reset().await;
        let outcome = database.app.try_run(earlier).await;
        assert_eq!(outcome.is_err(), earlier.contains("1 / n"), "{earlier}");
        database.reset().await;
        assert_eq!(database.app.run(test).await, alone, "{earlier}");
    }
}

#[tokio::test]
async fn no_replication_slot_outlasts_a_reset_or_sees_one() {
    let create = "select from pg_create_logical_replication_slot('s', 'test_decoding')";
    let changes = "select data from pg_logical_slot_peek_changes('s', null, null) where data like 'table%'";
    let mut project = Project::new(&[("m/schema.sql", NOTES)]);
    project.config.settings.insert("wal_level".into(), "logical".into());
    let mut database = project.start().await.unwrap();
    database.app.run(create).await;
    assert_eq!(database.reset_fully().await, "a replication slot was created");
    assert_eq!(database.app.run("select count(*) from pg_replication_slots").await, "0");

    project.write("seed.sql", create);
    project.config.seed = Some(vec![SqlSource::Files("seed.sql".into())]);
    let mut database = project.start().await.unwrap();
    database.app.run("set synchronous_commit = on; delete from notes").await;
    assert_ne!(database.app.run(changes).await, "");
    assert!(database.reset_fully().await.contains("there is a replication slot"));
    assert_eq!(database.app.run(changes).await, "");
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
            assert_eq!(database.postgres.reset(None, round % 2 == 0).await.unwrap(), QuickReset::Done);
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
        ("alter table notes add extra int", "the schema changed (in pg_attribute, pg_class)"),
        ("drop table notes", "the schema changed"),
        (
            "alter table notes disable trigger all; delete from notes; alter table notes enable trigger all",
            "pg_trigger",
        ),
        ("refresh materialized view names", "pg_class"),
        ("alter sequence notes_id_seq increment 2", "the schema changed (in pg_sequence)"),
        ("update pg_enum set enumlabel = 'mad' where enumlabel = 'sad'", "the schema changed (in pg_enum)"),
        ("create temp table left_behind ()", "the schema changed"),
        ("analyze notes", "the planner's statistics changed"),
        ("create role more", "a role changed"),
        ("reassign owned by ann to postgres", "pg_shdepend"),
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
async fn the_tables_and_their_indexes_may_outnumber_the_locks_of_one_transaction() {
    let table = |n| format!("create table t{n} (a text unique, b int unique); insert into t{n} values (1);");
    let tables = |file| String::from_iter((file * 30..file * 30 + 30).map(table));
    let mut project = Project::new(&[("m/0.sql", &tables(0))]);
    (1..15).for_each(|file| project.write(&format!("m/{file}.sql"), &tables(file)));
    let few_locks = ["max_connections", "max_locks_per_transaction"].map(|name| (name.into(), "10".into()));
    project.config.settings.extend(few_locks);
    let mut database = project.start().await.unwrap();
    database.app.run("delete from t449").await;
    database.reset().await;
    assert_eq!(database.app.run("table t449").await, "1|null");
}

#[tokio::test]
async fn verification_finds_a_write_that_left_no_mark() {
    let mut database = Database::with(NOTES).await;
    let oid = database.app.run("update notes set body = 'unseen'; select 'notes'::regclass::oid").await;
    database.app.run(&format!("copy (select where false) to '/sandtest/snapshots/written-{oid}'")).await;
    let Err(Error::Verification(differences)) = database.postgres.reset(None, true).await else {
        panic!("not found")
    };
    assert_eq!(differences, ["table public.notes"]);
    database.reset_fully().await;
    assert_eq!(database.postgres.reset(None, true).await.unwrap(), QuickReset::Done);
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
