//! A marked credential is planted by every route, and no output of any kind has the mark.

use std::process::Command;

use serde_json::json;

use crate::mcp::client::Client;
use crate::support::{Project, Run, Tester, repository};

const FROM_HOST: [(&str, &str); 7] = [
    ("SHARED", r#"a's "made-up/LEAKED"+&é-shared"#),
    ("OF_SETUP", "made-up-LEAKED-of-setup"),
    ("OF_SERVICE", "made-up-LEAKED-of-service"),
    ("OF_SUITE", "made-up-LEAKED-of-suite"),
    ("REAL_SECRET", "made-up-LEAKED-real-secret"),
    ("PIP_EXTRA_INDEX_URL", "https://ada:made-up-LEAKED-of-mirror@mirror.invalid/simple"),
    ("LEVEL", "debug"),
];
const ENV_FILE: &str = "MAIL_PASSWORD=made-up-LEAKED-of-file\n\
                        REDIS_URL=redis://ada:made-up-LEAKED-in-url@cache.example.com/0\n";
/// The mark, and what stands for it alone at each alignment in base64.
const MARKS: [&str; 4] = ["LEAKED", "TEVBS0VE", "xFQUtFR", "MRUFLRU"];

fn project() -> Project {
    let project = Project::copy(Tester::Caller, &repository().join("crates/cli/tests/fixtures/leaks"));
    project.write("service.vars", ENV_FILE);
    project
}

fn sandtest(project: &Project, arguments: &[&str]) -> Command {
    let mut command = project.command(arguments);
    command.envs(FROM_HOST);
    command
}

/// Checks that `output` has no mark, and that it has each of `labels`, so that there was something to redact.
#[track_caller]
fn assert_redacted(output: &str, labels: &[&str]) {
    for mark in MARKS {
        assert_eq!(output.lines().find(|line| line.contains(mark)), None);
    }
    for label in labels {
        assert!(output.contains(label), "expected `{label}` in:\n{output}");
    }
}

#[track_caller]
fn printed(command: &mut Command, code: i32) -> String {
    let outcome = command.run().exits(code);
    outcome.stdout + &outcome.stderr
}

#[test]
fn no_report_of_any_step_or_suite_has_a_credential() {
    let project = project();
    let labels = [
        "[SHARED]",
        "[OF_SERVICE]",
        "[OF_SUITE]",
        "[REAL_SECRET]",
        "[MAIL_PASSWORD]",
        "[REDIS_URL password]",
    ];
    let mut reports = sandtest(&project, &["test", "--junit", "junit.xml", "--html", "page.html"]);
    let terminal = printed(reports.env("GITHUB_ACTIONS", "true"), 1);
    assert_redacted(
        &terminal,
        &["pass  every step passes", "2 passed, 11 failed", "::error ", "level debug"],
    );
    for report in [terminal, project.read("junit.xml"), project.read("page.html")] {
        assert_redacted(&report, &labels);
    }
    assert_redacted(
        &printed(&mut sandtest(&project, &["test", "--json", "--html", "page.html"]), 1),
        &labels,
    );
}

#[test]
fn no_failed_start_has_a_credential() {
    let project = project();
    for (cause, label) in [("break-service", "[MAIL_PASSWORD]"), ("break-setup", "[OF_SETUP]")] {
        project.write(cause, "");
        assert_redacted(&printed(&mut sandtest(&project, &["test", "--junit", "junit.xml"]), 3), &[label]);
        assert_redacted(&project.read("junit.xml"), &[label]);
        assert_redacted(&printed(&mut sandtest(&project, &["up"]), 3), &[label]);
    }
    project.write("service.vars", "MAIL_PASSWORD=\"made-up-LEAKED-unclosed\n");
    assert_redacted(&printed(&mut sandtest(&project, &["test"]), 2), &["[MAIL_PASSWORD]", "never closed"]);
}

#[test]
fn a_long_lived_stack_shows_and_stores_no_credential() {
    let project = project();
    let labels = ["[SHARED]", "[OF_SERVICE]", "[MAIL_PASSWORD]"];
    assert_redacted(&printed(&mut sandtest(&project, &["up"]), 0), &[]);
    // These commands are not given the values: only the keeper has them.
    for arguments in [&["request", "GET", "/act"][..], &["logs"], &["logs", "--json"]] {
        assert_redacted(&printed(&mut project.command(arguments), 0), &labels);
    }

    let allowed = [("SANDTEST_MCP_HOST_VARIABLES", "SHARED,LEVEL,OF_SETUP,OF_SERVICE,OF_SUITE")];
    let secrets = [("SANDTEST_MCP_SECRETS", "REAL_SECRET@api.example.com")];
    let mut client = Client::of(sandtest(&project, &["mcp"]).envs(allowed).envs(secrets));
    let name = project.name();
    for (tool, arguments) in [
        ("stack_request", json!({ "method": "GET", "path": "/act" })),
        ("stack_sql", json!({ "sql": "select body from notes" })),
        ("stack_logs", json!({})),
        ("stack_test", json!({ "filters": ["json"] })),
        ("sandbox_shell", json!({ "name": name, "command": "python leak.py | tee /tmp/leaks" })),
        ("sandbox_fs_read", json!({ "name": name, "path": "/tmp/leaks" })),
        ("sandbox_shell", json!({ "name": name, "command": "printenv SHARED", "maxBytes": 20 })),
    ] {
        assert_redacted(&client.call(tool, arguments).to_string(), &["[SHARED]", r#""ok":true"#]);
    }
    let in_base64 = json!({ "name": name, "path": "/tmp/leaks", "encoding": "base64" });
    assert_redacted(&client.call("sandbox_fs_read", in_base64).to_string(), &["credentials are shown as"]);

    project.sandtest(&["stop"]).succeeds();
    let folder = project.home().join("state/sandboxes").join(name.as_str());
    let files =
        folder.read_dir().unwrap().filter_map(|entry| std::fs::read_to_string(entry.unwrap().path()).ok());
    assert_redacted(&String::from_iter(files), &labels);
}
