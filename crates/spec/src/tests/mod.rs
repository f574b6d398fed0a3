//! Tests of the crate through its public interface.

mod config;
mod config_errors;
mod docs;
mod dotenv;
mod matcher;
mod matcher_model;
mod openapi;
mod openapi_bounds;
mod properties;
mod schema;
mod suite;
mod suite_errors;
mod yaml;

use std::io::{self, Cursor};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::suite::{Action, Request};
use crate::{Config, Diagnostics, Loader, Matcher, TestFile, Variables};

const FULL_CONFIG: &str = include_str!("fixtures/sandtest.toml");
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
    loader(&[("t.yaml", text.as_bytes())]).test_file(Path::new("t.yaml"), &config, &[])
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
    match load_tests(&with_steps(&steps))?.tests[0].steps[1].resolve(&variables)?.action {
        Action::Request(request) => Ok(*request),
        other => panic!("not a request: {other:?}"),
    }
}

fn matcher_with(yaml: &str, variables: &Value) -> Matcher {
    let request = request(&format!("expect:\n    json: {yaml}"), variables);
    request.unwrap_or_else(|errors| panic!("{errors}")).expect.json.unwrap()
}

fn matcher(yaml: &str) -> Matcher {
    matcher_with(yaml, &json("{}"))
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn through_json<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

/// The messages for inputs that must each be refused.
fn refusals<T>(inputs: &[&str], load: impl Fn(&str) -> Result<T, Diagnostics>) -> String {
    let message = |input: &&str| load(input).err().unwrap_or_else(|| panic!("accepted: {input}")).to_string();
    inputs.iter().map(message).collect::<Vec<_>>().join("\n\n")
}
