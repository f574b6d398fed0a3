//! What `tools/list` says, beside what microsandbox's generations took.

use std::collections::BTreeSet;

use serde_json::Value;

use super::client::Client;
use crate::support::Project;

const THEIRS: &str = include_str!("../../../../../tests/acceptance/mcp/tool-arguments.json");

/// The tools that we leave out, by the start of their names: others do their work.
const LEFT_OUT: [&str; 14] = [
    "image_prune",
    "image_remove",
    "sandbox_drain",
    "sandbox_logs_stream",
    "sandbox_metrics_stream",
    "sandbox_sftp_",
    "sandbox_ssh_",
    "snapshot_inspect",
    "snapshot_load",
    "snapshot_reindex",
    "snapshot_save",
    "snapshot_verify",
    "stack_",
    "volume_fs_",
];

fn listed(set: &str) -> Vec<Value> {
    Client::of(&mut Project::new(&[]).with_own_home().command(&["mcp", "--tools", set])).tools()
}

fn names(tools: &[Value]) -> BTreeSet<&str> {
    tools.iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}

#[test]
fn every_argument_of_every_generation_is_accepted() {
    let (ours, theirs) = (listed("sandbox"), serde_json::from_str::<Value>(THEIRS).unwrap());
    let mut wanted = BTreeSet::new();
    for generation in theirs.as_object().unwrap().values() {
        let tools = generation["tools"].as_object().unwrap();
        wanted.extend(tools.keys().map(String::as_str));
        for tool in &ours {
            let name = tool["name"].as_str().unwrap();
            tools.get(name).inspect(|arguments| check_fields(name, arguments, &tool["inputSchema"]));
        }
    }
    wanted.retain(|name| !LEFT_OUT.iter().any(|start| name.starts_with(start)));
    assert_eq!(names(&ours), wanted);
}

fn check_fields(path: &str, theirs: &Value, ours: &Value) {
    // An object that lists no fields takes any.
    let Some(properties) = ours.get("properties") else { return };
    for (name, field) in theirs.as_object().unwrap() {
        assert!(properties.get(name).is_some(), "{path}.{name} is missing");
        check(&format!("{path}.{name}"), field, &properties[name]);
    }
    for name in ours["required"].as_array().into_iter().flatten() {
        assert_eq!(theirs[name.as_str().unwrap()]["required"], true, "{path}: only we require {name}");
    }
}

fn check(path: &str, theirs: &Value, ours: &Value) {
    if let Some(variants) = theirs["variants"].as_array() {
        return variants.iter().for_each(|variant| check(path, variant, ours));
    }
    let covers = |ours: &&Value| {
        ours["type"] == theirs["type"] || (ours["type"] == "number" && theirs["type"] == "integer")
    };
    let ours = ours["anyOf"].as_array().into_iter().flatten().chain([ours]).find(covers);
    let ours = ours.unwrap_or_else(|| panic!("{path} does not take a {}", theirs["type"]));
    if let Some(allowed) = ours["enum"].as_array() {
        assert!(theirs["enum"].as_array().unwrap().iter().all(|choice| allowed.contains(choice)), "{path}");
    }
    let least = theirs["minimum"].as_f64().or(theirs["exclusiveMinimum"].as_f64().map(|bound| bound + 1.0));
    assert!(ours["minimum"].as_f64() <= least.or(Some(0.0)), "{path} has a higher minimum");
    if let Some(most) = ours["maximum"].as_f64() {
        assert!(theirs["maximum"].as_f64().is_some_and(|bound| bound <= most), "{path} has a lower maximum");
    }
    theirs.get("fields").inspect(|fields| check_fields(path, fields, ours));
    theirs.get("items").inspect(|items| check(path, items, &ours["items"]));
    theirs.get("values").filter(|_| ours["additionalProperties"] != true).inspect(|values| {
        check(path, values, &ours["additionalProperties"]);
    });
}

#[test]
fn the_stack_set_is_small_and_every_tool_says_what_it_may_do() {
    let [stack, sandbox, all] = ["stack", "sandbox", "all"].map(listed);
    assert_eq!(names(&all), &names(&stack) | &names(&sandbox));
    assert!(names(&stack).iter().all(|name| name.starts_with("stack_")));
    let size = serde_json::to_string(&stack).unwrap().len();
    assert!(size < 8000, "{size} bytes");

    let hints = |name: &str| {
        let hints = &all.iter().find(|tool| tool["name"] == name).unwrap()["annotations"];
        (hints["readOnlyHint"].as_bool().unwrap(), hints["destructiveHint"].as_bool().unwrap())
    };
    assert!(names(&all).into_iter().all(|name| hints(name) != (true, true)));
    assert_eq!(
        ["stack_logs", "volume_create", "stack_snapshot", "stack_sql"].map(hints),
        [(true, false), (false, false), (false, true), (false, true)]
    );
}
