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
const MAX_MISMATCHES: usize = 10_000;
/// Of a value with more parts than this, only the first error is looked for.
const MAX_PARTS: usize = 200_000;
const KEYWORD: &str = "x-allowance";

thread_local! {
    static BUDGET: Cell<usize> = const { Cell::new(0) };
}

#[derive(Debug)]
pub(super) struct Explainer(Validator);

impl Explainer {
    /// Moves each of the `$defs` to `definitions`. In its place goes a wrapper that accepts the same values,
    /// but explains a mismatch only while the budget lasts.
    pub fn new(mut translated: Value) -> Result<Self, ValidationError<'static>> {
        let definitions = translated["$defs"].take();
        let wrapper = |name: &String| {
            let (itself, allowed) =
                (json!({ "$ref": format!("#/definitions/{name}") }), json!({ KEYWORD: true }));
            let explained = json!({ "allOf": [allowed, { "if": allowed, "then": itself }] });
            (name.clone(), json!({ "if": itself, "else": explained }))
        };
        let names = definitions.as_object().into_iter().flat_map(Map::keys);
        translated["$defs"] = Map::from_iter(names.map(wrapper)).into();
        translated["definitions"] = definitions;
        let options = super::schema::options().with_keyword(KEYWORD, |_, _, _| Ok(Box::new(BudgetKeyword)));
        options.build(&translated).map(Self)
    }

    /// Up to `limit` of the most informative errors about `value`.
    pub fn explain<T>(
        &self,
        value: &Value,
        limit: usize,
        describe: impl Fn(&ValidationError<'_>) -> T,
    ) -> Vec<T> {
        BUDGET.set(MAX_MISMATCHES);
        let errors: Vec<_> = if measure(value).0.values > MAX_PARTS {
            self.0.validate(value).err().into_iter().collect()
        } else {
            self.0.iter_errors(value).take(limit).collect()
        };
        errors.iter().flat_map(closest_errors).take(limit).map(describe).collect()
    }
}

/// A keyword that passes until the budget is used up. Only collecting errors spends the budget; `is_valid`
/// does not.
struct BudgetKeyword;

impl<'i> Keyword<'i> for BudgetKeyword {
    fn validate(&self, _: &'i Value) -> Result<(), ValidationError<'i>> {
        let left = BUDGET.get().checked_sub(1);
        BUDGET.set(left.unwrap_or(0));
        left.map(drop).ok_or_else(|| ValidationError::custom("it does not match this schema"))
    }

    fn is_valid(&self, _: &'i Value) -> bool {
        BUDGET.get() > 0
    }
}

/// "Matches none of these" says little, so this gives the errors of the choice that was likely meant.
fn closest_errors<'e, 'v>(error: &'e ValidationError<'v>) -> Vec<&'e ValidationError<'v>> {
    let (Kind::AnyOf { context } | Kind::OneOfNotValid { context }) = error.kind() else {
        return vec![error];
    };
    let is_here = |inner: &ValidationError<'_>| inner.instance_path() == error.instance_path();
    if context.iter().flatten().any(|inner| matches!(inner.kind(), Kind::Custom { .. }) && is_here(inner)) {
        // The intended choice may be one that the budget left unexamined.
        return vec![error];
    }
    let is_other_type =
        |inner: &ValidationError<'_>| matches!(inner.kind(), Kind::Type { .. }) && is_here(inner);
    let is_other_tag =
        |inner: &ValidationError<'_>| matches!(inner.kind(), Kind::Constant { .. } | Kind::Enum { .. });
    let candidates = context.iter().filter(|errors| !errors.is_empty() && !errors.iter().any(is_other_type));
    match candidates.min_by_key(|errors| (errors.iter().any(is_other_tag), errors.len())) {
        Some(closest) => closest.iter().flat_map(closest_errors).collect(),
        None => vec![error],
    }
}
