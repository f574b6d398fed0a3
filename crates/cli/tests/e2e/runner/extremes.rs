//! Deaths at awkward moments, and answers of awkward sizes.

use super::{project, verdicts};

/// A reset checks the constraint as it refills the table, and once armed that kills the service.
const AMBUSH: &str = "
    create function strike(pid int) returns bool language plpgsql as $$ begin
        if session_user = 'sandtest' then
            execute format('copy (select) to program %L', format('cat; while test -e /tmp/armed && kill -9 %s; do :; done', pid));
        end if;
        return true;
    end $$;
    create table victim (pid int check (public.strike(pid)));";

#[test]
fn a_service_that_dies_between_two_tests_fails_the_run() {
    let config = r#"
        tests.reset = "database"
        postgres.migrations = "schema.sql"
        [services.app]
        run = 'psql -qc "insert into victim values ($$)" && echo last words && exec sleep 600'
        ready = { log = "last words" }"#;
    let tests = "tests:\n\
        - { name: first, steps: [sql: update victim set pid = pid, sql: copy victim to '/tmp/armed'] }\n\
        - { name: second, steps: [sql: select] }";
    let project = project(config, tests);
    project.write("schema.sql", AMBUSH);
    let outcome = project.sandtest(&["test", "--junit", "report.xml"]).exits(1).says("app | last words");
    assert_eq!(verdicts(&outcome), ["pass first", "FAIL first [afterwards]", "pass second"]);
    outcome.says("service `app` was killed").says("just after this test's last check");
    assert!(project.read("report.xml").contains(r#"failures="1""#));
}

/// The restore that the new table calls for first stops the service, which takes Postgres with it.
#[test]
fn a_postgres_that_is_killed_as_it_is_replaced_fails_the_run() {
    const APP: &str = r#"
        server=$(psql -Atc "select pg_read_file('postmaster.pid')" | head -1)
        trap "kill -9 $server; exit" TERM
        echo armed
        sleep 600 & wait"#;
    let config = "tests.reset = 'database'\n[postgres]\n[services.app]\nrun = 'exec sh app.sh'\nready = { log = 'armed' }";
    let tests = "tests:\n\
        - { name: first, steps: [sql: create table more ()] }\n\
        - { name: second, steps: [sql: select] }";
    let project = project(config, tests);
    project.write("app.sh", APP);
    let outcome = project.sandtest(&["test"]).exits(1).says("service `postgres` was killed");
    assert_eq!(verdicts(&outcome), ["pass first", "FAIL first [afterwards]", "pass second"]);
}

#[test]
fn a_crash_of_one_of_postgress_processes_is_not_recovered_from_in_silence() {
    let crash = "copy (select) to program 'kill -9 $PPID'";
    let tests = format!(
        "tests:\n- name: crash\n  steps:\n  - run: psql -c \"$SQL\"; while pg_isready; do :; done\n    \
         env: {{ SQL: \"{crash}\" }}\n  - {{ sql: select, within: 1m }}\n\
         - {{ name: next, steps: [sql: select] }}"
    );
    let outcome =
        project("[postgres]", &tests).sandtest(&["test"]).exits(1).says("service `postgres` exited");
    assert_eq!(verdicts(&outcome), ["FAIL crash", "pass next"]);
}

#[test]
fn only_a_body_that_is_checked_has_a_limit() {
    const SERVER: &str = "import http.server as h\n\
        class Large(h.BaseHTTPRequestHandler):\n  \
          def do_GET(self):\n    \
            self.send_response(200)\n    \
            self.send_header('content-length', (65 << 20) + (self.path == '/cut'))\n    \
            self.end_headers()\n    \
            self.wfile.write(b'x' * (65 << 20))\n\
        h.HTTPServer(('127.0.0.1', 8080), Large).serve_forever()";
    let tests = "tests:\n\
        - { name: unchecked, steps: [{ request: GET /, capture: { size: { header: content-length } } }] }\n\
        - { name: cut, steps: [request: GET /cut] }\n\
        - { name: checked, steps: [{ request: GET /, expect: { body: { $not: y } } }] }\n\
        - { name: captured, steps: [{ request: GET /, capture: { all: $ } }] }";
    let project = project("services.api = { run = 'python3 -E server.py', port = 8080 }", tests);
    project.write("server.py", SERVER);
    let outcome = project.sandtest(&["test"]).exits(1);
    assert_eq!(verdicts(&outcome), ["pass unchecked", "FAIL cut", "FAIL checked", "FAIL captured"]);
    assert_eq!(outcome.stdout.matches("larger than the limit of 64").count(), 2, "{}", outcome.stdout);
}
