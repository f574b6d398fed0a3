//! When a migrated database is built again: for what a command read, and for the time that it holds.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use super::{Site, Tester};

/// The notes of the clusters that may be used only for a while.
fn dated_notes(site: &Site) -> Vec<(PathBuf, Value)> {
    let builds = fs::read_dir(site.home().join("cache/v1/entries/postgres")).into_iter().flatten().flatten();
    let paths = builds.filter(|build| !build.path().is_symlink()).map(|build| build.path().join("note.json"));
    let notes =
        paths.filter_map(|path| Some((path.clone(), serde_json::from_slice(&fs::read(path).ok()?).ok()?)));
    notes.filter(|(_, note): &(_, Value)| note["valid"].is_object()).collect()
}

fn seconds(note: &Value, bound: &str) -> u64 {
    note["valid"][bound]["secs_since_epoch"].as_u64().unwrap()
}

/// Makes it look as if every cluster had been built an hour earlier.
fn let_an_hour_pass(site: &Site) {
    for (path, mut note) in dated_notes(site) {
        for bound in ["start", "end"] {
            note["valid"][bound]["secs_since_epoch"] = (seconds(&note, bound) - 3601).into();
        }
        fs::write(path, note.to_string()).unwrap();
    }
}

#[test]
fn a_command_runs_again_for_a_file_that_its_inputs_miss() {
    let config = "postgres.migrations = { run = 'sh migrate.sh', inputs = ['migrate.sh'] }";
    let site = Site::sharing_caches(Tester::Caller, config);
    site.write("migrate.sh", "psql -f sql/tax.sql").write("sql/tax.sql", "create view tax as select 20");
    site.ok(&["up"]);
    site.write("app.py", "").outcome(&["up"]).succeeds().never_says("changed");
    site.write("sql/tax.sql", "create view tax as select 21");
    let updated = site.outcome(&["up"]).succeeds().says("The migrations have changed");
    site.project.shell("psql -Atc 'table tax'").prints("21\n");
    updated.says("Migration command `sh migrate.sh` runs again: `sql/tax.sql` has changed");
}

#[test]
fn only_a_database_that_holds_a_time_expires() {
    let site = Site::new("postgres.migrations = { run = 'psql -v ON_ERROR_STOP=1 -f schema.sql' }");
    let partition = "create table e (at date) partition by range (at); \
        select format('create table p partition of e for values from (%L) to (maxvalue)', current_date) \\gexec";
    let timeless = "create table t (id int, at timestamptz default now()); insert into t values (1, null); \
        create table django_migrations as select now() as applied";
    for (sql, holds_time) in [
        (timeless, false),
        (partition, true),
        ("create table t as select jsonb_build_object('born', current_date - 9000)", true),
        ("create table t as select (extract(epoch from now()) * 1000)::bigint", true),
    ] {
        let before = dated_notes(&site).len();
        site.write("schema.sql", sql).sh("true");
        assert_eq!(dated_notes(&site).len() > before, holds_time, "{sql}");
    }
    for (_, note) in dated_notes(&site) {
        let start = seconds(&note, "start");
        assert_eq!(seconds(&note, "end"), (start + 3600).min((start / 86_400 + 1) * 86_400));
    }
}

#[test]
fn an_expired_database_is_built_again_and_a_stopped_stack_keeps_its_own() {
    let site = Site::new("postgres.migrations = 'schema.sql'");
    site.write("schema.sql", "create table built as select now(); create table notes (body text);");
    site.ok(&["up"]);
    let ask = |sql| site.ok(&["psql", "-qAtc", sql]);
    let first = ask("table built");
    ask("insert into notes values ('mine')");
    site.ok(&["snapshot", "mine"]);
    site.ok(&["stop"]);

    let_an_hour_pass(&site);
    let fresh =
        site.project.shell("psql -Atc 'table built'").says("holds the time of its own build").succeeds();
    assert_ne!(fresh.stdout, first);
    site.outcome(&["up"]).succeeds().never_says("changed");
    assert_eq!((ask("table built"), ask("table notes")), (first, "mine\n".into()));

    ask("drop table notes");
    site.ok(&["reset", "mine"]);
    assert_eq!(ask("table notes"), "mine\n");
}
