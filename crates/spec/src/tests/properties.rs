//! Seeded property tests.

use std::path::Path;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::{loader, matcher, read_value};
use crate::{Config, Diagnostic};

fn text() -> impl Strategy<Value = String> {
    vec(select(&["a", "$", "{", "}", "${", "$${", "ü", "😀", " ", "\n", "\"", "\\", ":", "#"]), 0..6)
        .prop_map(|parts| parts.concat())
}

fn value() -> impl Strategy<Value = Value> {
    let number = any::<i128>().prop_map(|number| super::json(&number.to_string()));
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        number,
        text().prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(text(), inner, 0..4).prop_map(Value::from_iter)
        ]
    })
}

/// `value` as JSON, with what would be a variable or, in a matcher, an operator escaped.
fn escaped(value: &Value, in_matcher: bool) -> Value {
    let escape = |text: &str| text.replace("${", "$${");
    let key = |key: &str| match escape(key) {
        escaped if in_matcher && key.starts_with('$') && !key.starts_with("${") => format!("${escaped}"),
        escaped => escaped,
    };
    match value {
        Value::String(text) => escape(text).into(),
        Value::Array(items) => items.iter().map(|item| escaped(item, in_matcher)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (key(name), escaped(value, in_matcher))).collect()
        }
        other => other.clone(),
    }
}

/// Parts of a template, and what each means.
const PIECES: &[(&str, &str)] = &[
    ("${v}", "${v}"),
    ("${n}", "1.5"),
    ("$${v}", "${v}"),
    ("$ ", "$ "),
    ("$v", "$v"),
    ("{v}", "{v}"),
    ("}", "}"),
    ("ü", "ü"),
];

/// The values and keys inside `value`, where an empty list or object counts as holding one.
fn inner_values(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(|item| 1 + inner_values(item)).sum::<usize>().max(1),
        Value::Object(fields) => fields.values().map(|field| 2 + inner_values(field)).sum::<usize>().max(1),
        _ => 0,
    }
}

fn expand(text: &str, variables: &Value) -> Result<String, Diagnostic> {
    read_value(&json!(text).to_string(), variables, |scope, node| scope.text(node))
}

proptest! {
    #[test]
    fn pasted_json_is_sent_unchanged(value in value()) {
        let read = read_value(&escaped(&value, false).to_string(), &json!({}), |scope, node| scope.json(node));
        prop_assert_eq!(read.unwrap(), value);
    }

    #[test]
    fn an_exact_example_matches_only_itself(example in value(), other in value()) {
        let matcher = matcher(&json!({ "$exact": escaped(&example, true) }).to_string());
        prop_assert!(matcher.matches(&example));
        prop_assert_eq!(matcher.matches(&other), other == example);
        prop_assert_eq!(matcher.check(&other).is_empty(), other == example);
    }

    #[test]
    fn numbers_compare_as_fractions_do(left in -2000..2000_i128, right in -2000..2000_i128, shifts in [0..25_u32, 0..25]) {
        let order = (left * 10_i128.pow(shifts[1])).cmp(&(right * 10_i128.pow(shifts[0])));
        let (value, bound) = (super::json(&format!("{left}e-{}", shifts[0])), format!("{right}.00E-{}", shifts[1]));
        prop_assert_eq!(matcher(&format!("{{ $gt: {bound} }}")).matches(&value), order.is_gt());
        prop_assert_eq!(matcher(&format!("{{ $gte: {bound} }}")).matches(&value), order.is_ge());
        let same = super::json(&format!("{}e-{}", right * 1000, shifts[1] + 3));
        prop_assert!(matcher(&bound).matches(&same));
    }

    #[test]
    fn a_template_reads_as_its_pieces_do(pieces in vec(select(PIECES), 0..8)) {
        let (written, meant): (String, String) = pieces.into_iter().unzip();
        prop_assert_eq!(expand(&written, &json!({ "v": "${v}", "n": 1.5 })).unwrap(), meant);
    }

    #[test]
    fn any_text_is_a_template_or_is_refused_at_its_dollar(text in "[$${{}}:va ü-]{0,10}") {
        match expand(&text, &json!({ "v": "x" })) {
            Ok(expanded) => prop_assert!(text.contains("${") || expanded == text, "it changed"),
            Err(error) => prop_assert!(error.span.text().starts_with("${"), "{error}"),
        }
    }

    #[test]
    fn a_dotenv_file_gives_back_what_was_written(
        entries in btree_map("[A-Ce_]{1,2}|export", (text(), 0..3_u8, select(&["", "export ", "\t"]), select(&["", " # c", "\n"])), 0..5),
        line_end in select(&["\n", "\r\n", "\r"]),
    ) {
        let lines = entries.iter().map(|(name, (value, style, before, after))| {
            let written = match style {
                0 if !value.contains([' ', '\n', '"', '#']) => value.clone(),
                1 => format!(" '{value}'"),
                _ => format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"")),
            };
            format!("{before}{name}={written}{after}\n")
        });
        let file = lines.collect::<String>().replace('\n', line_end);
        let read = loader(&[(".env", file.as_bytes())]).env_file(Path::new(".env"), &Config::new("/p")).unwrap();
        prop_assert_eq!(Vec::from_iter(read), Vec::from_iter(entries.into_iter().map(|(name, (value, ..))| (name, value))));
    }

    #[test]
    fn json_is_counted_without_parsing_it(value in value()) {
        prop_assert_eq!(crate::json::separators(value.to_string().as_bytes()), inner_values(&value));
    }

    #[test]
    fn a_variable_goes_in_as_it_is(before in text(), value in text(), after in text()) {
        let [head, tail] = [&before, &after].map(|text| text.replace("${", "$${"));
        let expanded = expand(&format!("{head}-${{v}}{tail}"), &json!({ "v": value })).unwrap();
        prop_assert_eq!(expanded, format!("{before}-{value}{after}"));
    }
}
