//! What one release stores, the next opens.

use std::fs;

use sandtest_stack::Record;
use sandtest_store::Store;
use serde_json::{Value, json};

use super::client::Client;
use crate::support::{Project, Run};

const FILES: &[(&str, &str)] = &[
    (
        "sandtest.toml",
        "postgres = { migrations = 'migrations', seed = 'seed.sql' }\n[[setup]]\nrun = 'echo built > built'",
    ),
    ("migrations/1_notes.sql", "create table notes (id serial primary key, title text);"),
    ("seed.sql", "insert into notes (title) values ('seeded');"),
    ("edited", "from the checkout\n"),
    ("deleted", ""),
];

#[test]
#[ignore = "tier: upgrade"]
fn a_stack_a_volume_and_both_kinds_of_snapshot_open_whole() {
    let home = Project::new(FILES).with_own_home();
    let before = |arguments: &[&str]| home.earlier_release(arguments).run().succeeds();
    before(&["up"]);
    before(&["psql", "-c", "insert into notes (title) values ('saved')"]);
    before(&["snapshot", "one"]);
    before(&["psql", "-c", "insert into notes (title) values ('later')"]);
    before(&["exec", "--", "sh", "-c", "echo kept | tee file edited && rm deleted"]);
    before(&["stop"]);
    let mut client = Client::of(&mut home.earlier_release(&["mcp"]));
    client.ok("volume_create", json!({ "name": "data" }));
    let volumes = json!([{ "type": "named", "source": "data", "guestPath": "/data" }]);
    client.ok("sandbox_create", json!({ "name": "box", "volumes": volumes }));
    client.sh("box", "echo volume > /data/file && mkdir /made && echo layer > /made/file");
    client.ok("sandbox_stop", json!({ "name": "box" }));
    client.ok("snapshot_create", json!({ "name": "picture", "fromSandbox": "box" }));

    let notes = || home.sandtest(&["psql", "-Atc", "select id, title from notes order by 1"]);
    let add_note = || home.sandtest(&["psql", "-c", "insert into notes (title) values ('new')"]).succeeds();
    // The second start opens what the first one may have migrated.
    for _ in 0..2 {
        home.sandtest(&["stop"]).succeeds();
        home.sandtest(&["up"]).succeeds();
        let files = ["exec", "--", "sh", "-c", "test ! -e deleted && cat file edited built"];
        home.sandtest(&files).prints("kept\nkept\nbuilt\n");
        notes().prints("1|seeded\n2|saved\n3|later\n");
    }
    home.sandtest(&["reset", "one"]).succeeds();
    add_note();
    notes().prints("1|seeded\n2|saved\n3|new\n");
    home.sandtest(&["snapshot", "two"]).succeeds();
    home.sandtest(&["reset"]).succeeds();
    notes().prints("1|seeded\n");
    home.sandtest(&["reset", "two"]).succeeds();
    notes().prints("1|seeded\n2|saved\n3|new\n");
    home.sandtest(&["reset", "one"]).succeeds();
    notes().prints("1|seeded\n2|saved\n");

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
