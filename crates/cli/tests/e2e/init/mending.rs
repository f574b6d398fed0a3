//! `init` on apps whose first start fails, or whose success means nothing.

use crate::support::{Project, Tester};

const SHOP: &str = include_str!("shop.js");

fn node_app(tester: Tester, start: &str, code: &str) -> Project {
    let manifest =
        format!(r#"{{"scripts": {{"start": "{start}"}}, "dependencies": {{"express": "5", "pg": "8"}}}}"#);
    Project::of(tester, &[("package.json", &manifest), ("server.js", code)])
}

#[test]
fn each_failure_is_mended_on_one_install_and_the_first_tests_log_in() {
    for tester in Tester::both() {
        let project = node_app(tester, "node server.js", SHOP);
        project.write("settings.sample.json", r#"{"port": 4567}"#);
        project.write(
            "migrations/1_a.sql",
            "create table users (email text); create table items (id serial, name text);",
        );
        let told = project.sandtest(&["init"]).succeeds().never_says("warning").never_says("runs again");
        let fixes = told.stdout.lines().filter_map(|line| line.strip_prefix("trying ")?.split("  (").next());
        let fixes = Vec::from_iter(fixes.map(|fix| Vec::from_iter(fix.split_whitespace()).join(" ")));
        assert_eq!(
            fixes,
            [
                "file settings.json",
                "file .env",
                "variables SHOP_KEY",
                "variables SHOP_KEY",
                "resource Valkey",
                "port 4567"
            ]
        );
        told.says("and it reached the stack's database");
        assert!(
            [".env", "settings.json", "node_modules"].iter().all(|name| !project.path().join(name).exists())
        );

        let tested =
            project.sandtest(&["test"]).succeeds().says("\n3 passed, 0 failed\n").never_says("Set-up");
        tested
            .says("GET /api/v1/stock responds from the database")
            .says("logs in, and creates and reads back one thing");
        project.edit("server.js", "pool.query(\"select count(*) from items\")", "({ rows: [] })");
        project.sandtest(&["test"]).exits(1).says("FAIL GET /api/v1/stock");
    }
}

#[test]
fn an_app_that_serves_only_404_or_falls_back_to_sqlite_is_not_green() {
    let listens = "require('express')().listen(process.env.PORT)";
    let project = node_app(Tester::Caller, "node server.js", listens);
    project.sandtest(&["init"]).exits(3).says("no request got a 2xx response").says("GET / → 404");
    project.sandtest(&["test"]).exits(1);

    let responds = listens.replace(".listen", ".get('/', (_, r) => r.send('sqlite')).listen");
    let project = node_app(Tester::Caller, "node server.js", &responds);
    project.write("migrations/1_a.sql", "create table a ();");
    project
        .sandtest(&["init"])
        .exits(3)
        .says("has not reached the stack's database")
        .says("fallen back to SQLite");
    project.edit("tests/smoke.sandtest.yaml", "within: 10s", "within: 100ms");
    project.sandtest(&["test"]).exits(1).says("FAIL the app connects to the stack's database");
}

#[test]
fn mysql_and_mongodb_count_as_reached_only_while_the_app_connects() {
    let cases = [
        ("mysql2", "require('mysql2').createConnection(process.env.DATABASE_URL).connect();"),
        ("mongodb", "new (require('mongodb').MongoClient)(process.env.DB_URI).connect();"),
    ];
    for (driver, connects) in cases {
        let code = format!(
            "{connects} require('express')().get('/', (_, r) => r.send('')).listen(process.env.PORT)"
        );
        let project = node_app(Tester::Caller, "node server.js", &code);
        project.edit("package.json", r#""pg": "8""#, &format!(r#""{driver}": "*""#));
        project.sandtest(&["init"]).succeeds().says("and it reached the stack's database");
        project.sandtest(&["test", "connects"]).succeeds();
        project.edit("server.js", connects, "");
        project.edit("tests/smoke.sandtest.yaml", "within: 10s", "within: 100ms");
        project.sandtest(&["test", "connects"]).exits(1);
    }
}

#[test]
fn queries_that_run_only_once_are_not_expected_of_a_request() {
    let code = r#"
        const pool = new (require("pg").Pool)({ connectionString: process.env.DATABASE_URL });
        let hasQueried = false;
        const app = require("express")().get("/", async (request, response) => {
            if (!hasQueried) await pool.query("select 1");
            hasQueried = true;
            response.send("up");
        });
        app.listen(3000);
    "#;
    let project = node_app(Tester::Caller, "node server.js", code);
    project.sandtest(&["init"]).succeeds();
    project.sandtest(&["test"]).succeeds().says("GET / responds").never_says("from the database");
}

#[test]
fn an_app_that_makes_its_own_tables_is_ready_once_it_can_read_them() {
    let code = r#"
        const pool = new (require("pg").Pool)({ connectionString: process.env.DATABASE_URL });
        const app = require("express")();
        app.get("/", (request, response) => response.send("up"));
        app.get("/items", async (request, response) => response.json((await pool.query("table items")).rows));
        pool.query("create table items ()").then(() => app.listen(3000));
    "#;
    let project = node_app(Tester::Caller, "node server.js", code);
    project.sandtest(&["init"]).succeeds();
    assert!(project.read("sandtest.toml").contains(r#"ready = "/items""#));
    project.sandtest(&["test"]).succeeds().says("GET /items responds from the database");
}
