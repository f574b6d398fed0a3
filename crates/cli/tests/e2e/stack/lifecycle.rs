//! `up`, `ls`, `stop` and `down`, and what happens when they are cut short.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use super::{SERVER, Site, is_running, marker, wait_until};
use crate::support::{Run, Tester, skip};

#[test]
fn a_stack_keeps_its_files_over_a_stop_and_loses_them_at_down() {
    Tester::both().into_iter().for_each(stop_and_down);
}

fn stop_and_down(tester: Tester) {
    let nap = marker();
    let site = Site::of(
        tester,
        &format!(
            "[services.a]\nready = {{ log = 'up' }}\nrun = \"trap 'echo bye; exit' TERM; echo up; sleep {nap} & wait\""
        ),
    );
    assert_eq!(site.json(&["up", "--json", "--env", "FLAG=kept"])["up"], "created");
    assert_eq!(site.json(&["up", "--json"])["up"], "already_running");
    site.exec("echo 1 > /tmp/a; echo 2 > in-project");

    site.ok(&["stop"]);
    assert!(!is_running(&nap));
    assert_eq!(site.status(), "stopped");
    assert_eq!(site.ok(&["logs", "a"]), "up\nbye\n");
    assert!(site.fails(125, &["exec", "--", "true"]).contains("is not running; `sandtest up`"));
    site.ok(&["stop"]);

    assert_eq!(site.json(&["up", "--json"])["up"], "resumed");
    assert_eq!(site.exec("cat /tmp/a in-project; echo $FLAG"), "1\n2\nkept\n");
    assert!(!site.path().join("in-project").exists());

    site.ok(&["down"]);
    assert!(!is_running(&nap));
    assert_eq!(site.home().join("state/sandboxes").read_dir().unwrap().count(), 0);
    assert!(site.fails(2, &["down"]).contains("not found"));
    site.ok(&["up"]);
    site.exec("test ! -e /tmp/a");
}

#[test]
fn a_killed_keeper_leaves_a_stopped_stack_that_resumes() {
    let nap = marker();
    let site = Site::new(&format!("[services.a]\nrun = 'sleep {nap}'"));
    site.ok(&["up"]);
    site.exec("echo kept > /tmp/a");
    site.signal_keeper(Signal::KILL);
    wait_until("the sandbox to end", || !is_running(&nap) && site.status() == "stopped");
    assert_eq!(site.listed()[0]["ending"], "crashed");

    site.ok(&["up"]);
    assert_eq!(site.exec("cat /tmp/a"), "kept\n");
}

#[test]
fn a_keeper_that_hangs_can_still_be_removed() {
    let nap = marker();
    let site = Site::new(&format!("[services.a]\nrun = 'sleep {nap}'"));
    site.ok(&["up"]);
    site.signal_keeper(Signal::STOP);
    site.ok(&["down"]);
    wait_until("the sandbox to end", || !is_running(&nap));
}

#[test]
fn several_ups_at_once_give_one_stack() {
    let site = Site::new("[services.a]\nrun = 'echo started; sleep 600'\nready = { log = 'started' }");
    let ups = [(); 4].map(|()| site.spawn(&["up", "--json"]));
    let mut outcomes = ups.map(|up| {
        serde_json::from_str::<serde_json::Value>(&up.finish().succeeds().stdout).unwrap()["up"]
            .as_str()
            .unwrap()
            .to_owned()
    });
    outcomes.sort();
    assert_eq!(outcomes, ["already_running", "already_running", "already_running", "created"]);
    assert_eq!(site.ok(&["logs", "a"]), "started\n");
}

