//! What the acceptance suite leaves out: creation's options, selectors, metrics, snapshots and images.

use serde_json::{Value, json};

use super::client::{Client, mentions};
use super::{STAND_IN, pull_stand_in};
use crate::support::{Project, Tester};

fn names(rows: &Value) -> Vec<&str> {
    rows.as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap()).collect()
}

#[test]
fn creation_applies_each_option_or_says_that_it_does_not() {
    for tester in Tester::both() {
        let home = Project::of(tester, &[("data/run.sh", "#!/bin/sh\necho ran\n")]).with_own_home();
        let mut client = Client::new(&home);
        let created = client.call(
            "sandbox_create",
            json!({
                "name": "box",
                "hostname": "tester",
                "workdir": "/loses",
                "entrypoint": ["never"],
                "env": { "A": "flat", "B": "${HOME}" },
                "process": {
                    "workdir": "/work/here",
                    "env": { "A": "nested" },
                    "user": "4321",
                    "shell": "bash",
                    "scripts": { "greet": "echo hello $1" },
                    "rlimits": [{ "resource": "nofile", "soft": 99 }],
                },
                "lifecycle": { "quietLogs": true },
                "volumes": [{ "kind": "tmpfs", "guestPath": "/ram", "sizeMib": 0.5, "noexec": true, "fstype": "x" }],
                "patches": [
                    { "kind": "copyDir", "hostPath": "data", "guestPath": "/ram" },
                    { "kind": "file", "path": "/srv/a/b", "contentBase64": "b25l", "mode": 384 },
                    { "type": "append", "path": "/srv/a/b", "content": " two" },
                    { "kind": "symlink", "linkPath": "/srv/link", "target": "a/b" },
                    { "kind": "mkdir", "path": "/srv/gone" },
                    { "kind": "remove", "path": "/srv/gone" },
                ],
            }),
        );
        for words in [
            "shares the host's kernel",
            "`workdir`",
            "`entrypoint`",
            "`lifecycle.quietLogs`",
            "`volumes[0].fstype`",
        ] {
            mentions(&created["warnings"], words);
        }
        // Another server finds the defaults too.
        let mut client = Client::new(&home);
        let report = "echo $(uname -n) $PWD $A $B $(id -u) ${BASH_VERSION:+bash} $(greet you) $(ulimit -n)";
        assert_eq!(client.sh("box", report), "tester /work/here nested ${HOME} 4321 bash hello you 99\n");
        assert_eq!(client.sh("box", "ls /srv; stat -c %a /srv/a/b; cat /srv/link"), "a\nlink\n600\none two");
        let limits =
            "chmod +x /ram/run.sh && ! /ram/run.sh && ! head -c 2M /dev/zero > /ram/big && sh /ram/run.sh";
        assert_eq!(client.sh("box", limits), "ran\n");
    }
}

#[test]
fn a_promise_that_would_not_be_kept_is_refused_and_leaves_nothing() {
    let home = Project::new(&[]).with_own_home();
    let mut client = Client::new(&home);
    let clash = json!({ "kind": "mkdir", "path": "/tmp", "replace": false });
    for (mut arguments, words) in [
        (json!({ "network": { "tls": { "blockQuic": true } } }), "`network.tls`"),
        (json!({ "network": { "maxConnections": 1 } }), "`network.maxConnections`"),
        (json!({ "secrets": [{ "envVar": "A", "value": "b", "allowedHost": "a.test" }] }), "`secrets`"),
        (json!({ "process": { "init": { "path": "/init" } } }), "`process.init`"),
        (json!({ "rootfs": { "kind": "disk", "path": "a.img" } }), "a disk"),
        (json!({ "rootfs": { "kind": "oci", "reference": "a.test/a", "pullPolicy": "never" } }), "a.test/a"),
        (json!({ "patches": [clash] }), "already exists"),
    ] {
        arguments["name"] = json!("box");
        client.refused("sandbox_create", arguments, words);
    }
    assert_eq!(client.ok("sandbox_list", json!({})), json!([]));
}

#[test]
fn selectors_time_limits_and_metrics() {
    let home = Project::new(&[]).with_own_home();
    let mut client = Client::new(&home);
    let labelled = json!({ "labels": { "wave": "1" } });
    client.ok("sandbox_create", json!({ "name": "a", "process": labelled, "network": { "disabled": true } }));
    client.ok("sandbox_create", json!({ "name": "b", "maxDuration": 0 }));
    client.ok("sandbox_create", json!({ "name": "c", "process": labelled, "maxDuration": 1.5 }));
    assert_eq!(client.ok("sandbox_wait", json!({ "name": "c" }))[0]["source"], "max_duration");
    client.refused("sandbox_wait", json!({ "name": "b", "timeoutMs": 1 }), "timed out");
    for (name, allow) in [("a", json!([])), ("b", json!(["public"]))] {
        assert_eq!(client.ok("sandbox_inspect", json!({ "name": name }))["config"]["allow"], allow);
    }

    assert_eq!(names(&client.ok("sandbox_status", json!({}))), ["a", "b"]);
    assert_eq!(client.ok("sandbox_list", json!({}))[0]["labels"], json!({ "wave": "1" }));
    assert_eq!(names(&client.ok("sandbox_list", labelled.clone())), ["a", "c"]);
    let united = json!({ "labels": { "wave": "1" }, "names": ["b"], "status": "running" });
    assert_eq!(names(&client.ok("sandbox_list", united)), ["a", "b"]);

    client.sh("a", "sleep 600 &");
    assert!(client.ok("sandbox_metrics", json!({ "name": "a" }))["memoryBytes"].as_u64() > Some(0));
    home.write(home.home().join("state/sandboxes/damaged/state.json"), "{");
    let all = client.call("sandbox_metrics_all", json!({}));
    assert_eq!(all["data"].as_object().unwrap().keys().collect::<Vec<_>>(), ["a", "b"]);
    mentions(&all["warnings"], "damaged");
    home.sandtest(&["down", "--name", "damaged"]).succeeds();

    client.refused("sandbox_remove", labelled, "`a` is running");
    client.refused("sandbox_stop", json!({ "names": ["a", "typo"] }), "`typo` not found");
    assert_eq!(names(&client.ok("sandbox_status", json!({}))), ["a", "b"]);
    assert_eq!(
        names(&client.ok("sandbox_remove", json!({ "status": "all", "force": true }))),
        ["a", "b", "c"]
    );
}

