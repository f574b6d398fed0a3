//! A stack's Postgres: cached migration commands, resets, snapshots and resuming.

use rustix::process::Signal;

use super::{Site, wait_until};
use crate::support::Tester;

const SCHEMA: &str = "create table notes (id serial primary key, body text);";

fn sql(site: &Site, text: &str) -> String {
    site.ok(&["psql", "-qAt", "-c", text])
}

fn bodies(site: &Site) -> String {
    sql(site, "select string_agg(id || body, ' ' order by id) from notes").trim().to_owned()
}

#[test]
fn reset_snapshot_stop_and_a_killed_keeper_each_keep_what_they_should() {
    let site = Site::sharing_caches(
        Tester::Ordinary,
        r#"
        [postgres]
        migrations = "schema.sql"
        seed = { run = "psql -c \"insert into notes (body) values ('seed')\"" }
        [services.app]
        run = "psql -qc \"insert into notes (body) values ('boot')\" && echo up && exec sleep 600"
        ready = { log = "^up" }
        "#,
    );
    site.write("schema.sql", SCHEMA).ok(&["up"]);
    assert_eq!(bodies(&site), "1boot 2seed");
    sql(&site, "insert into notes (body) values ('a')");
    site.ok(&["snapshot", "with-a"]);
    site.ok(&["reset"]);
    assert_eq!(bodies(&site), "1boot 2seed");
    assert!(site.outcome(&["reset", "wiht-a"]).stderr.contains("only `with-a`"));
    assert_eq!(site.ok(&["logs", "app"]), "up\n");

    // A change of schema cannot be undone quickly.
    sql(&site, "drop table notes");
    assert!(site.outcome(&["reset", "with-a"]).stderr.contains("restored in full"));
    assert_eq!((bodies(&site).as_str(), site.ok(&["logs", "app"]).as_str()), ("1boot 2seed 3a", "up\nup\n"));

    site.ok(&["stop"]);
    site.ok(&["up"]);
    assert_eq!(bodies(&site), "1boot 2seed 3a 4boot");
    sql(&site, "insert into notes (body) values ('last')");
    site.signal_keeper(Signal::KILL);
    wait_until("the stack to stop", || site.status() == "stopped");
    site.ok(&["up"]);
    assert!(bodies(&site).starts_with("1boot 2seed 3a 4boot 5last "));
    site.ok(&["reset"]);
    assert_eq!(bodies(&site), "1boot 2seed");

    site.write("schema.sql", &format!("{SCHEMA} create table newer ();"));
    site.outcome(&["snapshot", "b"]).succeeds().says("the migrations have changed");
    site.ok(&["stop"]);
    site.ok(&["up"]);
    site.outcome(&["reset"]).succeeds().says("restored in full");
    assert_eq!(site.write("ask.sql", "select count(*) from newer").ok(&["psql", "-Atf", "ask.sql"]), "0\n");

    // What a service writes as it starts again must not end up on top of the baseline.
    site.ok(&["up"]);
    site.exec("for p in /proc/[0-9]*; do if grep -qx sleep $p/comm; then kill ${p#/proc/}; fi; done");
    wait_until("the exit to show", || site.outcome(&["up"]).stderr.contains("service `app` was killed"));
    site.ok(&["reset"]);
    assert_eq!(bodies(&site), "1boot 2seed");
}

#[test]
fn only_a_changed_seed_or_migration_makes_a_resumed_database_outdated() {
    let site =
        Site::sharing_caches(Tester::Caller, "postgres = { migrations = 'schema.sql', seed = 'seed.sql' }");
    site.write("schema.sql", SCHEMA).write("seed.sql", "insert into notes (body) values ('a')").ok(&["up"]);
    site.outcome(&["up", "--no-cache"]).succeeds().never_says("changed");
    site.write("seed.sql", "insert into notes (body) values ('b')");
    site.outcome(&["up"]).succeeds().says("The seed has changed");
    assert_eq!(bodies(&site), "1a");
    site.ok(&["reset"]);
    assert_eq!(bodies(&site), "1b");
}

