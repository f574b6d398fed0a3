//! Writes test files.

pub(crate) mod checks;
pub(crate) mod from_openapi;
mod login;
pub(crate) mod smoke;

use sandtest_spec::write::{flow, in_quotes, literal, quote};

use crate::config::comment;

/// A step's keys, each with its value in YAML.
pub(crate) type Step = Vec<(&'static str, String)>;

struct Test {
    name: String,
    skip: Option<String>,
    steps: Vec<Step>,
}

/// The step's lines. Each but the first starts with `indent`.
pub(crate) fn step_yaml(step: &Step, indent: &str) -> String {
    Vec::from_iter(step.iter().map(|(key, value)| format!("{key}: {value}\n"))).join(indent)
}

fn file(heading: &[&str], tests: &[Test]) -> String {
    let test = |Test { name, skip, steps }: &Test| {
        let skip = skip.iter().map(|reason| format!("    skip: {}\n", quote(reason))).collect::<String>();
        let steps: String =
            steps.iter().map(|step| format!("      - {}", step_yaml(step, "        "))).collect();
        format!("  - name: {}\n{skip}    steps:\n{steps}", quote(name))
    };
    let heading: String = heading.iter().map(|line| comment(line)).collect();
    format!("{heading}tests:\n{}", Vec::from_iter(tests.iter().map(test)).join("\n"))
}
