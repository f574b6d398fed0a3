//! Compares the matcher with a slow but plainly correct model of it.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::{json, matcher, matcher_with};

/// There are few scalars, so that random examples and values often agree.
fn scalar() -> impl Strategy<Value = Value> {
    select(&["1", "1.0", "10e-1", "2", "\"1\"", "null"]).prop_map(json)
}

fn nested(inner: BoxedStrategy<Value>) -> impl Strategy<Value = Value> {
    prop_oneof![
        vec(inner.clone(), 0..3).prop_map(Value::from),
        btree_map("[ab]", inner, 0..3).prop_map(Value::from_iter)
    ]
}

fn value() -> impl Strategy<Value = Value> {
    scalar().prop_recursive(2, 6, 2, nested)
}

fn example() -> impl Strategy<Value = Value> {
    let bound = (select(&["$gte", "$lt", "$len"]), 0..3).prop_map(|(name, bound)| json!({ name: bound }));
    prop_oneof![3 => scalar(), 1 => bound].prop_recursive(2, 6, 2, |inner| {
        prop_oneof![
            3 => nested(inner.clone()),
            1 => (select(&["$not", "$contains"]), inner.clone()).prop_map(|(name, inner)| json!({ name: inner })),
            1 => vec(inner, 0..3).prop_map(|items| json!({ "$unordered": items })),
        ]
    })
}

fn model(example: &Value, value: &Value) -> bool {
    match example {
        Value::Number(_) => value.as_f64() == example.as_f64(),
        Value::Array(wanted) => value.as_array().is_some_and(|items| {
            wanted.len() == items.len() && wanted.iter().zip(items).all(|(wanted, item)| model(wanted, item))
        }),
        Value::Object(fields) if fields.is_empty() => value.is_object(),
        Value::Object(fields) => fields.iter().all(|(key, wanted)| holds(key, wanted, value)),
        _ => example == value,
    }
}

fn holds(key: &str, wanted: &Value, value: &Value) -> bool {
    match (key, value) {
        ("$not", _) => !model(wanted, value),
        ("$gte", Value::Number(_)) => value.as_f64() >= wanted.as_f64(),
        ("$lt", Value::Number(_)) => value.as_f64() < wanted.as_f64(),
        ("$len", Value::String(text)) => *wanted == text.len(),
        ("$len", Value::Array(items)) => *wanted == items.len(),
        ("$len", Value::Object(fields)) => *wanted == fields.len(),
        ("$contains", Value::String(text)) => wanted.as_str().is_some_and(|part| text.contains(part)),
        ("$contains", Value::Array(items)) => items.iter().any(|item| model(wanted, item)),
        ("$unordered", Value::Array(items)) => {
            let wanted = wanted.as_array().unwrap();
            wanted.len() == items.len() && most_pairs(wanted, items) == items.len()
        }
        _ => value.get(key).is_some_and(|field| model(wanted, field)),
    }
}

/// Tries every way of pairing them.
fn most_pairs(wanted: &[Value], items: &[Value]) -> usize {
    let Some((first, rest)) = wanted.split_first() else { return 0 };
    let fitting = (0..items.len()).filter(|&at| model(first, &items[at]));
    let paired = fitting.map(|at| 1 + most_pairs(rest, &[&items[..at], &items[at + 1..]].concat()));
    paired.fold(most_pairs(rest, items), usize::max)
}

/// An element and an item that often, but not always, fit.
fn pair() -> impl Strategy<Value = (Value, Value)> {
    let range = (0..4, 0..3, 0..5).prop_map(|(low, width, item)| {
        (json!({ "a": { "$gte": low, "$lt": low + width + 1 } }), json!({ "a": item }))
    });
    prop_oneof![2 => range, 2 => value().prop_map(|value| (value.clone(), value)), 1 => (example(), value())]
}

proptest! {
    #[test]
    fn the_verdict_is_the_models(example in example(), values in vec(value(), 20)) {
        let matcher = matcher(&example.to_string());
        for value in values {
            let verdict = model(&example, &value);
            prop_assert_eq!((matcher.matches(&value), matcher.check(&value).is_empty()), (verdict, verdict), "{}", value);
        }
    }

    #[test]
    fn unordered_pairs_as_many_as_can_be(pairs in vec(pair(), 0..7), turn in 0..7_usize) {
        let (wanted, mut items): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        items.rotate_left(turn.min(wanted.len()));
        let mismatches = matcher(&json!({ "$unordered": wanted }).to_string()).check(&json!(items));
        prop_assert_eq!(mismatches.len(), wanted.len() - most_pairs(&wanted, &items));
    }
}

/// Trying each against each would take a billion comparisons, and this test would not end.
#[test]
fn long_unordered_lists_are_paired_by_their_plain_values() {
    const COUNT: usize = 40_000;
    let distinct = |n: usize| json!({ "kind": "a", "id": n });
    let repeated = |n: usize| json!(n < COUNT / 2);
    for item in [distinct, repeated] {
        let wanted: Value = (0..COUNT).map(item).collect();
        let matcher = matcher_with("{ $unordered: '${all}' }", &json!({ "all": wanted }));
        let mut items: Value = (0..COUNT).rev().map(item).collect();
        assert!(matcher.matches(&items));
        items.as_array_mut().unwrap()[..COUNT / 4].fill(Value::Null);
        assert_eq!(matcher.check(&items).len(), COUNT / 4);
    }
}
