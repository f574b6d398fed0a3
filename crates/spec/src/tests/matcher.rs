//! What matches, and what is said when it does not.

use super::{json, matcher, matcher_with, through_json};
use crate::Diagnostic;

/// A matcher, values that match it, and values that do not.
const CASES: &[(&str, &str, &str)] = &[
    ("{ a: 1 }", r#"[{"a":1}, {"a":1.0,"b":2}]"#, r#"[{}, {"a":"1"}, {"a":true}, {"A":1}, [{"a":1}], null]"#),
    ("{ a: null }", r#"[{"a":null}]"#, r#"[{}, {"a":0}, {"a":""}]"#),
    ("{}", r#"[{}, {"a":1}]"#, "[[], null]"),
    ("[1, {}]", r#"[[1,{"a":1}]]"#, "[[{},1], [1], [1,{},2]]"),
    ("0", "[0, -0, 0.0, 0e99]", r#"[1e-400, false, null, "0"]"#),
    ("9007199254740993", "[9007199254740993, 9.007199254740993e15]", "[9007199254740992, -9007199254740993]"),
    ("0.1", "[0.10, 1e-1]", "[0.10000000000000000001]"),
    ("{ $gt: -1.5, $lte: 1e400 }", "[-1.49, 0, 1e400]", r#"[-1.5, -2, 1.1e400, "0", null]"#),
    ("{ $gte: 1, $lt: 10 }", "[1, 9.999999999999999999999]", "[0.99, 10]"),
    ("{ $type: integer }", "[0, -3, 1.0, 1.5e1, 1e400]", r#"[0.5, 1e-1, 15e-1, "1"]"#),
    ("{ $type: [null, boolean, array] }", "[null, false, []]", r#"[0, "", {}]"#),
    (
        "{ $type: uuid }",
        r#"["123e4567-E89B-12d3-a456-426614174000"]"#,
        r#"["123e4567e89b12d3a456426614174000", "123e4567-e89b-12d3-a456-42661417400g", 1]"#,
    ),
    (
        "{ $type: datetime }",
        r#"["2024-02-29T23:59:59Z", "2024-01-02T03:04:05.1234567891+05:30", "2024-01-02 03:04:05"]"#,
        r#"["2023-02-29T00:00:00Z", "2024-01-02", "2024-01-02T24:00:00Z", "2024-01-02T03:04:05.Z",
            "2024-01-02T03:04:05+25:00", "2024-01-02T03:04:05 soon", "2024-01-02T03:04:0ü", 1700000000]"#,
    ),
    ("{ $regex: 'b\\d' }", r#"["ab1c"]"#, r#"["B1", ["b1"]]"#),
    ("{ $regex: '1' }", r#"["1"]"#, "[1]"),
    ("{ a: { $absent: true } }", r#"[{}, {"b":1}]"#, r#"[{"a":null}, [], null]"#),
    ("{ a: { $absent: false } }", r#"[{"a":null}]"#, "[{}]"),
    ("{ a: { $not: 1 } }", r#"[{"a":2}, {"a":null}]"#, r#"[{"a":1.0}, {}]"#),
    (
        "{ $exact: { a: [{ b: { $gt: 0 } }] } }",
        r#"[{"a":[{"b":1}]}]"#,
        r#"[{"a":[{"b":1}],"c":1}, {"a":[{"b":1,"c":1}]}]"#,
    ),
    (
        "{ $exact: { a: { $contains: { b: 1 } } } }",
        r#"[{"a":[{"b":1,"c":1}]}]"#,
        r#"[{"a":[{"b":1}],"c":1}]"#,
    ),
    ("{ $contains: b }", r#"["abc", ["a","b"]]"#, r#"["ac", ["abc"], [], {"b":1}]"#),
    ("{ $contains: 1 }", "[[2,1.0]]", r#"["1", 1]"#),
    (
        "{ $unordered: [{}, { a: 1 }] }",
        r#"[[{"a":1},{"b":2}]]"#,
        r#"[[{"a":1}], [{"b":1},{"b":2}], [{"a":1},{},{}]]"#,
    ),
    ("{ $unordered: [1, 1, 2] }", "[[1,2,1]]", "[[1,2,2]]"),
    ("{ $len: 2 }", r#"["ü日", [0,0], {"a":1,"b":2}]"#, r#"["ü", [], 2, null]"#),
    ("{ $len: 1, a: 1 }", r#"[{"a":1}]"#, r#"[{"a":1,"b":2}, {"b":1}]"#),
    ("{ $$ref: a, $$$b: c }", r#"[{"$ref":"a","$$b":"c"}]"#, r#"[{"$$ref":"a","$$b":"c"}]"#),
    ("{ $schema: { items: { type: string, format: email } } }", r#"[["a@b.test"]]"#, r#"[["a"], [1]]"#),
    (
        "{ $schema: { type: integer, maximum: 9007199254740992 } }",
        "[9007199254740992]",
        "[9007199254740993, 0.5, 1e400]",
    ),
];

#[test]
fn each_operator_accepts_and_refuses() {
    for (yaml, passing, failing) in CASES {
        for matcher in [matcher(yaml), through_json(&matcher(yaml))] {
            for (values, expected) in [(json(passing), true), (json(failing), false)] {
                for value in values.as_array().unwrap() {
                    assert_eq!(matcher.matches(value), expected, "{yaml} on {value}");
                    assert_eq!(matcher.check(value).is_empty(), expected, "{yaml} on {value}");
                }
            }
        }
    }
}

#[test]
fn a_variable_is_data_and_keeps_its_type() {
    let variables = json(r#"{"n":7,"dots":"a.b","sly":{"$type":"object"},"list":[1,2]}"#);
    for (yaml, passing, failing) in [
        ("${n}", "7", r#""7""#),
        ("n${n}", r#""n7""#, "7"),
        ("${sly}", r#"{"$type":"object","more":1}"#, "{}"),
        ("{ $exact: '${sly}' }", r#"{"$type":"object"}"#, r#"{"$type":"object","more":1}"#),
        ("{ '${dots}': 1 }", r#"{"a.b":1}"#, "{}"),
        ("{ $regex: '^${dots}$' }", r#""a.b""#, r#""axb""#),
        ("{ $regex: '${dots}' }", r#""axb""#, r#""ab""#),
        ("{ $gt: '${n}' }", "8", "7"),
        ("{ $unordered: '${list}' }", "[2,1]", "[2,2]"),
    ] {
        let matcher = matcher_with(yaml, &variables);
        assert!(matcher.matches(&json(passing)) && !matcher.matches(&json(failing)), "{yaml}");
    }
}

#[test]
fn every_mismatch_is_shown_at_its_own_line() {
    let long = "word ".repeat(30);
    let expected = [
        "id: { $type: uuid }",
        "count: 3",
        "name: Ada",
        "user_id: { $not: null }",
        "secret: { $absent: true }",
        "tags: [a, b]",
        "items: { $contains: { sku: B, qty: 2 } }",
        "none: { $contains: 1 }",
        "pairs: { $unordered: [1, 1] }",
        "owner: { $exact: { id: 1 } }",
        "page: { $len: { $gte: 2 } }",
        "age: { $gt: 17 }",
        "note: { $regex: ^ok }",
        "meta: { $contains: a }",
        "odd key: { $schema: { items: { required: [a] } } }",
        &format!("text: {long}end"),
    ];
    let actual = serde_json::json!({
        "id": 17, "count": "3", "name": "Ada\n", "userId": 1, "secret": null, "tags": ["a", "x", "c"],
        "items": [{ "sku": "A", "qty": 1 }, { "sku": "B", "qty": 3 }], "none": [], "pairs": [1, 2],
        "owner": { "id": 1, "admin": true }, "page": [0], "age": "18", "note": "\u{1b}[2J\u{9b}\u{202e}",
        "meta": { "a": 1 }, "odd key": [{ "b": 1 }], "text": format!("{long}and more"),
    });
    let matcher = matcher(&expected.map(|line| format!("\n      {line}")).concat());
    let not_json = [matcher.check_json(b"<html>"), matcher.check_json(b"")].concat();
    let found = matcher.check(&actual).into_iter().chain(not_json);
    insta::assert_snapshot!(
        Vec::from_iter(found.map(|mismatch| Diagnostic::from(mismatch).to_string())).join("\n\n")
    );
}