#[test]
fn the_next_up_waits_for_the_keeper_of_one_that_was_killed() {
    let nap = marker();
    let site = Site::new(&format!("[services.a]\nrun = 'sleep {nap}'\nport = 1\ntimeout = '10m'"));
    let killed = site.spawn(&["up"]);
    wait_until("the service to start", || is_running(&nap));
    site.signal_keeper(Signal::STOP);
    killed.signal(Signal::KILL);
    killed.finish();
    let mut next = site.write("sandtest.toml", "").spawn(&["up", "--json"]);
    next.wait_for_text("Waiting for another sandtest");
    site.signal_keeper(Signal::CONT);
    next.finish().succeeds().says(r#""created""#);
}

#[test]
fn an_up_that_is_cut_short_leaves_nothing() {
    for ending in [Some(Signal::INT), Some(Signal::KILL), None] {
        let nap = marker();
        let site =
            Site::new(&format!("[services.a]\nrun = 'echo slow; sleep {nap}'\nport = 1\ntimeout = '10m'"));
        let up = site.spawn(&["up"]);
        wait_until("the service to start", || is_running(&nap));
        assert_eq!(site.status(), "starting");
        site.spawn(&["logs", "-f"]).wait_for_text("a | slow");
        match ending {
            Some(ending) => up.signal(ending),
            None => drop(site.ok(&["down"])),
        }
        assert_ne!(up.finish().code, 0);
        wait_until("all to be gone", || !is_running(&nap) && site.listed().is_empty());
    }
}

#[test]
fn a_failed_resume_loses_no_file() {
    let site = Site::new("");
    site.ok(&["up"]);
    site.exec("echo kept > /tmp/a");
    site.write("sandtest.toml", "[services.a]\nrun = 'exit 1'\nport = 1");
    site.fails(3, &["up"]);
    assert_eq!(site.status(), "stopped");
    site.fails(3, &["up"]);
    assert!(site.fails(2, &["up", "--image", "./elsewhere"]).contains("belong to the image host"));
    site.write("sandtest.toml", "").ok(&["up"]);
    assert_eq!(site.exec("cat /tmp/a"), "kept\n");
}

#[test]
fn state_of_another_format_is_refused_listed_and_removable() {
    let site = Site::new("");
    for name in ["future", "present"] {
        site.ok(&["up", "--name", name]);
    }
    let file = site.home().join("state/sandboxes/future/state.json");
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(&std::fs::read(&file).unwrap()).unwrap()["format"],
        1
    );
    std::fs::write(&file, r#"{"format": 99}"#).unwrap();

    assert!(site.fails(3, &["up", "--name", "future"]).contains("has format 99"));
    let listed = site.listed();
    assert_eq!([&listed[0]["status"], &listed[1]["status"]], ["unreadable", "running"]);
    site.ok(&["down", "--all"]);
    assert_eq!(site.listed().len(), 0);
}

#[test]
fn the_sockets_are_private_even_under_a_very_long_home() {
    let site = Site::new("");
    let (home, name) = (site.home().join("long-".repeat(45)), "n".repeat(128));
    let sandtest = |arguments: &[&str]| site.command(arguments).env("SANDTEST_HOME", &home).run();
    sandtest(&["up", "--name", &name]).succeeds();
    let mode = |path: &str| home.join(path).metadata().map(|found| found.permissions().mode() & 0o777).ok();
    let sockets = ["stack", "agent"].map(|door| mode(&format!("state/sandboxes/{name}/{door}.socket")));
    let echo = sandtest(&["exec", "--name", &name, "--", "echo", "hi"]);
    sandtest(&["down", "--name", &name]).succeeds();
    echo.prints("hi\n");
    assert_eq!((mode("state"), sockets), (Some(0o700), [Some(0o600); 2]));
    sandtest(&["up", "--name", "../x"]).exits(2).says("not a valid name");
}

#[test]
fn another_user_is_turned_away_even_if_the_modes_let_them_in() {
    const CLIENT: &str = "import socket, sys\n\
        for door in 'stack', 'agent':\n    \
            client = socket.socket(socket.AF_UNIX); client.connect(door + '.socket'); print(len(client.recv(1)))";
    let [_, other] = Tester::both()[..] else { return };
    let site = Site::new("");
    site.ok(&["up"]);
    let folder = site.home().join("state/sandboxes").join(site.name().as_str());
    let knock = |tester: Tester| {
        let mut client = std::process::Command::new("python3");
        tester.adopt(client.args(["-c", CLIENT]).current_dir(&folder), &folder);
        client.run()
    };
    for path in ["stack.socket", "agent.socket", "../../../..", "../../..", "../..", "..", "."] {
        std::fs::set_permissions(folder.join(path), PermissionsExt::from_mode(0o777)).unwrap();
    }
    // A keeper greets those whom it serves.
    knock(Tester::Caller).prints("1\n1\n");
    knock(other).prints("0\n0\n");
}

#[test]
fn a_keeper_holds_none_of_the_callers_descriptors() {
    let site = Site::new("");
    let script = r#"(flock 9 && "$SANDTEST" up) 9> ../lock | cat && flock --nonblock ../lock echo free"#;
    site.project.program("sh").args(["-c", script]).run().succeeds().says("free");
}

#[test]
fn a_published_port_leads_to_the_service_until_the_stack_stops() {
    let site = Site::new(
        "[network]\npublish = [8080]\n[services.web]\nrun = 'exec python3 -Eu server.py'\nport = 8080",
    );
    site.write("server.py", SERVER).write("text", "hello");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let clash = format!("{}:8080", taken.local_addr().unwrap().port());
    assert!(site.fails(3, &["up", "--publish", &clash]).contains("cannot publish port 8080"));

    let published = site.json(&["up", "--json"])["published"].clone();
    assert_eq!(site.listed()[0]["published"], published);
    let address = published[0]["host"].as_str().unwrap();
    assert!(address.starts_with("127.0.0.1:"));
    let (mut connection, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    connection.write_all(b"GET /text HTTP/1.0\r\n\r\n").unwrap();
    connection.read_to_string(&mut answer).unwrap();
    assert!(answer.ends_with("hello"), "{answer}");

    site.ok(&["stop"]);
    assert_eq!(site.listed()[0]["published"], json!([]));
}

#[test]
fn prune_spares_the_layers_of_a_stopped_stack() {
    let site = Site::new("[[setup]]\nrun = 'cat /proc/sys/kernel/random/uuid > stamp'\ninputs = []");
    site.ok(&["up"]);
    let stamp = site.exec("cat stamp");
    site.ok(&["prune"]);
    site.ok(&["stop"]);
    site.ok(&["prune"]);
    site.ok(&["up"]);
    assert_eq!(site.exec("cat stamp"), stamp);
    site.ok(&["down"]);
    site.ok(&["prune"]);
    assert_ne!(site.sh("cat stamp"), stamp);
}

#[test]
fn ls_shows_a_limit_only_if_it_is_in_force() {
    let site = Site::new("");
    let said = site.outcome(&["up", "--memory", "64MiB"]).stderr;
    let limit = &site.listed()[0]["limits"]["memory"];
    if said.contains("the memory limit is not in force") {
        assert!(limit.is_null());
        return skip("the half of this test that needs a memory cgroup");
    }
    assert_eq!(limit, 64 << 20);
    assert!(site.ok(&["ls"]).contains("memory 64.0 MiB"));
    site.ok(&["down"]);
    site.write("sandtest.toml", "[services.a]\nport = 1\nrun = ['python3', '-c', 'b\"x\" * (1 << 28)']");
    assert!(site.fails(3, &["up", "--memory", "64MiB"]).contains("memory limit"));
}
