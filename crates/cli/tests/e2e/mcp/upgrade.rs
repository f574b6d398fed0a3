//! What one release stores, the next opens.

use std::fs;

use sandtest_stack::Record;
use sandtest_store::Store;
use serde_json::{Value, json};

use super::client::Client;
use crate::support::{Project, Run};

const FILES: &[(&str, &str)] = &[
    ("sandtest.toml", "postgres.migrations = 'migrations'"),
    ("migrations/1_notes.sql", "create table notes (title text);"),
];

#[test]
fn a_stack_a_volume_and_both_kinds_of_snapshot_open_whole() {
    let home = Project::new(FILES).with_own_home();
    let before = |arguments: &[&str]| home.earlier_release(arguments).run().succeeds();
    before(&["up"]);
    before(&["psql", "-c", "insert into notes values ('saved')"]);
    before(&["snapshot", "one"]);
    before(&["psql", "-c", "insert into notes values ('later')"]);
    before(&["exec", "--", "sh", "-c", "echo kept > file"]);
    before(&["stop"]);
    let mut client = Client::of(&mut home.earlier_release(&["mcp"]));
    client.ok("volume_create", json!({ "name": "data" }));
    let volumes = json!([{ "type": "named", "source": "data", "guestPath": "/data" }]);
    client.ok("sandbox_create", json!({ "name": "box", "volumes": volumes }));
    client.sh("box", "echo volume > /data/file && mkdir /made && echo layer > /made/file");
    client.ok("sandbox_stop", json!({ "name": "box" }));
    client.ok("snapshot_create", json!({ "name": "picture", "fromSandbox": "box" }));

    let titles = || home.sandtest(&["psql", "-Atc", "select title from notes order by 1"]);
    home.sandtest(&["up"]).succeeds();
    home.sandtest(&["exec", "--", "cat", "file"]).prints("kept\n");
    titles().prints("later\nsaved\n");
    home.sandtest(&["reset", "one"]).succeeds();
    titles().prints("saved\n");
    let mut client = Client::new(&home);
    client.ok("sandbox_start", json!({ "name": "box" }));
    assert_eq!(client.sh("box", "cat /data/file /made/file"), "volume\nlayer\n");
    client.ok("sandbox_restore", json!({ "name": "copy", "snapshot": "picture" }));
    assert_eq!(client.sh("copy", "cat /made/file"), "layer\n");
}

/// The first release wrote this file. It must never be edited.
#[test]
fn every_value_of_a_released_record_is_read() {
    let released = include_str!("../../fixtures/state-format-1.json");
    let home = tempfile::tempdir().unwrap();
    let store = Store::at(home.path()).unwrap();
    let folder = store.state_dir().join("sandboxes/kept");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("state.json"), released).unwrap();
    let record = Record::get(&store, &"kept".parse().unwrap()).unwrap();
    assert_within(&serde_json::from_str::<Value>(released).unwrap()["state"], &json!(record));
}

/// Fields may have been added, at any depth.
fn assert_within(old: &Value, new: &Value) {
    match old {
        Value::Object(fields) => fields.iter().for_each(|(name, value)| assert_within(value, &new[name])),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| assert_within(item, &new[index]))
        }
        _ => assert_eq!(old, new),
    }
}
