//! Seeded property tests.

use std::path::Path;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use super::{FULL_CONFIG, FULL_TESTS, load_config, load_tests_with, loader, matcher, request};
use crate::Config;
use crate::suite::Body;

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

/// `text` with pieces of syntax put in and bytes taken out.
fn damaged(text: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let pieces = &[
        "", "[", "]", "{", "}", ":", "- ", "\n", "\t", "\"", "'", "${", "*a", "&a ", "!", "ü", "0", "=",
        "\r", "|", "? ", "#",
    ];
    vec((any::<Index>(), 0..6_usize, select(pieces)), 1..4).prop_map(move |edits| {
        let mut bytes = text.as_bytes().to_vec();
        for (index, removed, piece) in edits {
            let at = index.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + removed), piece.bytes());
        }
        bytes
    })
}

proptest! {
    #[test]
    fn pasted_json_is_sent_unchanged(value in value()) {
        let request = request(&format!("json: {}", escaped(&value, false)), &json!({})).unwrap();
        prop_assert_eq!(request.body, Some(Body::Json(value)));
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
        let request = request(&format!("body: {}", json!(written)), &json!({ "v": "${v}", "n": 1.5 })).unwrap();
        prop_assert_eq!(request.body, Some(Body::Text(meant)));
    }

    #[test]
    fn any_text_is_a_template_or_is_refused_at_its_dollar(text in "[$${{}}:va ü-]{0,10}") {
        match request(&format!("body: {}", json!(text)), &json!({ "v": "x" })) {
            Ok(request) => prop_assert!(text.contains("${") || request.body == Some(Body::Text(text)), "it changed"),
            Err(errors) => prop_assert!(errors.0[0].span.text().starts_with("${"), "{errors}"),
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
        let request = request(&format!("body: {}", json!(format!("{head}-${{v}}{tail}"))), &json!({ "v": value })).unwrap();
        prop_assert_eq!(request.body, Some(Body::Text(format!("{before}-{value}{after}"))));
    }

    #[test]
    fn a_damaged_file_is_read_or_refused_with_a_place(toml in damaged(FULL_CONFIG), yaml in damaged(FULL_TESTS)) {
        let [toml_text, yaml_text] = [&toml, &yaml].map(|bytes| String::from_utf8_lossy(bytes));
        let dotenv = loader(&[(".env", &toml)]).env_file(Path::new(".env"), &Config::new("/p")).err();
        let errors = [load_config(&toml_text).err(), load_tests_with(FULL_CONFIG, &yaml_text).err(), dotenv];
        for error in errors.iter().flatten().flat_map(|errors| &errors.0) {
            prop_assert!(error.to_string().contains(&format!("--> {}:{}", error.span.file().unwrap(), error.span.line())), "{error}");
        }
    }
}
