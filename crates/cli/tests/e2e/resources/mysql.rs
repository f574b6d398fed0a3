//! `[mysql]`: migrations, seeds, `sql` steps and traces.

use super::{project, run_steps};

const CLIENT: &str = r#"mysql -u"$MYSQL_USER" "$MYSQL_DATABASE""#;

#[test]
fn folders_dumps_and_commands_are_applied_once_and_a_failure_has_its_file_and_line() {
    let config = format!(
        "[mysql]\nmigrations = ['db', {{ run = '{CLIENT} < later.sql && valkey-cli -h valkey ping' }}]\n\
         seed = 'seed.sql'\n[valkey]"
    );
    let trigger =
        "DELIMITER //\ncreate trigger up before insert on t for each row begin set new.n = new.n + 1; end//";
    let files = [
        ("db/2_t.up.sql", "create table t (n int, b blob);"),
        ("db/2_t.down.sql", "drop table t;"),
        ("db/10_trigger.sql", trigger),
        ("later.sql", "create table u (n int);"),
    ];
    let project = project(&config, &files);
    project.write("seed.sql", b"-- MySQL dump 10.13\ninsert into t values (1, _binary '\xff\\0');");
    let steps = r"sql: table t, expect: { rows: [{ n: 2, b: '\xff00' }] }
                  sql: table u, expect: { count: 0 }";
    run_steps(&project, steps).succeeds().says("Applying MySQL's migrations");
    run_steps(&project, steps).succeeds().never_says("Applying");

    project.write("later.sql", "create table u (n int); insert into u values (1);");
    run_steps(&project, steps).exits(1).says("`later.sql` has changed").says("count: expected 0, got 1");
    project.write("db/11_wrong.sql", "select 1;\n\nalter table nowhere add x int;");
    run_steps(&project, steps).exits(3).says("db/11_wrong.sql:3: Table 'app.nowhere' doesn't exist");
}

#[test]
fn a_sql_step_names_one_of_two_databases_and_has_the_same_values_with_and_without_parameters() {
    let project = project("[postgres]\n[mysql]\nuser = \"o'x\"\npassword = 'a\\'", &[]);
    let row = r#"{ n: 1, d: 1.50, at: "2020-01-02T03:04:05.5", day: "2020-01-02", j: { a: [1] }, s: "'; --", f: 1 }"#;
    let steps = format!(
        r#"
        on: mysql, sql: "create table t (n int unique, d decimal(4,2), at datetime(3), day date, j json, s text collate utf8mb4_bin, f bit)"
        on: mysql, sql: "insert into t values (?, ?, ?, ?, ?, ?, ?)", params: [1, 1.5, "2020-01-02 03:04:05.5", 2020-01-02, {{ a: [1] }}, "'; --", true]
        on: mysql, sql: table t, expect: {{ rows: [{row}] }}
        on: mysql, sql: "select * from t where s = ?", params: ["'; --"], expect: {{ rows: [{row}] }}
        on: mysql, sql: "begin; update t set n = 1", expect: {{ count: 1 }}
        on: mysql, sql: insert into t (n) values (1), expect: {{ error: "23000" }}
        on: mysql, sql: "select convert_tz('2020-01-01', 'UTC', 'Asia/Tokyo') t", expect: {{ rows: [{{ t: "2020-01-01T09:00:00" }}] }}
        on: postgres, sql: "select to_regclass('t') t", expect: {{ rows: [{{ t: null }}] }}
        run: '{CLIENT} -h mysql -e "table t" && echo $DATABASE_URL', expect: {{ stdout: {{ $contains: "postgresql:" }} }}"#
    );
    run_steps(&project, &steps).succeeds();
    run_steps(&project, "on: mysql, sql: select 1; select x")
        .exits(1)
        .says("MySQL refused it with SQLSTATE 42S22");
    run_steps(&project, "on: mysql, sql: select sleep(60), timeout: 300ms")
        .exits(1)
        .says("did not finish in 300ms");
    run_steps(&project, "sql: select 1").exits(2).says("add `on: postgres` or `on: mysql`");
    run_steps(&project, "on: mysql, sql: select 1, role: x").exits(2).says("only Postgres takes `role`");
}

#[test]
fn the_apps_statements_are_counted_and_folded_and_too_many_are_never_miscounted() {
    let app = "import http.server, os, subprocess\n\
               class Handler(http.server.BaseHTTPRequestHandler):\n\
               \x20   def do_GET(self):\n\
               \x20       script = 'begin;' + ''.join(f'do {n};' for n in range(int(self.path[1:]))) + 'commit; table none'\n\
               \x20       subprocess.run(['mysql', '-uroot', '--silent', 'app'], input=script.encode(), stderr=-3)\n\
               \x20       self.send_response(200); self.end_headers()\n\
               http.server.HTTPServer(('', 8080), Handler).serve_forever()";
    let project = project("[mysql]\n[services.api]\nrun = 'python3 app.py'\nport = 8080", &[("app.py", app)]);
    // The client asks for the server's version and probes its quoting, which are two more queries.
    let steps = "request: GET /1, expect: { queries: 4 }
                 request: GET /12000
                 sql: select 1
                 request: GET /7, expect: { queries: 1 }";
    let outcome = run_steps(&project, steps).exits(1).says("at step 4").says("queries: expected 1, got 10");
    outcome.says("SQL (10 queries)").says("7 × do 0").says("Table 'app.none' doesn't exist (SQLSTATE 42S02)");
    let outcome = run_steps(&project, "request: GET /12000, expect: { queries: { $lte: 11000 } }");
    outcome.exits(1).says("cannot be counted: MySQL remembers only its last 10000 statements");
}

#[test]
fn a_setting_takes_effect_and_an_unknown_one_is_named() {
    let project = project("mysql.settings = { sql-mode = 'ANSI_QUOTES' }", &[]);
    run_steps(&project, "sql: select @@sql_mode m, expect: { rows: [{ m: ANSI_QUOTES }] }").succeeds();
    project.edit("sandtest.toml", "sql-mode", "no_such_thing");
    project.sandtest(&["test"]).exits(2).says("mysql.settings.no_such_thing: unknown variable");
}
