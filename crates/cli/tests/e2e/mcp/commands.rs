//! The options of commands, exec sessions and the log.

use serde_json::{Value, json};

use super::client::{Client, mentions};
use crate::support::{Project, wait_for};

fn with_sandbox(home: &Project, settings: &[(&str, &str)]) -> Client {
    let mut client = Client::with(home, settings);
    client.ok("sandbox_create", json!({ "name": "box" }));
    client
}

/// Starts a session with these options, and gives its last poll.
fn session(client: &mut Client, mut options: Value) -> Value {
    (options["name"], options["shell"]) = (json!("box"), json!(true));
    let id = client.ok("sandbox_exec_start", options)["execSessionId"].take();
    wait_for("the session to end", || {
        let page = client.call("sandbox_exec_poll", json!({ "execSessionId": id }));
        (page["data"]["done"] == true).then_some(page)
    })
}

#[test]
fn a_command_gets_its_options() {
    let home = Project::new(&[]).with_own_home();
    let mut client = with_sandbox(&home, &[]);
    for (mut options, stdout) in [
        (json!({ "command": "id -u", "user": "1234" }), "1234\n"),
        (json!({ "command": "test -t 1 && echo yes", "tty": true }), "yes\r\n"),
        (json!({ "command": "ulimit -n", "rlimits": [{ "resource": "nofile", "soft": 77 }] }), "77\n"),
        (json!({ "command": "cat", "stdinBase64": "aGk=", "stdin": "loses" }), "hi"),
        (json!({ "command": "echo ${BASH_VERSION:+bash}", "shell": "bash" }), "bash\n"),
        (json!({ "command": "pwd", "workdir": "/usr", "timeout": 0 }), "/usr\n"),
        (json!({ "command": "printf aé", "maxBytes": 2 }), "a"),
    ] {
        options["name"] = json!("box");
        assert_eq!(client.ok("sandbox_shell", options.clone())["stdout"], stdout, "{options}");
    }
    assert_eq!(client.ok("sandbox_shell", json!({ "name": "box", "command": "kill -9 $$" }))["exitCode"], -1);
    client.refused("sandbox_exec", json!({ "name": "box", "command": "no-such-program" }), "no-such-program");

    client.ok("sandbox_stop", json!({ "name": "box" }));
    for (keep, status) in [(false, "stopped"), (true, "running")] {
        let options =
            json!({ "name": "box", "command": "true", "startIfStopped": true, "keepRunning": keep });
        assert_eq!(client.ok("sandbox_exec", options)["success"], true);
        assert_eq!(client.ok("sandbox_inspect", json!({ "name": "box" }))["status"], status);
    }
    // Someone else stops and starts it, under a server that is still connected.
    Client::new(&home).ok("sandbox_stop", json!({ "name": "box" }));
    client.refused("sandbox_shell", json!({ "name": "box", "command": "true" }), "not running");
    Client::new(&home).ok("sandbox_start", json!({ "name": "box" }));
    assert_eq!(client.sh("box", "echo back"), "back\n");
}

#[test]
fn a_session_keeps_whole_characters_its_deadline_and_its_cap() {
    let home = Project::new(&[]).with_own_home();
    let mut client = with_sandbox(&home, &[]);
    let split = session(&mut client, json!({ "command": r"printf '\303'; sleep 0.2; printf '\251'" }));
    assert_eq!(split["data"]["events"][1]["event"], json!({ "kind": "stdout", "data": "é" }));
    let fed = session(&mut client, json!({ "command": "wc -c", "stdin": "abc", "closeStdin": true }));
    assert_eq!(fed["data"]["events"][1]["event"]["data"], "3\n");
    mentions(
        &session(&mut client, json!({ "command": "sleep 600", "timeoutMs": 50 }))["data"]["error"],
        "timed out",
    );
    let failed = session(&mut client, json!({ "command": "exit 3", "treatNonZeroAsError": true }));
    mentions(&failed["data"]["error"], "code 3");
    let flood =
        session(&mut client, json!({ "command": "head -c 9M /dev/zero | tr '\\0' x", "maxBytes": 10 }));
    mentions(&flood["warnings"], "earlier events were dropped");

    client.ok("sandbox_stop", json!({ "name": "box" }));
    session(&mut client, json!({ "command": "echo borrowed", "startIfStopped": true }));
    client.ok("sandbox_wait", json!({ "name": "box" }));
    let log = client.ok("sandbox_logs_read", json!({ "name": "box", "tail": 1 }));
    assert_eq!(log["entries"][0]["text"], "borrowed");
    client.ok("sandbox_start", json!({ "name": "box" }));

    let mut forgetful = Client::with(&home, &[("SANDTEST_MCP_SESSION_TTL_MS", "1")]);
    let id = forgetful.ok("sandbox_exec_start", json!({ "name": "box", "command": "cat" }))["execSessionId"]
        .take();
    forgetful.sh("box", "sleep 0.01");
    forgetful.refused("sandbox_exec_poll", json!({ "execSessionId": id }), "not found");

    let limited = json!({ "name": "box", "command": "sleep", "args": ["6001"], "timeoutMs": 1000 });
    forgetful.ok("sandbox_exec_start", limited);
    forgetful.sh("box", "sleep 0.01");
    // Any call about a session makes the server forget the idle ones.
    forgetful.refused("sandbox_exec_poll", json!({ "execSessionId": id }), "not found");
    wait_for("the idle command's timeout", || {
        forgetful.sh("box", "grep -ls '^600[1]$' -z /proc/[0-9]*/cmdline || true").is_empty().then_some(())
    });
}

#[test]
fn what_commands_printed_can_be_read_after_the_sandbox_has_stopped() {
    let home = Project::new(&[]).with_own_home();
    let mut client = with_sandbox(&home, &[]);
    let pid: u32 = client.sh("box", "echo $$; echo first trouble >&2").trim().parse().unwrap();
    client.sh("box", "echo second trouble >&2; echo fine");
    client.ok("sandbox_stop", json!({ "name": "box" }));
    for (mut filter, wanted) in [
        (json!({ "sources": ["stderr"] }), vec!["first trouble", "second trouble"]),
        (json!({ "grep": "trouble", "tail": 1, "maxBytes": 3 }), vec!["sec"]),
        (json!({ "sessionIds": [pid], "sources": ["stderr"] }), vec!["first trouble"]),
        (json!({ "until": "2001-01-01T00:00:00Z" }), vec![]),
        (json!({ "since": "2001-01-01T00:00:00Z", "grep": "fine" }), vec!["fine"]),
    ] {
        filter["name"] = json!("box");
        let log = client.ok("sandbox_logs_read", filter);
        let texts: Vec<_> = log["entries"].as_array().unwrap().iter().map(|entry| &entry["text"]).collect();
        assert_eq!(texts, wanted);
    }
}
