//! `--record` and `replay`.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use super::server::Server;
use crate::support::{PATIENCE, Project, Run};

const TEST_FILE: &str = "tests/replay.sandtest.yaml";
const RECORDING: &str = "tests/recorded/real.json";

fn project(server: &Server, tests: &str) -> Project {
    let host = server.host();
    let config = format!("network.allow = [\"{host}\"]\nenv.REAL = \"https://{host}\"");
    let stubs =
        format!("stubs: [{{ name: real, request: '* https://{host}/*', replay: recorded/real.json }}]");
    Project::new(&[("sandtest.toml", &config), (TEST_FILE, &format!("{stubs}\ntests:{tests}"))])
}

fn head(client: &mut dyn Write, kind: &str) -> io::Result<()> {
    static SERIAL: AtomicUsize = AtomicUsize::new(0);
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
    write!(
        client,
        "HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nConnection: close\r\nX-Request-Id: {serial}\r\n\
         Set-Cookie: session=cookie-{serial}; Secure\r\n\r\n"
    )
}

/// Sends its second event only once the client says that it has the first, so a held chunk is a deadlock.
fn slow_stream() -> Server {
    let (seen, has_seen) = mpsc::channel();
    let has_seen = Mutex::new(has_seen);
    Server::start(move |request, client| {
        if request.starts_with("GET /seen") {
            seen.send(()).unwrap();
            return head(client, "text/plain");
        }
        head(client, "text/event-stream")?;
        write!(client, "data: first\n\n")?;
        client.flush()?;
        has_seen.lock().unwrap().recv_timeout(PATIENCE).unwrap();
        write!(client, "data: you sent key-0123456789\n\n")
    })
}

/// Responds with `<1>`, then `<2>`, and so on.
fn counter() -> Server {
    let count = AtomicUsize::new(1);
    Server::start(move |_, client| {
        head(client, "text/plain")?;
        write!(client, "<{}>", count.fetch_add(1, Ordering::Relaxed))
    })
}

const STREAM_TEST: &str = r#"
  - name: stream
    steps:
      - run: |
          curl -sSN -H 'Authorization: Bearer key-0123456789' -d '{"prompt": "Hello"}' "$REAL/chat?api_key=in-the-url" |
            { read -r first; curl -sS "$REAL/seen"; echo "$first"; cat; }
        expect: { stdout: { $regex: "^data: first\n\ndata: you sent \\S+\n\n$" } }
"#;

