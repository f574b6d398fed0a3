//! Failures as real tools print them, and the change that each leads to.

use super::*;
use crate::mend::{Failure, Mender, Stage};

const EXPRESS: (&str, &str) = (
    "package.json",
    r#"{"scripts": {"start": "node a.js", "dev": "tsx a.js"}, "dependencies": {"express": "5"}}"#,
);

fn failure(stage: Stage, output: &str) -> Failure {
    Failure { stage, message: output.into(), output: output.into() }
}

/// The guess after these failures. Each must lead to a change.
#[track_caller]
fn mended(files: Files<'_>, failures: &[(Stage, &str)]) -> GuessResult {
    let mut found = guess(files);
    let mut mender = Mender::new(found.evidence.as_ref().unwrap());
    for (stage, output) in failures {
        mender.mend(&mut found.draft, failure(stage.clone(), output)).unwrap();
    }
    (found.text, found.config) = read_back(&found.draft);
    found
}

#[test]
fn a_variable_gets_a_value_of_the_shape_that_the_complaint_asks_for() {
    let hex = "0123456789abcdef".repeat(4);
    let cases = [
        ("KeyError: 'MY_VALUE'", "made-up-for-tests"),
        ("Error: Config validation error: \"MY_VALUE\" is required", "made-up-for-tests"),
        ("Error: MY_VALUE must be 64 hex characters", &hex),
        ("Invalid environment variables: { MY_VALUE: [ 'Invalid url' ] }", "http://stubs.sandtest.internal"),
        ("\"MY_VALUE\" must be one of [fast, slow]", "fast"),
        ("1 validation error for Settings\nmy_value\n  Input should be a valid integer", "60"),
    ];
    for (output, value) in cases {
        let found = mended(
            &[EXPRESS, ("a.js", "setting('MY_VALUE'); const OTHER_NAME = 1")],
            &[(Stage::App, &format!("{output}\nOTHER_NAME"))],
        );
        assert_eq!(found.env(), [format!("MY_VALUE={value}")], "{output}");
    }
}

#[test]
fn a_placeholder_shows_the_shape_of_its_value() {
    let example =
        "A_KEY=<64 hex digits>\nB_KEY=sk_test_xxx\nC_KEY=xxxxxxxxxxxxxxxx\nD_KEY=your-name@mail.example";
    let files = [EXPRESS, ("a.js", "A_KEY, B_KEY, C_KEY, D_KEY"), (".env.example", example)];
    let found = mended(&files, &[(Stage::App, "TypeError: Strategy requires a key")]);
    let hex = "0123456789abcdef";
    let expected = [&hex.repeat(4), "sk_test_made-up-for-tests", hex, "tester@example.com"];
    assert_eq!(Vec::from_iter(found.env().iter().map(|it| &it["A_KEY=".len()..])), expected);
}

#[test]
fn a_build_gets_a_stand_in_for_a_resources_variable() {
    let files = [
        EXPRESS,
        ("a.js", "process.env.DATABASE_URL"),
        ("compose.yml", "services: { mysql: { image: mysql } }"),
    ];
    let found = mended(
        &files,
        &[(Stage::Setup(0), "PrismaConfigEnvError: Cannot resolve environment variable: DATABASE_URL.")],
    );
    found.has("env = { DATABASE_URL = \"mysql://build:build@localhost/build\" }");
}

#[test]
fn a_missing_file_is_made_empty_or_from_its_sample() {
    mended(&[EXPRESS], &[(Stage::App, "node: .env: not found")]).has("\".env\" = \"\"");
    let python =
        [FASTAPI, ("requirements.txt", "fastapi"), ("conf/local.py.example", ""), ("config.sample.toml", "")];
    let found = mended(&python, &[(Stage::App, "ModuleNotFoundError: No module named 'conf.local'")]);
    found.has("\"conf/local.py\" = { from = \"conf/local.py.example\" }");
    assert_eq!(found.config.sandbox.files.len(), 1);
    let found = mended(
        &python,
        &[(Stage::Migration, "FileNotFoundError: No such file or directory: '/p/config.toml'")],
    );
    found.has("\"config.toml\" = { from = \"config.sample.toml\" }");
}

