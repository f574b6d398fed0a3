//! Tests of reading test files, and of what holds for them and `sandtest.toml` alike.

mod damage;
mod docs;
mod errors;
mod meaning;
mod schema;
mod yaml;

use std::any::Any;
use std::io::{self, Cursor};
use std::path::Path;

use sandtest_spec::{Config, Diagnostics, Loader, Variables};
use serde_json::Value;

use super::TestFile;
use crate::step::request::Request;
use crate::step::{Action, StepTemplate};

const FULL_CONFIG: &str = include_str!("../../../../spec/src/tests/fixtures/sandtest.toml");
const FULL_TESTS: &str = include_str!("fixtures/all.sandtest.yaml");
const SMALL_CONFIG: &str = "[postgres]\n[services.api]\nrun = 'serve'\nport = 8080\n";

/// A loader for a project in `/p` that has these files and a few more.
fn loader<'a>(files: &'a [(&str, &[u8])]) -> Loader<'a> {
    const ALWAYS: &[(&str, &[u8])] =
        &[("common.yaml", include_bytes!("fixtures/common.yaml")), ("logo.png", b"png")];
    Loader::new("/p", |path| {
        let file = files.iter().chain(ALWAYS).find(|(name, _)| Path::new("/p").join(name) == path);
        file.map(|(_, bytes)| Cursor::new(*bytes)).ok_or(io::ErrorKind::NotFound.into())
    })
}

fn load_config(text: &str) -> Result<Config, Diagnostics> {
    loader(&[("sandtest.toml", text.as_bytes())]).config(Path::new("sandtest.toml"))
}

fn load_tests_with(config: &str, text: &str) -> Result<TestFile, Diagnostics> {
    let config = load_config(config).unwrap();
    TestFile::load(&loader(&[("t.yaml", text.as_bytes())]), Path::new("t.yaml"), &config, &[])
}

fn load_tests(text: &str) -> Result<TestFile, Diagnostics> {
    load_tests_with(SMALL_CONFIG, text)
}

/// A file with one test that has these steps.
fn with_steps(steps: &str) -> String {
    let steps: Vec<_> = steps.lines().map(|line| format!("  {line}\n")).collect();
    format!("tests:\n- name: t\n  steps:\n{}", steps.concat())
}

/// The request of a step that has these further keys, given an object of variables.
fn request(keys: &str, variables: &Value) -> Result<Request, Diagnostics> {
    let variables: Variables = serde_json::from_value(variables.clone()).unwrap();
    let captures: Vec<_> = variables.keys().map(|name| format!("{name}: $")).collect();
    let steps = format!("- {{ run: x, capture: {{ {} }} }}\n- request: GET /\n  {keys}", captures.join(", "));
    action(&load_tests(&with_steps(&steps))?.tests[0].steps[1], &variables)
}

fn action<T: Action>(step: &StepTemplate, variables: &Variables) -> Result<T, Diagnostics> {
    let action: Box<dyn Any> = step.resolve(&mut crate::step::Bindings::new(variables.clone()))?.action;
    Ok(*action.downcast().expect("it is another kind of step"))
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// The messages for inputs that must each be refused.
fn refusals<T>(inputs: &[&str], load: impl Fn(&str) -> Result<T, Diagnostics>) -> String {
    let message = |input: &&str| load(input).err().unwrap_or_else(|| panic!("accepted: {input}")).to_string();
    inputs.iter().map(message).collect::<Vec<_>>().join("\n\n")
}
