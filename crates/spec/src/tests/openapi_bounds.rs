//! Schemas and responses for which explaining a mismatch could take exponential work.

use serde_json::{Value, json};

use super::openapi::{check, document_with, load};

fn faults(schema: &Value, body: &Value) -> Vec<String> {
    let document = load(&[("api.json", document_with(schema).as_bytes())]).unwrap();
    let faults = check(&document, "GET /", 200, "content-type: application/json", &body.to_string());
    faults.into_iter().map(|fault| fault.message).collect()
}

#[test]
fn a_tree_of_many_kinds_is_explained_while_it_is_shallow_and_judged_at_any_depth() {
    let itself = json!({ "$ref": "#/paths/~1/get/responses/200/content/*~1*/schema" });
    let kind = |op| json!({ "type": "object", "properties": { "op": { "const": op }, "of": itself, "n": { "minimum": 1 } } });
    let schema = json!({ "oneOf": Vec::from_iter((0..8).map(kind)) });
    let tree =
        |depth, n| (0..depth).fold(json!({ "op": 7, "n": n }), |inner, _| json!({ "op": 7, "of": inner }));

    assert_eq!(faults(&schema, &tree(2, 0)), ["$.of.of.n: 0 is less than the minimum of 1"]);
    assert_eq!(faults(&schema, &tree(40, 1)), [""; 0]);
    assert_eq!(faults(&schema, &tree(40, 0)), ["$.of: it does not match this schema"]);
}

#[test]
fn of_a_huge_response_only_the_first_fault_is_named() {
    let schema = json!({ "items": { "type": "string" } });
    assert_eq!(faults(&schema, &json!(vec![1; 1000])).len(), 20);
    assert_eq!(faults(&schema, &json!(vec![1; 200_000])), [r#"$[0]: 1 is not of type "string""#]);
}
