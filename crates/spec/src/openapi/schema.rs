//! Validates a value against a schema, and describes each violation briefly.

use std::sync::OnceLock;

use indexmap::IndexSet;
use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{ValidationError, ValidationOptions, Validator};
use serde_json::Value;

use super::bounds;
use super::explainer::Explainer;
use super::files::{Files, Location};
use super::translate::{origin, translate};
use crate::matcher::{describe_violation, path_of};
use crate::node::Result;

/// How many violations are reported for one value.
const MAX_VIOLATIONS: usize = 20;

#[derive(Debug)]
pub(super) struct LazySchema {
    place: Location,
    compiled: OnceLock<Result<Schema>>,
}

#[derive(Debug)]
pub(super) struct Schema {
    validator: Validator,
    places: IndexSet<Location>,
    /// Made for the first value that does not match.
    explainer: OnceLock<Option<Explainer>>,
}

/// One way in which a response differs from the document.
pub(super) struct Violation {
    pub message: String,
    /// The rule in the document that is violated.
    pub rule: Location,
}

impl LazySchema {
    pub fn new(place: Location) -> Self {
        Self { place, compiled: OnceLock::new() }
    }

    pub fn compiled(&self, files: &Files) -> Result<&Schema> {
        self.compiled.get_or_init(|| Schema::compile(files, &self.place)).as_ref().map_err(Clone::clone)
    }
}

impl Schema {
    fn compile(files: &Files, place: &Location) -> Result<Self> {
        let (json, places) = translate(files, place)?;
        bounds::check(&json).map_err(|(number, invalid)| invalid.at(&files.span(&places[number])))?;
        match options().build(&json) {
            Ok(validator) => Ok(Self { validator, places, explainer: OnceLock::new() }),
            Err(error) => {
                let found = origin(files, &places, error.instance_path().as_str());
                let message = format!("this schema cannot be used: {}", describe_violation(&error));
                Err(files.error(found.as_ref().unwrap_or(place), message))
            }
        }
    }

    pub fn accepts(&self, value: &Value) -> bool {
        self.validator.is_valid(value)
    }

    /// What is wrong with `value`, which messages call `name`.
    pub fn violations(&self, files: &Files, name: &str, value: &Value) -> Vec<Violation> {
        if self.accepts(value) {
            return Vec::new();
        }
        let violation = |error: &ValidationError<'_>| {
            let rule = origin(files, &self.places, error.schema_path().as_str());
            let rule = rule.unwrap_or_else(|| self.places[0].clone());
            let (what, rule) = match error.kind() {
                Kind::Not { schema } if schema["writeOnly"] == true => {
                    let flag = files.at(rule.key("writeOnly")).map(|at| at.place);
                    ("it is `writeOnly`, so no response may have it".to_owned(), flag.unwrap_or(rule))
                }
                _ => (describe_violation(error), rule),
            };
            Violation {
                message: format!("{}: {what}", path_of(name, value, error.instance_path().as_str())),
                rule,
            }
        };
        let explainer =
            self.explainer.get_or_init(|| Explainer::new(translate(files, &self.places[0]).ok()?.0).ok());
        let mut violations =
            explainer.as_ref().map(|it| it.explain(value, MAX_VIOLATIONS, violation)).unwrap_or_default();
        // The value is invalid even if the explainer found no reason.
        if violations.is_empty() {
            violations.push(Violation {
                message: format!("{name}: it does not match this schema"),
                rule: self.places[0].clone(),
            });
        }
        violations
    }
}

pub(super) fn options() -> ValidationOptions<'static> {
    jsonschema::options().should_validate_formats(true).should_ignore_unknown_formats(true)
}
