//! `expect.queries` gives the right number, or says why it has none.

use serde_json::{Value, json};

use super::{append, puppet, results, step, tests};
use crate::support::{Project, Run, Tester};

const INSERT: &str = "insert into signups (email) values ($1)";

/// What the app does, and how many queries that is.
fn cases() -> Vec<(Value, u64)> {
    let script = "select ';'; /* ; */ select $$;$$; do $x$ begin perform 1; perform 2; end $x$;;";
    let control = "begin; set local work_mem = '2MB'; savepoint s; select 1; release s; commit; -- ping";
    vec![
        (json!([]), 0),
        (json!([["prepared", "select $1::int", 1], ["prepared", "select $1::int", 2]]), 2),
        (json!([["simple", script]]), 3),
        (json!([["simple", control]]), 1),
        (json!([["pipeline", INSERT, "a", "b", "c", "d"]]), 4),
        // The server skips what follows an error in a pipeline.
        (json!([["pipeline", INSERT, "a", null, "c", "d"]]), 2),
        (json!([["cursor", "select generate_series(1, 9)"]]), 1),
        (json!([["simple", "prepare p as select 1; execute p; deallocate p"]]), 2),
        (json!([["simple", "oops"], ["prepared", "select nothing"], ["prepared", "select 1 / $1", 0]]), 3),
        (json!([["simple", "do $$ begin raise log E'statement: a\\nLOG:  statement: b'; end $$"]]), 1),
        (json!([["together", "select pg_sleep(0.01)", 8]]), 8),
        // More than a line of the log holds, and then more than all that is kept.
        (json!([["simple", format!("select '{}'; select 2", "x".repeat(200_000))]]), 2),
        (json!([["repeat", "select 1", 300, 10_000]]), 300),
    ]
}

#[test]
fn every_way_of_sending_sql_is_counted_exactly_on_the_oldest_and_newest_postgres() {
    for (tester, source) in Tester::both().into_iter().zip(["", "download"]) {
        let project = puppet(tester);
        let count = |(orders, queries): (Value, u64)| step(orders, json!({ "queries": queries }));
        // A count must take in neither the request before it nor a step of ours.
        let ours = json!({ "sql": "select 1" });
        let quick = (0..100).map(|n| count((json!([["repeat", "select 1", n % 3, 0]]), n % 3)));
        let all = cases().into_iter().map(|case| json!([count(case.clone()), ours, count(case)]));
        let wrong = json!([count((json!([["simple", "select 1; select 2"]]), 1))]);
        let arguments = tests(&project, [wrong, quick.collect()].into_iter().chain(all));

        let outcome = project.command(&arguments).env("SANDTEST_POSTGRES", source).run().exits(1);
        let results = results(&outcome);
        assert_eq!(results[0]["problems"][0]["message"], "queries: expected 1, got 2");
        assert_eq!(results.len(), cases().len() + 2);
        results[1..].iter().for_each(|result| assert_eq!(result["outcome"], "passed", "{result:#}"));
    }
}

#[test]
fn a_count_that_is_not_known_satisfies_nothing() {
    let project = puppet(Tester::Caller);
    let any = || json!({ "queries": { "$gte": 0 } });
    let script = || json!([["simple", "select 1; select 1 / 0; select 3"]]);
    let of_role = json!({ "sql": "alter role postgres set log_min_messages = fatal" });
    let arguments = tests(
        &project,
        [
            json!([step(script(), json!({ "queries": { "$lte": 3 } }))]),
            json!([step(script(), json!({ "queries": 3 }))]),
            json!([step(json!([["simple", "set log_statement = none"], ["simple", "select 1"]]), any())]),
            json!([step(json!([]), any())]),
            json!([of_role, step(json!([]), any())]),
            json!([step(json!([["simple", "set log_min_messages = panic"]]), any())]),
        ],
    );
    let results = results(&project.sandtest(&arguments).exits(1));
    let reasons = [None, Some("from 1 to 3 ran"), Some("`log_statement`"), None];
    for (result, reason) in results.iter().zip(reasons.into_iter().chain([Some("`log_min_messages`"); 2])) {
        let message = result["problems"][0]["message"].as_str();
        assert!(message.zip(reason).map_or(message == reason, |(it, why)| it.contains(why)), "{result:#}");
    }
    assert_eq!(results.len(), 6);
}

#[test]
fn a_log_that_the_user_configured_is_left_as_it_is() {
    let project = puppet(Tester::Caller);
    project.edit("sandtest.toml", "[postgres]\n", "[postgres]\nsettings = { log_statement = 'all' }\n");
    let arguments =
        tests(&project, [json!([step(json!([["prepared", INSERT, "a"]]), json!({ "queries": 0 }))])]);
    let outcome = project.sandtest(&arguments).exits(1).says("LOG:  execute");
    let failure = &results(&outcome)[0];
    assert!(
        failure["problems"][0]["message"].as_str().unwrap().contains("sets `log_statement`"),
        "{failure:#}"
    );
    assert_eq!(
        (&failure["trace"]["queries"], &failure["trace"]["rows"][0]["count"]),
        (&json!(null), &json!(1))
    );
}

#[test]
fn without_tracing_queries_is_refused_and_the_database_has_nothing_for_it() {
    let project = Project::new(&[("sandtest.toml", ""), ("schema.sql", "create table t ()")]);
    let counting = [json!([{ "request": "GET http://localhost/", "expect": { "queries": 0 } }])];
    project
        .sandtest(&tests(&project, counting.clone()))
        .exits(2)
        .says("add a `[postgres]` or `[mysql]` table");
    append(&project, "sandtest.toml", "[postgres]\nmigrations = 'schema.sql'\ntrace = false");
    project.sandtest(&tests(&project, counting)).exits(2).says("remove `trace = false`");

    let sql = "select from pg_trigger where tgname = 'sandtest_trace' \
               union all select from pg_settings where name = 'log_statement' and setting = 'all'";
    let finds = |count: u64| tests(&project, [json!([{ "sql": sql, "expect": { "count": count } }])]);
    project.sandtest(&finds(0)).succeeds();
    project.edit("sandtest.toml", "false", "true");
    project.sandtest(&finds(2)).succeeds();
}
