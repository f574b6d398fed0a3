//! Judging a value by a schema, and saying what is wrong with it in few words.

use std::sync::OnceLock;

use indexmap::IndexSet;
use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use super::files::{Files, Place};
use super::translate::{origin, translate};
use crate::matcher::{describe_violation, path_of};
use crate::node::Result;

/// How many of one value's faults are looked for.
const FAULTS: usize = 20;

#[derive(Debug)]
pub(super) struct LazySchema {
    place: Place,
    compiled: OnceLock<Result<Schema>>,
}

#[derive(Debug)]
pub(super) struct Schema {
    validator: Validator,
    places: IndexSet<Place>,
}

/// One way in which an answer differs from the document.
pub(super) struct Fault {
    pub message: String,
    /// Where the document says otherwise.
    pub rule: Place,
}

impl LazySchema {
    pub fn new(place: Place) -> Self {
        Self { place, compiled: OnceLock::new() }
    }

    pub fn compiled(&self, files: &Files) -> Result<&Schema> {
        self.compiled.get_or_init(|| Schema::compile(files, &self.place)).as_ref().map_err(Clone::clone)
    }
}

impl Schema {
    fn compile(files: &Files, place: &Place) -> Result<Self> {
        let (json, places) = translate(files, place)?;
        let options = jsonschema::options().should_validate_formats(true).should_ignore_unknown_formats(true);
        match options.build(&json) {
            Ok(validator) => Ok(Self { validator, places }),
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
    pub fn faults(&self, files: &Files, name: &str, value: &Value) -> Vec<Fault> {
        if self.accepts(value) {
            return Vec::new();
        }
        let errors: Vec<_> = self.validator.iter_errors(value).take(FAULTS).collect();
        let fault = |error: &ValidationError<'_>| {
            let rule = origin(files, &self.places, error.schema_path().as_str());
            let rule = rule.unwrap_or_else(|| self.places[0].clone());
            let (what, rule) = match error.kind() {
                Kind::Not { schema } if schema["writeOnly"] == true => {
                    let flag = files.at(rule.key("writeOnly")).map(|at| at.place);
                    ("it is `writeOnly`, so no answer may have it".to_owned(), flag.unwrap_or(rule))
                }
                _ => (describe_violation(error), rule),
            };
            Fault {
                message: format!("{}: {what}", path_of(name, value, error.instance_path().as_str())),
                rule,
            }
        };
        errors.iter().flat_map(telling).take(FAULTS).map(fault).collect()
    }
}

/// "Matches none of these" says little, so this gives the errors of the choice that was likely meant.
fn telling<'e, 'v>(error: &'e ValidationError<'v>) -> Vec<&'e ValidationError<'v>> {
    let (Kind::AnyOf { context } | Kind::OneOfNotValid { context }) = error.kind() else {
        return vec![error];
    };
    let is_other_type = |inner: &ValidationError<'_>| {
        matches!(inner.kind(), Kind::Type { .. }) && inner.instance_path() == error.instance_path()
    };
    let is_other_tag =
        |inner: &ValidationError<'_>| matches!(inner.kind(), Kind::Constant { .. } | Kind::Enum { .. });
    let candidates = context.iter().filter(|errors| !errors.is_empty() && !errors.iter().any(is_other_type));
    match candidates.min_by_key(|errors| (errors.iter().any(is_other_tag), errors.len())) {
        Some(closest) => closest.iter().flat_map(telling).collect(),
        None => vec![error],
    }
}
