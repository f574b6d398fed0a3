//! The database as a project meets it, through the binary.

use std::fmt::Write;

use crate::support::{Project, Run, Tester};

#[test]
#[ignore = "tier: soak"]
fn three_drivers_pools_live_through_a_thousand_resets() {
    let project = Project::new(&[
        ("sandtest.toml", include_str!("pools/sandtest.toml")),
        ("schema.sql", include_str!("pools/schema.sql")),
        ("app.py", include_str!("pools/app.py")),
        ("app.js", include_str!("pools/app.js")),
    ]);
    let mut tests = "reset: database\ntests:\n".to_owned();
    for round in 0..=1000 {
        writeln!(tests, "  - name: round {round}\n    steps:").unwrap();
        for (service, id) in ["asyncpg", "psycopg", "node"].into_iter().zip(3..) {
            // A restarted app would have polled less, and a reconnected pool would have more backends.
            let polls = if round == 1000 { 500 } else { 0 };
            let json = format!("{{ id: {id}, backends: {{ $lte: 2 }}, polls: {{ $gte: {polls} }} }}");
            writeln!(tests, "      - {{ request: POST /, service: {service}, expect: {{ json: {json} }} }}")
                .unwrap();
        }
    }
    project.write("tests/pools.sandtest.yaml", tests);
    project
        .sandtest(&["test", "--fail-fast", "--jobs=1"])
        .succeeds()
        .says("1001 passed")
        .never_says("in full");
}

#[test]
fn row_security_is_tested_with_roles_and_claims_whoever_runs_it_and_wherever_postgres_is_from() {
    let migration = "create table notes (owner uuid default auth.uid());
                     alter table notes enable row level security;
                     create policy own on notes using (owner = auth.uid());";
    let tests = "
reset: database
vars: { ann: 00000000-0000-0000-0000-00000000000a, bo: 00000000-0000-0000-0000-00000000000b }
setup:
  - { sql: insert into notes default values, role: authenticated, claims: { sub: '${ann}' } }
tests:
  - name: the owner sees it
    steps: [{ sql: select * from notes, role: authenticated, claims: { sub: '${ann}' }, expect: { count: 1 } }]
  - name: nobody else does
    steps:
      - { sql: select * from notes, role: authenticated, claims: { sub: '${bo}' }, expect: { count: 0 } }
      - { sql: select * from notes, role: service_role, expect: { count: 1 } }
";
    let files = [
        ("sandtest.toml", "[postgres]\npreset = \"supabase\"\nmigrations = \"supabase/migrations\""),
        ("supabase/migrations/20240101000000_notes.sql", migration),
        ("tests/notes.sandtest.yaml", tests),
    ];
    for tester in Tester::both() {
        let project = Project::of(tester, &files);
        for source in ["", "download"] {
            let mut test = project.command(&["test", "--verify-reset"]);
            test.env("SANDTEST_POSTGRES", source).run().succeeds().says("2 passed");
        }
    }
}

#[test]
fn a_missing_extension_stops_everything_and_a_failing_migration_stops_the_start() {
    let project = Project::new(&[
        ("sandtest.toml", "[postgres]\nmigrations = \"db\""),
        ("db/1_a.sql", "\ncreate extension pgvector;"),
        ("tests/a.sandtest.yaml", "tests: [{ name: a, steps: [{ sql: select 1 }] }]"),
    ]);
    project.sandtest(&["test"]).exits(2).says("db/1_a.sql:2").says("did you mean `vector`?");
    project.write("db/1_a.sql", "\n\nalter table nowhere add n int;");
    project.sandtest(&["test"]).exits(3).says("db/1_a.sql:3").says("42P01");
}
