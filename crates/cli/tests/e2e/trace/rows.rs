//! What a trace holds, on a throwaway and on a named stack.

use serde_json::{Value, json};

use super::{append, puppet, results, step, tests};
use crate::support::{Run, Tester};

const SCHEMA: &str = r#"
create table "odd, name" (id int primary key, gone int, on_off boolean, doc jsonb, words text[], amount numeric);
alter table "odd, name" drop column gone;
create table parts (n int) partition by range (n);
create table low partition of parts for values from (0) to (9999);
create table once (n int unique deferrable initially deferred);
"#;

/// A request that fails its test, so that its trace is shown.
fn traced(orders: Value) -> Value {
    step(orders, json!({ "status": 418 }))
}

fn simple(statements: &[&str]) -> Value {
    statements.iter().map(|sql| json!(["simple", sql])).collect()
}

/// `TABLE CHANGE COUNT` for each group of rows.
fn outline(trace: &Value) -> Vec<String> {
    let group = |it: &Value| {
        format!("{} {} {}", it["table"].as_str().unwrap(), it["change"].as_str().unwrap(), it["count"])
    };
    trace["rows"].as_array().unwrap().iter().map(group).collect()
}

#[test]
fn a_trace_has_the_rows_that_the_app_committed_in_that_step_and_no_others() {
    let project = puppet(Tester::Caller);
    project.write("migrations/9_more.sql", SCHEMA);
    let mail = |address: &str| format!("insert into signups (email) values ('{address}')");
    let odd = r#"insert into "odd, name" values (1, true, '{"a": [1]}', '{"x y"}', 1.50)"#;
    let undone = [&mail("rolled back"), "rollback", "begin", "savepoint s", &mail("undone"), "rollback to s"];
    let arguments = tests(
        &project,
        [
            json!([traced(simple(&[
                odd,
                r#"update "odd, name" set on_off = false"#,
                "delete from users where id = 1"
            ]))]),
            json!([
                step(simple(&[&mail("earlier")]), json!({})),
                step(simple(&[&["begin"], &undone[..], &[&mail("kept"), "commit"]].concat()), json!({})),
                { "sql": mail("ours"), "expect": { "count": 0 } },
            ]),
            json!([traced(json!([["prepared", "insert into once values ($1), ($1)", 1]]))]),
            json!([traced(json!([
                ["simple", "insert into parts select generate_series(1, 5000)"],
                ["copy", "signups", "a", "b"]
            ]))]),
            json!([{ "request": "POST /do", "json": simple(&["update notes set body = repeat('x', 99999)", "select pg_sleep(2)"]), "timeout": "1s" }]),
            json!([traced(simple(&["create table later as select 1"]))]),
        ],
    );
    let outcome = project.sandtest(&[&arguments[..], &["--verify-reset"]].concat()).exits(1);
    let traces = results(&outcome).into_iter().map(|mut result| result["trace"].take());
    let [kinds, kept, deferred, bulk, hanging, later] = traces.collect::<Vec<_>>().try_into().unwrap();

    let name = r#""odd, name""#;
    let expected = [
        format!("{name} inserted 1"),
        format!("{name} updated 1"),
        "users deleted 1".into(),
        "notes deleted 1".into(),
    ];
    assert_eq!(outline(&kinds), expected);
    let row = |trace: &Value, group: usize| trace["rows"][group]["rows"][0].clone();
    assert_eq!(
        row(&kinds, 0)["values"].to_string(),
        r#"{"id":1,"on_off":true,"doc":{"a":[1]},"words":"{\"x y\"}","amount":1.50}"#
    );
    assert_eq!(
        row(&kinds, 1),
        json!({ "values": { "id": 1, "on_off": false }, "before": { "on_off": true }, "is_cut": false })
    );
    assert_eq!((&row(&kinds, 3)["values"]["title"], &kinds["notes"]), (&json!("Engine"), &json!([])));

    assert_eq!(
        (outline(&kept), &row(&kept, 0)["values"]["email"]),
        (vec!["signups inserted 1".into()], &json!("kept"))
    );
    assert_eq!((&kept["queries"], &kept["sql"][1]["times"]), (&json!(3), &json!(3)));
    assert!(!["earlier", "ours"].iter().any(|word| kept["sql"].to_string().contains(word)), "{kept:#}");

    assert_eq!((&deferred["sql"][0]["error"]["code"], &deferred["rows"]), (&json!("23505"), &json!([])));
    assert_eq!(outline(&bulk), ["low inserted 1000", "signups inserted 2"]);
    assert_eq!([&bulk["rows"][0]["count_is_partial"], &bulk["rows"][1]["count_is_partial"]], [true, false]);
    assert_eq!(
        [&hanging["sql"][0]["running"], &hanging["sql"][1]["running"], &row(&hanging, 0)["is_cut"]],
        [false, true, true]
    );
    assert!(hanging.to_string().len() < 3000, "{hanging:#}");
    assert_eq!(later["notes"], json!(["rows are not traced in tables newer than the baseline: later"]));
}

