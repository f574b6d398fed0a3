//! Openings, endings, bad input, and calls that go wrong.

use rustix::process::Signal;
use serde_json::json;

use super::client::{Client, mentions};
use crate::support::{Project, Run, marker, processes_with, wait_until};

fn wait_for_sleeper(marker: &str, running: bool) {
    wait_until("a command to start or end", || processes_with(marker).is_empty() != running);
}

#[test]
fn every_revision_works_with_or_without_initialize() {
    let home = Project::new(&[]).with_own_home();
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let mut client = Client::unopened(&mut home.command(&["mcp"]));
        assert_eq!(client.initialize(revision)["protocolVersion"], revision);
        assert_eq!(client.ok("volume_list", json!({})), json!([]));
        assert!(client.hang_up().success());
    }
    let mut client = Client::unopened(&mut home.command(&["mcp"]));
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let call =
        json!({ "name": "sandbox_run", "arguments": { "command": "echo un$(echo opened)" }, "_meta": meta });
    let id = client.send("tools/call", call);
    assert_eq!(client.finish(id)["data"]["stdout"], "unopened\n");
    assert!(client.hang_up().success());
    home.sandtest(&["mcp"]).prints("");
}

#[test]
fn bad_input_is_explained_and_the_server_goes_on() {
    let home = Project::new(&[]).with_own_home();
    let mut client = Client::new(&home);
    client.write_line("{not json");
    assert_eq!(client.request("tools/call", json!({ "name": "nothing" }))["error"]["code"], -32602);
    for (arguments, complaint) in [
        (json!({}), "`name` is required"),
        (json!({ "name": "a", "memoryMb": 512 }), "unknown argument `memoryMb`; did you mean `memoryMib`?"),
        (json!({ "name": "a", "cpus": "4" }), "`cpus` must be of type integer"),
        (json!({ "name": "a", "cpus": 1.5 }), "`cpus` must be a whole number"),
        (json!({ "name": "a", "maxDuration": -1 }), "`maxDuration` must be at least 0"),
        (json!({ "name": "a", "env": { "A": 1 } }), "`env.A` must be of type string"),
        (
            json!({ "name": "a", "volumes": [{ "guestPath": "/a", "kind": "nfs" }] }),
            "`volumes[0].kind` must be one of",
        ),
        (json!({ "name": "a", "volumes": [{ "guestPath": "/", "kind": "tmpfs" }] }), "below `/`"),
        (
            json!({ "name": "a", "patches": [{ "kind": "file", "path": "/a", "contentBase64": "?" }] }),
            "not base64",
        ),
    ] {
        assert_eq!(client.refused("sandbox_create", arguments, complaint)["code"], "invalid_arguments");
    }
    client.refused("sandbox_stop", json!({}), "give `name`");
    assert_eq!(client.ok("sandbox_list", json!({ "name": null })), json!([]));

    let mut server = home.command(&["mcp"]);
    server
        .env("MICROSANDBOX_MCP_MAX_OUTPUT_BYTES", "lots")
        .run()
        .exits(2)
        .says("MAX_OUTPUT_BYTES cannot be `lots`");
}

#[test]
fn a_flood_or_a_hang_costs_only_its_own_call() {
    let (home, sleeper) = (Project::new(&[]).with_own_home(), marker());
    let mut client = Client::with(&home, &[("SANDTEST_MCP_MAX_OUTPUT_BYTES", "1000")]);
    client.ok("sandbox_create", json!({ "name": "box" }));
    let hang = client.begin("sandbox_shell", json!({ "name": "box", "command": format!("sleep {sleeper}") }));
    let flood = client.begin("sandbox_shell", json!({ "name": "box", "command": "yes", "timeout": 1.5 }));
    assert_eq!(client.sh("box", "echo meanwhile"), "meanwhile\n");

    let flooded = client.finish(flood);
    mentions(&flooded["error"]["message"], "timed out");
    assert_eq!(flooded["error"]["details"]["stdout"], "y\n".repeat(500));
    assert_eq!(flooded["truncated"][0]["returnedBytes"], 1000);

    wait_for_sleeper(&sleeper, true);
    client.notify("notifications/cancelled", json!({ "requestId": hang }));
    wait_for_sleeper(&sleeper, false);
    assert_eq!(client.sh("box", "echo after"), "after\n");

    let mut hasty = Client::with(&home, &[("MICROSANDBOX_MCP_DEFAULT_TIMEOUT_MS", "100")]);
    hasty.refused("sandbox_shell", json!({ "name": "box", "command": "sleep 600" }), "timed out after 100ms");
}

#[test]
fn only_named_sandboxes_outlive_the_server() {
    let home = Project::new(&[]).with_own_home();
    for signal in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        let (mut client, [job, call, once]) = (Client::new(&home), [(); 3].map(|()| marker()));
        let replace = json!({ "replace": true, "replaceTimeoutMs": 0 });
        client.ok("sandbox_create", json!({ "name": "kept", "lifecycle": replace }));
        client.sh("kept", &format!("sleep {job} &"));
        client.begin("sandbox_shell", json!({ "name": "kept", "command": format!("sleep {call}") }));
        client.begin("sandbox_run", json!({ "command": format!("sleep {once}") }));
        [&job, &call, &once].into_iter().for_each(|sleeper| wait_for_sleeper(sleeper, true));

        signal.inspect(|&signal| client.signal(signal));
        assert_eq!(client.hang_up().success(), signal.is_none());
        wait_for_sleeper(&once, false);
        if signal != Some(Signal::KILL) {
            wait_for_sleeper(&call, false);
        }
        assert_eq!(processes_with(&job).len(), 1);
    }

    let mut client = Client::new(&home);
    client.ok("sandbox_create", json!({ "name": "tied", "lifecycle": { "detached": false } }));
    client.hang_up();
    assert_eq!(Client::new(&home).ok("sandbox_inspect", json!({ "name": "tied" }))["status"], "stopped");
}

#[test]
fn a_test_run_reports_progress_and_can_be_cancelled() {
    let (home, sleeper) = (Project::new(&[("sandtest.toml", "")]).with_own_home(), marker());
    let mut client = Client::new(&home);
    let yaml = format!("tests: [{{name: slow, steps: [{{run: sleep {sleeper}, timeout: 10m}}]}}]");
    let run = client.begin("stack_test", json!({ "yaml": yaml }));
    wait_for_sleeper(&sleeper, true);
    wait_until("progress", || {
        client.request("ping", json!({}));
        client
            .notifications
            .iter()
            .any(|note| note["params"]["progressToken"] == run && note.to_string().contains("slow"))
    });
    client.notify("notifications/cancelled", json!({ "requestId": run }));
    wait_for_sleeper(&sleeper, false);
}
