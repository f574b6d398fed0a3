//! `test --name`, `test --keep` and `request`.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{events, fixture, project, steady, verdicts};
use crate::support::{Project, Run};

/// The fixture with its stack up.
fn running(options: &[&str]) -> Project {
    let project = fixture();
    project.sandtest(&[&["up"], options].concat()).succeeds();
    project
}

#[test]
fn tests_by_name_get_the_stacks_options_and_leave_no_stub_behind() {
    let up = running(&["--env", "GREETING=hello"]);
    up.sandtest(&["psql", "-c", "delete from items"]).succeeds();
    let files = ["passing/sql.sandtest.yaml", "passing/outside.sandtest.yaml"];
    for run in [(); 2].map(|()| up.command(&["test", files[0], files[1], "--name"]).start()) {
        run.finish().succeeds().says("11 passed");
    }
    up.sandtest(&["request", "POST", "/call?url=http://billing.example/charges"]).prints("the call failed");

    up.write(
        "env.yaml",
        "tests: [{ name: a, steps: [{ request: 'GET /say?body=${GREETING}', expect: { body: hello } }] }]",
    );
    up.sandtest(&["test", "env.yaml", "--name"]).succeeds();
    let crashes = up.sandtest(&["test", "failing/service.sandtest.yaml", "--name"]).exits(1);
    assert_eq!(
        verdicts(&crashes)[..2],
        ["FAIL the service exits during a request", "pass it was started again"]
    );
    crashes.says("Repeat: sandtest test --name my-proj-");
}

#[test]
fn tests_by_name_see_the_files_on_disk_and_leave_the_stack_as_it_was() {
    let config = "[postgres]\n[env]\nKEY = '${host:ONLY_AT_UP}'\n\
                  [services.web]\nrun = 'cp page /tmp; cd /tmp; python3 -m http.server 8080'\nport = 8080";
    let steps = "{ request: GET /page, expect: { body: edited } }, sql: create table t (), \
                 run: 'test $KEY = given && echo test > draft && echo test > ~/mine'";
    let project = project(config, &format!("tests: [{{ name: a, steps: [{steps}] }}]"));
    project.write("page", "first");
    project.command(&["up", "--publish", "8080"]).env("ONLY_AT_UP", "given").run().succeeds();
    project.sandtest(&["psql", "-c", "create table t as select 'by hand'"]).succeeds();
    project.sandtest(&["exec", "--", "sh", "-c", "echo mine | tee draft > ~/mine"]).succeeds();

    project.write("page", "edited");
    for mode in ["restart", "database", "none"] {
        project.sandtest(&["test", "--name", "--reset", mode]).succeeds();
    }
    let look = "psql -Atc 'table t'; cat draft ~/mine /tmp/page";
    project.sandtest(&["exec", "--", "sh", "-c", look]).prints("by hand\nmine\nmine\nfirst");
}

#[test]
fn the_name_of_another_projects_stack_is_refused() {
    let [ours, theirs] = [(); 2].map(|()| project("", "tests: [{ name: a, steps: [{ run: 'true' }] }]"));
    theirs.sandtest(&["up"]).succeeds();
    for command in ["test", "up"] {
        ours.sandtest(&[command, "--name", theirs.name().as_str()])
            .exits(2)
            .says("belongs to the project in");
    }
}

#[test]
fn a_name_needs_a_running_stack_and_no_options_for_starting_one() {
    let project = project("", "tests: [{ name: a, steps: [{ run: 'true' }] }]").with_own_home();
    project.sandtest(&["test", "--name", "nowhere"]).exits(2).says("`nowhere` not found");
    project.sandtest(&["test", "--name", "nowhere", "--no-cache"]).exits(2).says("cannot be used with");
    project.sandtest(&["request", "GET", "/"]).exits(2).says("sandtest up");
}

#[test]
fn keep_leaves_the_stack_as_the_first_failed_test_left_it() {
    let project = project(
        "[tests]\nreset = 'restart'",
        "tests:
          - { name: passes, steps: [{ run: 'true' }] }
          - { name: fails, steps: [{ run: 'echo evidence > note; false' }] }
          - { name: would reset, steps: [{ run: 'true' }] }",
    )
    .with_own_home();
    project.sandtest(&["test", "--keep", "passes"]).succeeds().never_says("still up");
    project.sandtest(&["ls", "--json"]).prints("[]\n");

    let outcome = project.sandtest(&["test", "--keep", "--json"]);
    let kept = events(&outcome).into_iter().find(|event| event["type"] == "kept").unwrap();
    let name = kept["name"].as_str().unwrap();
    let note = project.sandtest(&["exec", "--name", name, "--", "cat", "note"]);
    project.sandtest(&["down", "--name", name]).succeeds();
    note.prints("evidence\n");
    outcome.exits(1).says(r#""not_run":1"#);
}

#[test]
fn request_prints_the_body_on_stdout_and_the_head_and_trace_on_stderr() {
    let up = running(&[]);
    let echo = |arguments: &[&str]| -> Value {
        serde_json::from_str(&up.sandtest(&[&["request"], arguments].concat()).succeeds().stdout).unwrap()
    };
    let sent = echo(&["post", "/echo", "-H", "X-A: b: c", "--json", "[1.50]"]);
    assert_eq!([&sent["method"], &sent["body"]], ["POST", "[1.50]"]);
    assert_eq!([&sent["headers"]["x-a"], &sent["headers"]["content-type"]], ["b: c", "application/json"]);
    let sent =
        echo(&["PUT", "/echo", "-d", "@upload.txt", "-H", "Content-Type: text/csv", "--service", "other"]);
    assert_eq!([&sent["body"], &sent["headers"]["content-type"]], ["one\r\ntwo", "text/csv"]);
    assert_eq!(sent["headers"]["host"], "localhost:8081");
    assert_eq!(
        echo(&["GET", "/say?status=302&Location=/echo?a=1", "--follow"])["query"],
        json!({ "a": "1" })
    );

    let traced = up.sandtest(&["request", "POST", "/call?url=http://search.example/&log=searching"]);
    steady(&up).bind(|| insta::assert_snapshot!("request_trace", traced.prints("the call failed").stderr));

    let mut endless = up.command(&["request", "GET", "/events?names=first&then=hang&log=streaming"]).start();
    endless.wait_for_text("event: first");
    endless.signal(Signal::INT);
    endless.finish().exits(130).says("api | streaming");

    for (arguments, code, message) in [
        (&["GET", "/short"][..], 1, "the response was cut off"),
        (&["GET", "/hang", "--timeout", "100ms"], 1, "nothing came for 100ms"),
        (&["GET", "http://example.com/"], 2, "outside the sandbox"),
        (&["GET", "echo"], 2, "give a path such as /items"),
        (&["GET", "/", "--service", "web"], 2, "name one of these services: api, other"),
        (&["GET", "/", "-H", "A: b\r\nC: d"], 2, "invalid value"),
        (&["PUT", "/", "--json", "{"], 2, "not valid JSON"),
        (&["GET", "/crash"], 1, "the server closed the connection"),
    ] {
        up.sandtest(&[&["request"], arguments].concat()).exits(code).says(message);
    }
}