#[test]
fn a_named_stack_traces_after_a_restart_a_reset_and_a_stop_and_shows_no_secret_or_colour() {
    let project = puppet(Tester::Caller);
    project.edit("sandtest.toml", "env = {", "env = { PAYMENTS = '${host:LIVE_KEY}',");
    append(&project, "sandtest.toml", "env_file = 'local.env'\n");
    project.write("local.env", "MAIL_TOKEN=tok-from-a-file\n");
    let sandtest = |arguments: &[&str]| project.command(arguments).env("LIVE_KEY", "sk-from-the-host").run();
    let insert = "insert into signups (email) values ($1)";
    let orders =
        json!([["variable", insert, "PAYMENTS"], ["variable", "select $1::text::int", "MAIL_TOKEN"]]);
    let shows_its_trace = || {
        let outcome = sandtest(&["request", "POST", "/do", "--json", &orders.to_string()]).succeeds();
        let outcome = outcome.says("SQL (2 queries):").says(&format!("{insert}  -- $1 = '[LIVE_KEY]'"));
        let outcome = outcome.says(r#"email = "[LIVE_KEY]""#).says("| [MAIL_TOKEN]").says("SQLSTATE 22P02");
        assert_eq!(outcome.stderr.matches("inserted into").count(), 1, "{}", outcome.stderr);
        outcome.never_says("-from-").never_says("[31m").never_says("Note:");
    };
    sandtest(&["up"]).succeeds();
    shows_its_trace();
    project.write("local.env", "MAIL_TOKEN=new-from-a-file\n");
    sandtest(&["restart"]).succeeds();
    shows_its_trace();

    let arguments = tests(&project, [json!([step(orders.clone(), json!({ "queries": 1 }))])]);
    let outcome = sandtest(&[&arguments[..3], &["--name"]].concat()).exits(1).says("expected 1, got 2");
    assert_eq!(outline(&results(&outcome)[0]["trace"]), ["signups inserted 1"]);
    outcome.never_says("-from-").never_says("[31m");
    sandtest(&["logs", "postgres"])
        .succeeds()
        .says("ERROR:  invalid input")
        .never_says("duration:")
        .never_says("LOCATION");

    sandtest(&["stop"]).succeeds();
    sandtest(&["up"]).succeeds();
    shows_its_trace();
    sandtest(&["psql", "-c", "create table t ()"]).succeeds();
    sandtest(&["reset"]).succeeds().says("in full");
    shows_its_trace();
}

const TRIGGERS: &str = "
create table audit (what text);
create function write_audit(what text) returns void language plpgsql as $$ begin insert into audit values (what); end $$;
create function log_change() returns trigger language plpgsql as $$ begin perform write_audit(tg_op); return null; end $$;
create trigger audit_notes after insert on notes for each row execute function log_change();
create trigger audit_signups after insert on signups for each row execute function log_change();
";

#[test]
fn a_trace_names_the_trigger_or_cascade_and_a_failure_shows_what_earlier_steps_did() {
    let project = puppet(Tester::Caller);
    project.write("migrations/9_more.sql", TRIGGERS);
    let note = "insert into notes (user_id, title, body) values (2, 'Loom', '')";
    let deletions = "delete from users where id = 1; delete from notes where title = 'Loom'";
    let steps = json!([
        step(simple(&[note]), json!({})),
        step(simple(&["select 1 / 0"]), json!({})),
        step(simple(&["select 1"]), json!({})),
        traced(simple(&[deletions, "insert into audit values ('own')"])),
    ]);
    let [result] = results(&project.sandtest(&tests(&project, [steps])).exits(1)).try_into().unwrap();
    let causes = |rows: &Value| {
        Value::from_iter(rows.as_array().unwrap().iter().map(|it| json!([it["table"], it["cause"]])))
    };
    assert_eq!(
        causes(&result["trace"]["rows"]),
        json!([["users", null], ["notes", "a cascade from users"], ["notes", null], ["audit", null]])
    );
    let [first, second] = result["earlier"].as_array().unwrap().clone().try_into().unwrap();
    assert_eq!(causes(&first["rows"]), json!([["audit", "trigger audit_notes on notes"], ["notes", null]]));
    assert_eq!((&first["errors"], &second["rows"]), (&json!([]), &json!([])));
    assert!(second["errors"].to_string().contains("division by zero"), "{second}");

    project.edit("sandtest.toml", "[postgres]", "[tests]\nopenapi = '/openapi.json'\n[postgres]");
    let described =
        project.sandtest(&["describe"]).succeeds().says("  POST /notes").says("{title: string, body");
    described.says("notes: id int8 pk, user_id int8 → users on delete cascade, title text, body text, summary text?, created_at timestamptz\n    trigger audit_notes: AFTER INSERT log_change()\n");
}
