//! `sandtest check` and `sandtest schema`, and how `test` treats the same mistakes.

use serde_json::{Value, json};

use crate::support::{Project, Run, Tester};

const CONFIG: &str = r#"
[[setup]]
run = "echo started-setup; exit 1"

[postgres]
migrations = "migrations"

[services.api]
run = "serve"
port = 8080
env_file = "api.env"

[network]
stubs = "stubs.yaml"
"#;

const TESTS: &str = "
include: common.yaml
tests:
  - name: Grüße
    steps:
      - request: get /items/${id}
      - calls: model
";

const TEST_FILE: &str = "tests/api.sandtest.yml";
const FILES: &[(&str, &str)] = &[
    ("sandtest.toml", CONFIG),
    ("api.env", "export NAME=\"Grüße\"\n"),
    ("stubs.yaml", "- name: model\n  llm: { text: hello }\n"),
    ("tests/common.yaml", "vars:\n  id: 7\n"),
    (TEST_FILE, TESTS),
];

fn project() -> Project {
    let project = Project::new(FILES);
    project.write("migrations/1_items.sql", "create table items (id int);");
    project
}

#[test]
fn a_valid_project_is_counted_and_not_started() {
    let project = project();
    project.sandtest(&["check"]).prints("ok: 1 service, 1 test\n").never_says("started-setup");
    project.sandtest(&["-C", "tests", "check"]).prints("ok: 1 service, 1 test\n");
    let report: Value = project.sandtest(&["check", "--json"]).succeeds().stdout.parse().unwrap();
    assert_eq!(report, json!({ "valid": true, "services": 1, "tests": 1, "errors": [] }));
}

#[test]
fn how_a_file_was_saved_changes_nothing() {
    let encodings: [fn(&str) -> Vec<u8>; 2] =
        [|text| text.into(), |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect()];
    for encode in encodings {
        let project = project();
        let save = |name, text: &str| {
            project.write(name, encode(&format!("\u{feff}{}", text.replace('\n', "\r\n"))))
        };
        FILES.iter().for_each(|&(name, text)| save(name, text));
        project.sandtest(&["check"]).prints("ok: 1 service, 1 test\n");
        save(TEST_FILE, &TESTS.replace("${id}", "ü/${ids}"));
        project.sandtest(&["check"]).exits(2).says("tests/api.sandtest.yml:6:31");
    }
}

#[test]
fn a_mistake_in_any_file_stops_check_and_test_at_its_place() {
    let toml = "sandtest.toml";
    for (file, from, to, place, hint) in [
        (toml, "port =", "prot =", "10:1", "did you mean `port`?"),
        (toml, "8080", "true", "10:8", "is not a port"),
        (toml, "[network]", "env.A = '${PGHOTS}'\n[network]", "13:10", "`PGHOST`?"),
        (toml, "[network]", "env.A = '${host:NEVER_SET}'\n[network]", "13:10", "not set on the host"),
        (toml, "\"stubs.yaml", "\"stub.yaml", "14:9", "stub.yaml does not exist"),
        (toml, "\"api.env", "\"app.env", "11:12", "app.env does not exist"),
        (toml, "\"migrations", "\"schema", "6:14", "schema"),
        ("api.env", "ße\"", "ße", "1:13", "never closed"),
        ("stubs.yaml", "text:", "txet:", "2:10", "did you mean `text`?"),
        ("tests/common.yaml", "7", "007", "2:7", "quote it"),
        (TEST_FILE, "${id}", "${ID}", "6:29", "did you mean `id`?"),
        (TEST_FILE, "model", "modle", "7:16", "did you mean `model`?"),
    ] {
        let project = project();
        project.write(file, project.read(file).replace(from, to));
        for command in ["check", "test"] {
            let outcome = project.command(&[command]).env_remove("NEVER_SET").run().exits(2);
            outcome.says(&format!("--> {file}:{place}\n")).says(hint).never_says("started-setup");
        }
    }
}

#[test]
fn the_mistakes_of_all_files_come_at_once() {
    let project = project();
    project.write("api.env", "NAME");
    project.write("tests/b.sandtest.yaml", "test: []");
    project.write(TEST_FILE, TESTS.replace("get ", ""));
    let outcome = project.sandtest(&["check"]).exits(2);
    assert_eq!(outcome.stdout, "");
    insta::assert_snapshot!(outcome.stderr);

    let report: Value = project.sandtest(&["check", "--json"]).exits(2).stdout.parse().unwrap();
    assert_eq!((&report["valid"], report["errors"].as_array().unwrap().len()), (&json!(false), 3));
    let last = json!({
        "message": "unknown key `test`", "help": ["did you mean `tests`?"],
        "file": "tests/b.sandtest.yaml", "line": 1, "column": 1,
    });
    assert_eq!(report["errors"][2], last);
}

#[test]
fn tests_are_optional_but_the_configuration_is_not() {
    let project = Project::new(&[]);
    project.sandtest(&["check"]).exits(2).says("there is no sandtest.toml");
    project.write("sandtest.toml", "");
    project.sandtest(&["check"]).prints("ok: 0 services, 0 tests\n").says("there are no tests in");
}

#[test]
fn the_examples_are_valid() {
    for name in ["notes", "kinto"] {
        Project::example(Tester::Caller, name).sandtest(&["check"]).succeeds().never_says("warning");
    }
}

#[test]
fn schemas_are_printed() {
    let project = Project::new(&[]);
    for (file, key) in [("config", "services"), ("tests", "stubs")] {
        let schema: Value = project.sandtest(&["schema", file]).succeeds().stdout.parse().unwrap();
        assert!(schema["properties"][key]["description"].is_string());
    }
    project.sandtest(&["schema", "stubs"]).exits(2).says("config, tests");
}

#[test]
fn every_name_that_check_accepts_has_a_value_when_the_test_runs() {
    let config = "
[env]
GREETING = '${host:NEVER_SET:-hello} from ${STUB_URL}'
[network]
stubs = 'stubs.yaml'
[secrets.KEY]
hosts = ['api.example.com']
";
    let tests = r#"
tests:
  - name: variables
    steps:
      - run: cat
        stdin: ${GREETING} ${SMTP_PORT} ${KEY}
        expect:
          stdout: { $regex: '^hello from http://\S+ \d+ \S+$' }
"#;
    let stubs = "- { name: greet, respond: { body: '${GREETING} ${KEY}' } }";
    let project = Project::new(&[("sandtest.toml", config), ("stubs.yaml", stubs), (TEST_FILE, tests)]);
    project.sandtest(&["check"]).succeeds();
    project.command(&["test"]).env_remove("NEVER_SET").run().succeeds().says("1 passed");
}