#[test]
fn a_slow_stream_is_recorded_without_delay_and_replayed_with_the_server_gone() {
    let server = slow_stream();
    let project = project(&server, STREAM_TEST);
    project.sandtest(&["test"]).exits(1).says("there is no recording at");
    assert_eq!(server.requests(), [""; 0]);

    server.sandtest(&project, &["test", "--record"]).run().succeeds();
    let recording = project.read(RECORDING);
    insta::assert_snapshot!("stream", recording.replace(&server.host(), "HOST"));
    server.sandtest(&project, &["test", "--record"]).run().succeeds();
    assert_eq!(project.read(RECORDING), recording);

    drop(server);
    project.sandtest(&["test"]).succeeds().says("1 passed");
    project.write(TEST_FILE, project.read(TEST_FILE).replace("Hello", "Goodbye"));
    let miss = project.sandtest(&["test"]).exits(1).says("does not have this request");
    miss.says(r#"body.json.prompt: recorded "Hello", sent "Goodbye""#);
}

#[test]
#[ignore = "tier: upgrade"]
fn a_recording_from_before_an_upgrade_is_replayed() {
    let server = slow_stream();
    let project = project(&server, STREAM_TEST);
    let mut record = project.earlier_release(&["test", "--record"]);
    record.env("SSL_CERT_FILE", server.certificate.path()).run().succeeds();
    drop(server);
    project.sandtest(&["test"]).succeeds().says("1 passed");
}

#[test]
fn tests_that_share_a_recording_keep_their_own_answers() {
    let server = counter();
    let test = |name: &str, answers: &str| {
        format!(
            "\n  - {{ name: {name}, steps: [{{ run: curl -sS $REAL $REAL, expect: {{ stdout: {answers} }} }}] }}"
        )
    };
    let project = project(&server, &(test("early", "<1><2>") + &test("late", "<3><4>")));
    for name in ["early", "late"] {
        server.sandtest(&project, &["test", "--record", name]).run().succeeds();
    }
    drop(server);
    project.sandtest(&["test"]).succeeds().says("2 passed");
}

#[test]
fn a_suites_shared_set_up_and_teardown_are_recorded_and_outlast_a_recording_of_one_case() {
    let server = counter();
    let host = server.host();
    let config = format!(
        "network = {{ allow = ['{host}'], stubs = 'stubs.yaml' }}\nsuites.sh.run = 'sh -e a.sh https://{host} > /dev/null'"
    );
    let stubs = format!("- {{ name: real, request: '* https://{host}/*', replay: real.json }}");
    let script = r#"
        api() { curl -fsS -H "Authorization: Bearer $SANDTEST_TOKEN" -d "${2-}" "$SANDTEST_URL/v1/$1"; }
        for name in $(api cases/select '{"names": ["one", "two"]}' | grep -o 'one\|two'); do
            api setup
            curl -fsS "$1/set-up/$name"
            api cases/start "{\"name\": \"$name\"}"
            curl -fsS "$1/before-reset"
            api reset
            api cases/check '{"failed": false}'
            curl -fsS "$1/teardown"
            api cases/end "{\"name\": \"$name\", \"outcome\": \"passed\"}"
        done
    "#;
    let project = Project::new(&[("sandtest.toml", &config), ("stubs.yaml", &stubs), ("a.sh", script)]);
    server.sandtest(&project, &["test", "--record"]).run().succeeds();
    server.sandtest(&project, &["test", "--record", "sh::two"]).run().succeeds();
    drop(server);
    project.sandtest(&["test"]).succeeds().says("2 passed");
    let recording = project.read("real.json");
    let kept = Vec::from_iter((1..=9).filter(|number| recording.contains(&format!("<{number}>"))));
    assert_eq!(kept, [1, 2, 3, 7, 8, 9]);
}

#[test]
fn a_test_that_fails_keeps_its_recording_while_the_others_replace_theirs() {
    let is_later = Arc::new(AtomicBool::new(false));
    let has_changed = is_later.clone();
    let server = Server::start(move |_, client| {
        head(client, "text/plain")?;
        write!(client, "{}", if has_changed.load(Ordering::Relaxed) { "second" } else { "first" })
    });
    let tests = "
  - { name: lenient, steps: [run: curl -sS $REAL/lenient] }
  - { name: strict, steps: [{ run: curl -sS $REAL/strict, expect: { stdout: first } }] }";
    let project = project(&server, tests).with_own_home();
    let bodies = || {
        let recording: serde_json::Value = serde_json::from_str(&project.read(RECORDING)).unwrap();
        let exchanges = recording["exchanges"].as_array().unwrap().iter();
        Vec::from_iter(exchanges.map(|one| format!("{} {}", one["test"], one["response"]["body"]["text"])))
    };
    server.sandtest(&project, &["test", "--record"]).run().succeeds();
    is_later.store(true, Ordering::Relaxed);

    let before = project.read(RECORDING);
    server.sandtest(&project, &["test", "--record", "strict"]).run().exits(1).says("left as they were");
    assert_eq!(project.read(RECORDING), before);
    // With `--keep`, the exchanges come from a keeper.
    server.sandtest(&project, &["test", "--record", "--keep"]).run().exits(1);
    assert_eq!(bodies(), [r#""lenient" "second""#, r#""strict" "first""#]);
}

#[test]
fn credentials_are_left_out_and_the_rest_replays_with_other_values() {
    let server = Server::start(|request, client| {
        head(client, "text/plain")?;
        let body = match request.split(' ').nth(1).unwrap() {
            "/xml" => "<Keys><Id>7</Id><SecretAccessKey>made-up-LEAK-1</SecretAccessKey></Keys>",
            "/vault" => {
                r#"{"SecretString":"{\"password\":\"made-up-LEAK-2\"}","bot_token":"made-up-LEAK-3"}"#
            }
            path => path,
        };
        write!(client, "{body}")
    });
    let tests = r#"
  - name: calls
    steps:
      - run: curl -sS "$REAL/xml" -d "<Login><Password>$$-LEAK-4</Password></Login>"
        expect: { stdout: { $regex: "^<Keys><Id>7</Id><SecretAccessKey>[^<]+</SecretAccessKey></Keys>$" } }
      - run: curl -sS "$REAL/vault" -d "user%5Bpassword%5D=$$-LEAK-5"
        expect: { json: { SecretString: { $regex: '^\{"password":"[^"]+"\}$' } } }
      - run: curl -sS "$REAL/bot$BOT_TOKEN/send"
      - run: curl -sS "$REAL/$REGION"
        expect: { stdout: "/${REGION}" }"#;
    let project = project(&server, tests);
    let variables = "env.BOT_TOKEN = '${host:BOT_TOKEN}'\nenv.REGION = '${host:REGION}'\nnetwork";
    project.edit("sandtest.toml", "network", variables);
    let mut record = server.sandtest(&project, &["test", "--record"]);
    record.envs([("BOT_TOKEN", "123:made-up-LEAK-6"), ("REGION", "eu-LEAK-7")]).run().succeeds();
    assert!(!project.read(RECORDING).contains("LEAK"), "{}", project.read(RECORDING));

    drop(server);
    project.command(&["test"]).envs([("BOT_TOKEN", "none"), ("REGION", "local")]).run().succeeds();
}

#[test]
fn a_file_that_is_no_recording_is_reported_and_left_alone() {
    let server = slow_stream();
    let project = project(&server, STREAM_TEST);
    project.write(RECORDING, r#"{"version": 99}"#);
    project.sandtest(&["test"]).exits(1).says("it has version 99");
    assert_ne!(server.sandtest(&project, &["test", "--record"]).run().says("it has version 99").code, 0);
    assert_eq!(project.read(RECORDING), r#"{"version": 99}"#);
}