#[test]
fn files_are_copied_whole_and_cut_reads_say_so() {
    let home = Project::new(&[]).with_own_home();
    let mut client = Client::new(&home);
    for name in ["a", "b"] {
        client.ok("sandbox_create", json!({ "name": name, "workdir": "/tmp" }));
    }
    client.ok("sandbox_fs_write", json!({ "name": "a", "path": "one", "content": "aéb" }));
    client.ok("sandbox_fs_copy", json!({ "name": "a", "from": "one", "to": "./one" }));
    client.ok("sandbox_fs_copy", json!({ "name": "a", "from": "one", "to": "new/two", "toSandbox": "b" }));
    assert_eq!(client.sh("b", "ls -A /tmp/new; cat /tmp/new/two"), "two\naéb");
    let cut = client.call("sandbox_fs_read", json!({ "name": "a", "path": "one", "maxBytes": 2 }));
    assert_eq!(cut["data"]["content"], "a");
    assert_eq!(cut["truncated"], json!([{ "field": "content", "returnedBytes": 1, "totalBytes": 4 }]));
    client.refused("sandbox_fs_remove", json!({ "name": "b", "path": "new", "kind": "file" }), "is a folder");
    client.refused("sandbox_fs_remove", json!({ "name": "b", "path": "" }), "empty");
    mentions(&client.call("volume_create", json!({ "name": "v", "quotaMib": 1 }))["warnings"], "`quotaMib`");
    assert_eq!(client.ok("volume_inspect", json!({ "name": "v" }))["quotaMib"], Value::Null);
}

#[test]
fn a_snapshot_outlives_its_sandbox_with_what_that_added_and_removed() {
    for tester in Tester::both() {
        let home = Project::of(tester, &[]).with_own_home();
        let mut client = Client::new(&home);
        let take = |name: &str, from: &str| json!({ "name": name, "fromSandbox": from });
        client.ok("sandbox_create", json!({ "name": "first", "env": { "A": "inherited" } }));
        client.sh("first", "mkdir -p /srv/old && touch /srv/kept /srv/gone /srv/old/inside");
        client.refused("snapshot_create", take("one", "first"), "stop it first");
        client.ok("sandbox_stop", json!({ "name": "first" }));
        client.ok("snapshot_create", take("one", "first"));
        client.refused("snapshot_create", take("one", "first"), "already exists");
        let mut forced = take("one", "first");
        forced["force"] = json!(true);
        assert_eq!(
            client.refused("snapshot_create", forced.clone(), "confirm")["code"],
            "dangerous_operation_disabled"
        );
        forced["confirm"] = json!(true);
        client.ok("snapshot_create", forced);
        client.ok("sandbox_remove", json!({ "name": "first" }));

        client.ok("sandbox_restore", json!({ "name": "second", "snapshot": "one" }));
        assert_eq!(
            client.sh("second", "rm -r /srv/gone /srv/old && mkdir /srv/old && echo $A"),
            "inherited\n"
        );
        client.ok("sandbox_stop", json!({ "name": "second" }));
        client.ok("snapshot_create", take("two", "second"));
        client.refused("snapshot_remove", json!({ "pathOrName": "one" }), "in use by sandbox `second`");
        client.ok("sandbox_remove", json!({ "name": "second" }));
        client.ok("snapshot_remove", json!({ "pathOrName": "one" }));

        assert_eq!(names(&client.ok("snapshot_list", json!({}))), ["two"]);
        let run =
            json!({ "rootfs": { "kind": "snapshot", "pathOrName": "two" }, "command": "find /srv | sort" });
        assert_eq!(client.ok("sandbox_run", run)["stdout"], "/srv\n/srv/kept\n/srv/old\n");
    }
}

#[test]
fn a_pulled_image_is_listed_with_its_user() {
    let project = Project::new(&[]);
    pull_stand_in(&project);
    let mut client = Client::new(&project);
    mentions(&client.ok("image_list", json!({})), STAND_IN);
    assert_eq!(client.ok("image_inspect", json!({ "reference": STAND_IN }))["config"]["User"], "python-user");
}
