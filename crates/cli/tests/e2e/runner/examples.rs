//! The projects in `examples/`, which are real apps.

use std::path::Path;

use serde_json::json;

use super::verdicts;
use crate::support::{Project, Run, Tester, skip};

/// Each user's two runs are at once, so both have ports 8080 and 5432.
#[test]
fn notes_passes_for_root_and_an_ordinary_user_with_and_without_the_hosts_postgres() {
    if !Path::new("/usr/lib/postgresql").exists() {
        skip("the runs on the host's Postgres, which is not installed");
    }
    for tester in Tester::both() {
        let project = Project::example(tester, "notes");
        let runs = [("host", "/usr/lib/postgresql"), ("download", project.home().to_str().unwrap())];
        let runs =
            runs.into_iter().filter(|(source, folder)| *source == "download" || Path::new(folder).exists());
        let start = |(source, folder): (&str, &str)| {
            let step = json!({
                "sql": "select setting from pg_config where name = 'BINDIR'",
                "expect": { "rows": [{ "setting": { "$contains": folder } }] },
            });
            project.write(
                source,
                json!({ "tests": [{ "name": "it is that server", "steps": [step] }] }).to_string(),
            );
            // Once is enough for the default, which starts the app for every test.
            let is_default = tester == Tester::Ordinary && source == "download";
            let mut command = project.command(&["test", "tests", source]);
            command.args((!is_default).then_some("--reset=database"));
            command
                .env_remove("SANDTEST_POSTGRES")
                .envs((source == "download").then_some(("SANDTEST_POSTGRES", source)));
            command.start()
        };
        for run in runs.map(start).collect::<Vec<_>>() {
            run.finish()
                .succeeds()
                .says("\n11 passed, 0 failed\n")
                .never_says("warning")
                .never_says("got no response");
        }
        assert!(!project.path().join(".venv").exists() && !project.path().join("app/__pycache__").exists());
    }
}

#[test]
fn breaking_notes_fails_the_right_tests_and_shows_why() {
    let project = Project::example(Tester::Caller, "notes");
    project.edit("app/notes.py", "where id = $1 and user_id = $2", "where id = $1 and $2::bigint > 0");
    project.edit("app/notes.py", "delete from notes where id", "delete from notes where note_id");
    project.edit(
        "app/signup.py",
        "(delete from signups where token = $1 returning email)",
        "(select email from signups where token = $1)",
    );

    let outcome = project
        .sandtest(&["test", "--reset=database", "tests/notes.sandtest.yaml", "tests/signup.sandtest.yaml"])
        .exits(1);
    let failed: Vec<_> =
        verdicts(&outcome).into_iter().filter(|verdict| verdict.starts_with("FAIL")).collect();
    assert_eq!(
        failed,
        [
            "FAIL a deleted note is gone",
            "FAIL one user cannot read the notes of another",
            "FAIL the mailed link gives a key and works once",
        ]
    );
    let reports: Vec<_> = outcome.stdout.split("\nFAIL ").skip(1).collect();
    for cause in [r#"postgres | ERROR:  column "note_id" does not exist"#, "in delete_note"] {
        assert!(reports[0].contains(cause) && reports[0].lines().count() < 40, "{}", reports[0]);
    }
    assert!(reports[1].contains("expected 404, got 200") && reports[1].contains("Engine"), "{}", reports[1]);
    assert!(reports[2].contains("at step 5: GET ${link}"), "{}", reports[2]);
}

#[test]
fn kinto_passes() {
    Project::example(Tester::Caller, "kinto").sandtest(&["test"]).succeeds().says("\n5 passed, 0 failed\n");
}
