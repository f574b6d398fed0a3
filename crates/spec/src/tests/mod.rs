//! Tests of the crate through its public interface.

mod config;
mod config_errors;
mod dotenv;
mod matcher;
mod matcher_model;
mod openapi;
mod openapi_bounds;
mod properties;
mod stored;

use std::io::{self, Cursor};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::read::{Node, Result, Scope, Shape};
use crate::{Config, Diagnostics, Loader, Matcher, Span, Variables};

const FULL_CONFIG: &str = include_str!("fixtures/sandtest.toml");

/// A loader for a project in `/p` that has these files.
fn loader<'a>(files: &'a [(&str, &[u8])]) -> Loader<'a> {
    Loader::new("/p", |path| {
        let file = files.iter().find(|(name, _)| Path::new("/p").join(name) == path);
        file.map(|(_, bytes)| Cursor::new(*bytes)).ok_or(io::ErrorKind::NotFound.into())
    })
}

fn load_config(text: &str) -> Result<Config, Diagnostics> {
    loader(&[("sandtest.toml", text.as_bytes())]).config(Path::new("sandtest.toml"))
}

/// Reads a value that stands where a request's `expect.json` would, given an object of variables.
fn read_value<T>(yaml: &str, variables: &Value, read: impl Fn(&Scope<'_>, &Node) -> Result<T>) -> Result<T> {
    let variables: Variables = serde_json::from_value(variables.clone()).unwrap();
    let text = format!("{}      json: {}\n", "\n".repeat(6), yaml.replace('\n', "\n  "));
    let root = loader(&[("t.yaml", text.as_bytes())]).yaml(Path::new("t.yaml"), &Span::NONE)?;
    read(&Scope::new(&variables), root.get("json").unwrap())
}

fn matcher_with(yaml: &str, variables: &Value) -> Matcher {
    read_value(yaml, variables, |scope, node| scope.matcher(node, Shape::Any))
        .unwrap_or_else(|error| panic!("{error}"))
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
