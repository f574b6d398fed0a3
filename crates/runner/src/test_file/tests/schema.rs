//! The schemas agree with the loader.

use std::collections::BTreeSet;

use sandtest_spec::{Diagnostics, Span, schema};
use serde_json::Value;

use super::{FULL_CONFIG, FULL_TESTS, load_config, load_tests_with, loader};
use crate::test_file_schema;

/// Every object in `value`, with its JSON Pointer.
fn objects(value: &Value, pointer: &str) -> Vec<(String, serde_json::Map<String, Value>)> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), value)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        _ => Vec::new(),
    };
    let own = value.as_object().map(|object| (pointer.to_owned(), object.clone()));
    own.into_iter()
        .chain(children.into_iter().flat_map(|(key, child)| objects(child, &format!("{pointer}/{key}"))))
        .collect()
}

/// `full` is a valid file that uses every key.
fn assert_agreement(schema: &Value, full: &Value, load: impl Fn(&Value) -> Option<Diagnostics>) {
    let validator = jsonschema::validator_for(schema).unwrap();
    assert_eq!(Vec::from_iter(validator.iter_errors(full).map(|error| error.to_string())), [""; 0]);
    assert_eq!(load(full), None);

    let tables = objects(schema, "").into_iter().filter(|(pointer, _)| pointer.ends_with("/properties"));
    let in_schema: BTreeSet<_> = tables.flat_map(|(_, keys)| keys.into_iter().map(|(key, _)| key)).collect();
    let used: BTreeSet<_> =
        objects(full, "").into_iter().flat_map(|(_, keys)| keys.into_iter().map(|(key, _)| key)).collect();
    assert_eq!(Vec::from_iter(in_schema.difference(&used)), [""; 0], "the loader may not know these keys");

    for (pointer, _) in objects(full, "") {
        let mut wrong = full.clone();
        wrong.pointer_mut(&pointer).unwrap()["zzzzzz"] = "x".into();
        let Some(errors) = load(&wrong) else {
            assert!(validator.is_valid(&wrong), "only the schema refuses a new key at {pointer}");
            continue;
        };
        // The keys of what is matched, such as an event, are left to the loader.
        if errors.0[0].message == "unknown key `zzzzzz`" && !pointer.contains("/expect/") {
            assert!(!validator.is_valid(&wrong), "only the loader refuses a new key at {pointer}");
            let offered = errors.0[0].help[0].split('`').skip(1).step_by(2);
            assert_eq!(
                Vec::from_iter(offered.filter(|key| !in_schema.contains(*key))),
                [""; 0],
                "at {pointer}"
            );
        }
    }
}

#[test]
fn the_configurations_schema_knows_the_same_keys() {
    fn inline(value: &Value) -> String {
        match value {
            Value::Object(fields) => format!("{{ {} }}", pairs(fields).join(", ")),
            Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
            scalar => scalar.to_string(),
        }
    }
    fn pairs(fields: &serde_json::Map<String, Value>) -> Vec<String> {
        fields.iter().map(|(key, value)| format!("{key:?} = {}", inline(value))).collect()
    }
    let full = serde_json::to_value(FULL_CONFIG.parse::<toml::Table>().unwrap()).unwrap();
    assert_agreement(&schema::config(), &full, |value| {
        load_config(&pairs(value.as_object().unwrap()).join("\n")).err()
    });
}

#[test]
fn the_test_files_schema_knows_the_same_keys() {
    let full =
        loader(&[("t.yaml", FULL_TESTS.as_bytes())]).yaml("t.yaml".as_ref(), &Span::NONE).unwrap().to_json();
    assert_agreement(&test_file_schema(), &full, |value| {
        load_tests_with(FULL_CONFIG, &value.to_string()).err()
    });
}