#[test]
fn a_refused_connection_brings_its_server_with_its_name_and_variables() {
    let files = [EXPRESS, ("a.js", "process.env.REDIS_HOST || 'cache'")];
    let found = mended(
        &files,
        &[
            (Stage::App, "Error: connect ECONNREFUSED 127.0.0.1:27017"),
            (Stage::Migration, "cache:6379 refused"),
        ],
    );
    assert_eq!(
        (found.resources(), found.env()),
        (vec!["mongodb", "valkey"], vec!["REDIS_HOST=localhost".into()])
    );
    found.has("hosts = [\"cache\"]");
}

#[test]
fn a_missing_header_module_or_lock_entry_changes_the_set_up() {
    let python =
        [FASTAPI, ("requirements.txt", "fastapi\nuvicorn"), ("requirements-dev.txt", "django-debug-toolbar")];
    let found = mended(
        &python,
        &[
            (Stage::Setup(0), "fatal error: lber.h: No such file or directory"),
            (Stage::App, "ModuleNotFoundError: No module named 'debug_toolbar'"),
        ],
    );
    assert_eq!(found.config.sandbox.packages[2], "openldap");
    assert_eq!(found.setup()[1], "uv pip install -r requirements-dev.txt");

    let stale = "npm error `npm ci` can only install packages when your package.json and package-lock.json are in sync";
    let found = mended(
        &[EXPRESS, ("package-lock.json", "")],
        &[(Stage::Setup(0), stale), (Stage::Setup(0), "npm error code ERESOLVE")],
    );
    assert_eq!(found.setup(), ["npm install --legacy-peer-deps"]);
    let addon = ["GET node-v22.1.0-headers.tar.gz failed", "gyp ERR! not ok"].map(|it| (Stage::Setup(0), it));
    let found = mended(&[EXPRESS, ("package-lock.json", "")], &addon);
    assert!(found.setup()[0].ends_with(r#"CPATH="$P/include"; npm ci --ignore-scripts"#));
}

#[test]
fn python_changes_only_if_the_project_does_not_pin_it() {
    let files = [FASTAPI, ("requirements.txt", "fastapi"), (".python-version", "3.12")];
    let (old, new) =
        ("× Failed to build `pyyaml==5.4.1`", "version (3.12.9) does not satisfy Python>=3.13 and");
    for (output, version) in [(old, "python=3.10"), (new, "python=3.13")] {
        assert_eq!(mended(&files[..2], &[(Stage::Setup(0), output)]).config.sandbox.packages[0], version);
    }
    assert_eq!(mended(&files, &[(Stage::Setup(0), old)]).config.sandbox.packages[0], "python=3.12");
}

#[test]
fn an_old_source_package_gets_old_build_tools_once() {
    let project = "[tool.poetry.dependencies]\nfastapi = '*'";
    let mut found = guess(&[FASTAPI, ("pyproject.toml", project), (".python-version", "3.12")]);
    let mut mender = Mender::new(found.evidence.as_ref().unwrap());
    let failed = failure(Stage::Setup(0), "ImportError: cannot import name 'convert_path' from 'setuptools'");
    let run = mender.mend(&mut found.draft, failed.clone()).unwrap().value;
    assert!(
        run.contains("setuptools<70")
            && run.ends_with("--no-deps -r .venv/locked.txt && uv pip install uvicorn"),
        "{run}"
    );
    mender.mend(&mut found.draft, failed).unwrap_err();
}

#[test]
fn no_package_is_installed_for_its_name_alone_and_failed_migrations_are_never_dropped() {
    let mut found = guess(&[FASTAPI, ("requirements.txt", "fastapi\nasyncpg"), ("migrations/1.sql", "")]);
    let mut mender = Mender::new(found.evidence.as_ref().unwrap());
    for stage in [Stage::App, Stage::Migration] {
        mender
            .mend(&mut found.draft, failure(stage, "ModuleNotFoundError: No module named 'requets'"))
            .unwrap_err();
    }
    assert_eq!(read_back(&found.draft).0, found.text);
}

#[test]
fn attempts_that_do_not_help_are_taken_back_and_the_first_failure_is_reported() {
    let mut found = guess(&[EXPRESS, ("a.js", "process.env.KEY"), (".env.example", "KEY=your-key")]);
    let mut mender = Mender::new(found.evidence.as_ref().unwrap());
    let mut mend = |output: &str| mender.mend(&mut found.draft, failure(Stage::App, output));
    assert_eq!(mend("Error: boom at 1").unwrap().value, "KEY");
    assert_eq!(mend("Error: boom at 2").unwrap().value, "npm run dev");
    assert_eq!(mend("Error: other").unwrap_err().message, "Error: boom at 1");
    assert_eq!(read_back(&found.draft).0, found.text);
}
