//! A secret's real value reaches its hosts, and nothing else.

use std::path::Path;

use super::server::{Server, echo};
use crate::support::{Project, Run};

const REAL: &str = "real-value-7f3a9c1e";
const PLACEHOLDER: &str = "sandtest-secret-API_KEY-placeholder";
/// Sends the secret in every place that a request has, and shows the echo and all that the sandbox can see.
const CALL: &str = r#"for host in "$ITS" "$OTHER"; do
  curl -sSk -H "X-Key: $API_KEY" -d "k=$API_KEY" "https://$host/?k=$API_KEY"
done
cat /proc/*/environ /proc/*/cmdline 2>/dev/null | tr '\0' '\n'"#;

fn project(its: &Server, other: &Server) -> Project {
    let (its, other) = (its.host(), other.host());
    let config = format!(
        "env = {{ ITS = '{its}', OTHER = '{other}' }}\nnetwork.allow = ['{its}', '{other}']\n\
         secrets.API_KEY.hosts = ['{its}']\n[[setup]]\nrun = 'env >set-up.env'"
    );
    Project::new(&[("sandtest.toml", &config), ("call.sh", CALL)]).with_own_home()
}

#[track_caller]
fn assert_nowhere_in(folder: &Path) {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    let files: Vec<_> = entries.filter(|entry| entry.file_type().is_file()).collect();
    assert!(!files.is_empty(), "{} is empty", folder.display());
    for file in files {
        let contents = std::fs::read(file.path()).unwrap();
        assert!(
            !String::from_utf8_lossy(&contents).contains(REAL),
            "{} has the secret",
            file.path().display()
        );
    }
}

#[test]
fn the_value_goes_to_its_host_and_into_no_report_recording_or_cache() {
    let (its, other) = (Server::start(echo), Server::start(echo));
    let project = project(&its, &other);
    project.write(
        "tests/secret.sandtest.yaml",
        "stubs: [{ name: its, request: 'POST https://${ITS}/*', replay: its.json }]\n\
         tests: [{ name: fails to show all, steps: [{ run: sh call.sh | tee /dev/stderr, expect: { exit: 9 } }] },\
                 { name: passes to be recorded, steps: [run: sh call.sh] }]",
    );
    let arguments = ["test", "--record", "--json", "--junit", "junit.xml"];
    its.sandtest(&project, &arguments).env("API_KEY", REAL).run().exits(1).says(PLACEHOLDER).never_says(REAL);

    assert_eq!(its.requests()[0].matches(REAL).count(), 3);
    assert_eq!(other.requests()[0].matches(PLACEHOLDER).count(), 3);
    assert_eq!(project.read("tests/its.json").matches(PLACEHOLDER).count(), 5);
    assert_nowhere_in(project.path());
    assert_nowhere_in(project.home());
}

#[test]
fn a_named_sandbox_keeps_the_value_out_of_its_processes_logs_and_state() {
    let (its, other) = (Server::start(echo), Server::start(echo));
    let project = project(&its, &other);
    its.sandtest(&project, &["up"]).env("API_KEY", REAL).run().succeeds();
    let [called, logs, _] = [&["exec", "--", "sh", "call.sh"][..], &["logs"], &["stop"]]
        .map(|arguments| project.sandtest(arguments));

    called.says(&format!("X-Key: {PLACEHOLDER}")).says(&format!("API_KEY={PLACEHOLDER}")).never_says(REAL);
    logs.says(&format!("/?k={PLACEHOLDER} -> 200")).never_says(REAL);
    assert!(its.requests()[0].contains(REAL));
    assert_nowhere_in(project.home());
}

#[test]
fn a_secret_that_is_not_set_fails_only_the_call_that_needs_it() {
    let (its, other) = (Server::start(echo), Server::start(echo));
    let project = project(&its, &other);
    let outcome = its.sandtest(&project, &["run", "--", "sh", "call.sh"]).env_remove("API_KEY").run();
    outcome.says("it needs the secret API_KEY, which is not set on the host");
    assert_eq!((its.requests().len(), other.requests().len()), (0, 1));
}
