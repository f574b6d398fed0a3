//! Finds out why a value does not match a schema, with a bound on the work.
//!
//! A validator reports the errors of every choice of an `anyOf` or `oneOf`. For a tree whose kinds of
//! node each lead back to all the others, their number multiplies with each level.

use std::cell::Cell;

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{Keyword, ValidationError, Validator};
use serde_json::{Map, Value, json};

use crate::limits::measure;

/// How many times one value's explanation may follow a reference that does not match.
const MISMATCHES: usize = 10_000;
/// Of a value with more parts than this, only the first error is looked for.
const PARTS: usize = 200_000;
const KEYWORD: &str = "x-allowance";

thread_local! {
    static ALLOWANCE: Cell<usize> = const { Cell::new(0) };
}

#[derive(Debug)]
pub(super) struct Explainer(Validator);

impl Explainer {
    /// Moves each of the `$defs` to `definitions`, and puts a gate in its place that accepts the same values.
    pub fn new(mut translated: Value) -> Result<Self, ValidationError<'static>> {
        let definitions = translated["$defs"].take();
        let gate = |name: &String| {
            let (itself, allowed) =
                (json!({ "$ref": format!("#/definitions/{name}") }), json!({ KEYWORD: true }));
            let explained = json!({ "allOf": [allowed, { "if": allowed, "then": itself }] });
            (name.clone(), json!({ "if": itself, "else": explained }))
        };
        let names = definitions.as_object().into_iter().flat_map(Map::keys);
        translated["$defs"] = Map::from_iter(names.map(gate)).into();
        translated["definitions"] = definitions;
        let options = super::schema::options().with_keyword(KEYWORD, |_, _, _| Ok(Box::new(Allowance)));
        options.build(&translated).map(Self)
    }

    /// The errors that say most about `value`.
    pub fn explain<T>(
        &self,
        value: &Value,
        most: usize,
        describe: impl Fn(&ValidationError<'_>) -> T,
    ) -> Vec<T> {
        ALLOWANCE.set(MISMATCHES);
        let errors: Vec<_> = match measure(value).0.values > PARTS {
            true => self.0.validate(value).err().into_iter().collect(),
            false => self.0.iter_errors(value).take(most).collect(),
        };
        errors.iter().flat_map(telling).take(most).map(describe).collect()
    }
}

/// Holds until the allowance is used up. Only looking for errors uses any.
struct Allowance;

impl<'i> Keyword<'i> for Allowance {
    fn validate(&self, _: &'i Value) -> Result<(), ValidationError<'i>> {
        let left = ALLOWANCE.get().checked_sub(1);
        ALLOWANCE.set(left.unwrap_or(0));
        left.map(drop).ok_or_else(|| ValidationError::custom("it does not match this schema"))
    }

    fn is_valid(&self, _: &'i Value) -> bool {
        ALLOWANCE.get() > 0
    }
}

/// "Matches none of these" says little, so this gives the errors of the choice that was likely meant.
fn telling<'e, 'v>(error: &'e ValidationError<'v>) -> Vec<&'e ValidationError<'v>> {
    let (Kind::AnyOf { context } | Kind::OneOfNotValid { context }) = error.kind() else {
        return vec![error];
    };
    let is_here = |inner: &ValidationError<'_>| inner.instance_path() == error.instance_path();
    if context.iter().flatten().any(|inner| matches!(inner.kind(), Kind::Custom { .. }) && is_here(inner)) {
        // The choice that was meant may be one that was not looked into.
        return vec![error];
    }
    let is_other_type =
        |inner: &ValidationError<'_>| matches!(inner.kind(), Kind::Type { .. }) && is_here(inner);
    let is_other_tag =
        |inner: &ValidationError<'_>| matches!(inner.kind(), Kind::Constant { .. } | Kind::Enum { .. });
    let candidates = context.iter().filter(|errors| !errors.is_empty() && !errors.iter().any(is_other_type));
    match candidates.min_by_key(|errors| (errors.iter().any(is_other_tag), errors.len())) {
        Some(closest) => closest.iter().flat_map(telling).collect(),
        None => vec![error],
    }
}
