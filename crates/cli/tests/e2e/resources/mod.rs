//! The resources besides Postgres, the names that lead to them, and services with an image of their own.

mod clients;
mod long_lived;
mod mysql;
mod services;
mod steps;
mod traces;

use crate::support::{Outcome, Project, Tester};

/// The ordinary user's, since most of these tests need that user's downloads.
fn project(config: &str, files: &[(&str, &str)]) -> Project {
    Project::of(Tester::Ordinary, &[&[("sandtest.toml", config)], files].concat())
}

/// Runs one test with these steps, of which each line is one in YAML's flow style.
fn run_steps(project: &Project, steps: &str) -> Outcome {
    let steps: String = steps.trim().lines().map(|step| format!("  - {{ {} }}\n", step.trim())).collect();
    project.write("tests/a.sandtest.yaml", format!("tests:\n- name: t\n  steps:\n{steps}"));
    project.sandtest(&["test"])
}

#[test]
fn a_version_that_cannot_be_had_and_a_port_or_a_name_that_two_things_want_are_refused_at_their_line() {
    for (config, problem, line) in [
        ("[s3]\nversion = 1", "conda-forge cannot provide minio-server=1", 2),
        ("[mysql]\n[services.db]\nrun = 'x'\nport = 3306", "port 3306 is already taken by MySQL", 4),
        (
            "[valkey]\nhosts = ['db']\n[services.db]\nrun = 'x'",
            "the name `db` already leads to `[services.db]`",
            2,
        ),
        ("[mysql]\nsettings.port = 1", "sandtest sets `port` itself", 2),
        ("[s3]\nbuckets = ['My_Files']", "is not a name for a bucket", 2),
    ] {
        let outcome = project(config, &[]).sandtest(&["run", "--", "true"]);
        outcome.exits(125).says(problem).says(&format!("sandtest.toml:{line}:"));
    }
}