#[test]
fn a_reset_that_fails_loses_neither_rows_nor_snapshots() {
    let site = Site::sharing_caches(
        Tester::Caller,
        r#"
        postgres = { migrations = "schema.sql", seed = "seed.sql" }
        services.app = { run = "sh app.sh", ready.log = "^up" }
        "#,
    );
    site.write("schema.sql", SCHEMA)
        .write("seed.sql", "")
        .write("app.sh", "echo up; exec sleep 600")
        .ok(&["up"]);
    sql(&site, "insert into notes (body) values ('old')");
    site.ok(&["snapshot", "old"]);
    sql(&site, "create table needed (); insert into notes (body) values ('new')");
    site.write("app.sh", "psql -c 'table needed' && echo up && exec sleep 600").ok(&["restart"]);
    for reset in [&["reset", "old"][..], &["reset"]] {
        assert!(site.fails(3, reset).contains("\"needed\" does not exist"));
        assert_eq!(bodies(&site), "1old 2new");
    }
    site.signal_keeper(Signal::KILL);
    wait_until("the stack to stop", || site.status() == "stopped");
    site.write("app.sh", "echo up; exec sleep 600").ok(&["up"]);
    assert_eq!(bodies(&site), "1old 2new");
    site.ok(&["reset", "old"]);
    assert_eq!(sql(&site, "select body, to_regclass('needed') from notes"), "old|\n");
}

#[test]
fn a_migration_command_runs_again_only_when_its_inputs_change() {
    let site = Site::sharing_caches(
        Tester::Caller,
        r#"
        [[setup]]
        run = "psql -Atc \"select count(*) from pg_tables where schemaname = 'public'\" > tables"
        inputs = []
        postgres = true
        [[setup]]
        run = "test -z \"$DATABASE_URL\""
        inputs = []
        [postgres]
        migrations = { run = "test ! -e ignored && psql -f stamp.sql && touch left", inputs = ["stamp.sql"] }
        "#,
    );
    let migration = "create table stamp as select gen_random_uuid()";
    site.write("stamp.sql", migration).write(".gitignore", "ignored").write("ignored", "");
    let stamp = || site.sh("test ! -e left; grep -qx 0 tables; psql -Atc 'table stamp'");
    let first = stamp();
    site.write("unrelated", "");
    assert_eq!(stamp(), first);
    site.write("stamp.sql", &format!("{migration};"));
    assert_ne!(stamp(), first);

    site.write("ignored", "").write(".gitignore", "").write("stamp.sql", "");
    assert!(site.fails(3, &["up"]).contains("migration command `test ! -e ignored"));
}

#[test]
fn a_stack_without_postgres_says_how_to_get_one() {
    let site = Site::new("");
    site.ok(&["up"]);
    assert!(site.fails(125, &["psql"]).contains("has no database; add a `[postgres]` table"));
    assert!(site.fails(2, &["snapshot", "a"]).contains("has no database"));
}

#[test]
fn the_connection_that_waits_for_the_baseline_is_not_in_a_starting_apps_way() {
    let ours = "from pg_stat_activity where usename = 'sandtest' and state = 'idle'";
    let checked = "create schema s; create function s.yes() returns bool return true; \
        create function checked() returns bool language plpgsql as 'begin return yes(); end'; \
        alter database app set search_path = public, s; set search_path = public, s; \
        alter table notes add check (checked())";
    for (database, start) in [
        ("postgres", "create database other template app".to_owned()),
        ("postgres", format!("select pg_terminate_backend(pid) {ours}")),
        ("app", checked.to_owned()),
    ] {
        let site = Site::sharing_caches(
            Tester::Caller,
            "postgres = { migrations = 'schema.sql', seed = 'seed.sql' }\nservices.app = { run = 'sh app.sh', ready.log = '^up' }",
        );
        let wait = format!("until psql -Atc \"select 1 {ours}\" | grep -q 1; do :; done");
        site.write(
            "app.sh",
            &format!("{wait}\npsql -d {database} -c \"{start}\" && echo up && exec sleep 600"),
        );
        site.write("schema.sql", SCHEMA)
            .write("seed.sql", "insert into notes (body) values ('seed')")
            .ok(&["up"]);
        sql(&site, "delete from notes");
        site.outcome(&["reset"]).succeeds().never_says("restored in full");
        assert_eq!(bodies(&site), "1seed");
    }
}
