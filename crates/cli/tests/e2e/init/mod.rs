//! `sandtest init`, on the examples and on projects that are in its way.

mod mending;

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::{Project, Tester};

/// An app that needs no set-up.
const PLAIN: &[(&str, &str)] = &[
    ("Procfile", "web: python3 -m http.server $PORT\n"),
    ("db/migrations/1_notes.sql", "create table notes (id int);\n"),
];

fn bare_notes() -> Project {
    let project = Project::example(Tester::Caller, "notes");
    fs::remove_file(project.path().join("sandtest.toml")).unwrap();
    project
}

#[test]
fn notes_passes_its_own_tests_and_then_those_from_its_openapi_document() {
    let project = bare_notes();
    let told = project.sandtest(&["init"]).succeeds().never_says("warning");
    insta::assert_snapshot!(format!("{}\n{}", told.stdout, project.read("sandtest.toml")));
    project.sandtest(&["test", "--reset=database"]).succeeds().says("\n10 passed, 0 failed\n");

    fs::remove_dir_all(project.path().join("tests")).unwrap();
    project
        .sandtest(&["init", "--no-start"])
        .succeeds()
        .says("kept sandtest.toml")
        .says("without `--no-start`");
    project.sandtest(&["init"]).succeeds().says("wrote tests/openapi.sandtest.yaml").never_says("warning");
    insta::assert_snapshot!(project.read("tests/openapi.sandtest.yaml"));
    project.sandtest(&["test"]).succeeds().says("\n11 passed, 0 failed\n").never_says("warning");
}

#[test]
fn django_passes_and_a_broken_view_does_not() {
    let project = Project::example(Tester::Caller, "django");
    project.sandtest(&["init"]).succeeds().says("Django").never_says("warning");
    project.sandtest(&["test"]).succeeds().says("\n3 passed, 0 failed\n").never_says("warning");

    project.write(
        "books/views.py",
        project.read("books/views.py").replace("order_by(\"id\")", "order_by(\"x\")"),
    );
    project.sandtest(&["test"]).exits(1).says("FAIL GET /books").says("\n2 passed, 1 failed\n");
}

#[test]
fn express_with_knex_passes() {
    let project = Project::example(Tester::Caller, "express");
    project.sandtest(&["init"]).succeeds().says("TASKS_DATABASE_URL").never_says("warning");
    let tested = project.sandtest(&["test"]).succeeds().says("\n6 passed, 0 failed\n");
    tested.says("POST /tasks responds").never_says("warning").never_says("got no response");

    // Without the app, what needs input is a draft. That for a new task is right as it stands.
    let tests = "tests/openapi.sandtest.yaml";
    fs::remove_file(project.path().join(tests)).unwrap();
    project.sandtest(&["init", "--no-start"]).succeeds();
    project.sandtest(&["test", tests]).succeeds().says("\n1 passed, 0 failed, 2 skipped\n");
    project.write(tests, project.read(tests).replace("    skip:", "    # skip:"));
    project.sandtest(&["test", tests]).succeeds().says("\n3 passed, 0 failed\n");
}

#[test]
fn a_procfile_is_enough_for_root_and_an_ordinary_user() {
    for tester in Tester::both() {
        let project = Project::of(tester, PLAIN);
        let told: Value =
            serde_json::from_str(&project.sandtest(&["init", "--json"]).succeeds().stdout).unwrap();
        assert_eq!(told["written"], json!(["sandtest.toml", "tests/smoke.sandtest.yaml"]));
        assert_eq!(
            (&told["guesses"][1]["topic"], &told["guesses"][1]["value"]),
            (&json!("migrations"), &json!("db/migrations"))
        );
        project.sandtest(&["test"]).succeeds().says("\n2 passed, 0 failed\n");
    }
}

#[test]
fn nothing_is_overwritten_or_written_through_a_link() {
    let project = Project::new(PLAIN);
    project.sandtest(&["init"]).succeeds();
    let files = ["sandtest.toml", "tests/smoke.sandtest.yaml"];
    let edited = files.map(|file| project.read(file) + "# mine\n");
    files.iter().zip(&edited).for_each(|(file, text)| project.write(file, text));
    project.sandtest(&["init"]).exits(2).says("never overwrites");
    assert_eq!(files.map(|file| project.read(file)), edited);

    let linked = Project::new(PLAIN);
    symlink(linked.beside("elsewhere"), linked.path().join("sandtest.toml")).unwrap();
    linked.sandtest(&["init"]).exits(2);
    assert!(!linked.beside("elsewhere").exists());
}

#[test]
fn what_check_would_refuse_is_left_out_and_real_secrets_are_not_read() {
    let project = Project::new(&[
        ("Procfile", "web: ./serve\r\n"),
        ("serve.py", "os.getenv('TOKEN'), os.getenv('GREETING')"),
        (".gitignore", ".env*\n"),
        (".env", "TOKEN=real-secret\n"),
        (".env.example", "\u{feff}GREETING=hello\r\n"),
        ("migrations/1_a.sql", "-- +migrate Up\ncreate table a ();\n-- +migrate Down\ndrop table a;\n"),
        ("openapi.yaml", "swagger: '1.2'\n"),
    ]);
    project
        .sandtest(&["init", "--no-start"])
        .succeeds()
        .says("migrations was left out: migrations/1_a.sql:3")
        .says("openapi.yaml was left out: only OpenAPI 3");
    let written = project.read("sandtest.toml");
    assert!(written.contains("GREETING = \"hello\"\n") && !written.contains("TOKEN"), "{written}");
    project.sandtest(&["check"]).prints("ok: 1 service, 1 test\n");
}

#[test]
fn without_an_app_only_a_schema_will_do() {
    let project = Project::new(&[
        ("db/migrations/1_a.sql", "create table a ();"),
        ("package.json", "{}"),
        ("a.js", ""),
    ]);
    project.sandtest(&["init"]).exits(2).says("no app was found").says("package.json, Cargo.toml");
    assert!(!project.path().join("sandtest.toml").exists());

    fs::remove_file(project.path().join("a.js")).unwrap();
    project.sandtest(&["init"]).succeeds();
    project.sandtest(&["test"]).succeeds().says("\n1 passed, 0 failed\n");

    let broken = Project::new(&[("db/migrations/1_a.sql", "create tabel a ();")]);
    broken.sandtest(&["init"]).exits(3).says("1_a.sql:1");
}

#[test]
fn an_app_that_does_not_start_is_shown_and_its_files_stay() {
    let project = Project::new(&[
        ("sandtest.toml", "[services.web]\nrun = 'echo no such module; exit 1'\nport = 8000\n"),
        ("requirements.txt", "fastapi"),
        ("main.py", "app = FastAPI()"),
    ]);
    project.sandtest(&["init"]).exits(3).says("no such module").says("wrote tests/smoke");
    project.sandtest(&["check"]).prints("ok: 1 service, 1 test\n");
    project.sandtest(&["init"]).exits(3).says("no such module");
}

#[test]
fn only_get_is_tried_on_an_app_that_can_write_to_the_host() {
    let document = json!({ "openapi": "3.1.0", "paths": { "/data/": { "get": {}, "delete": {} } } });
    let service = "services.web = { run = 'exec python3 -E -m http.server 8000', port = 8000 }";
    for (mode, outcome) in [("ro", "this made-up request got 501"), ("rw", "was not tried")] {
        let project = Project::new(&[
            ("sandtest.toml", &format!("sandbox.mounts = ['data:/data:{mode}']\n{service}")),
            ("requirements.txt", "fastapi"),
            ("main.py", "app = FastAPI()"),
            ("openapi.json", &document.to_string()),
            ("data/file", ""),
        ]);
        project.sandtest(&["init"]).succeeds();
        let tests = project.read("tests/openapi.sandtest.yaml");
        assert!(tests.contains("expect: { status: 200 }") && tests.contains(outcome), "{tests}");
    }
}
