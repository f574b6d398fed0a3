//! What leaves, what does not, and what the user is told.

use super::server::{Server, echo};
use crate::support::{Project, Run, Tester};

const TEST_FILE: &str = "tests/call.sandtest.yaml";

/// A project whose one test runs `script`, after `stubs`.
fn calling(config: &str, stubs: &str, script: &str) -> Project {
    let project = Project::new(&[("sandtest.toml", config)]);
    project.write(
        TEST_FILE,
        format!("stubs: {stubs}\ntests: [{{ name: call, steps: [{{ run: {script:?} }}] }}]"),
    );
    project
}

#[test]
fn only_what_is_allowed_leaves() {
    let (allowed, other) = (Server::start(echo), Server::start(echo));
    let script = format!("curl -sSk https://{}/in; curl -sSk https://{}/out", allowed.host(), other.host());
    for tester in Tester::both() {
        let project = Project::of(tester, &[]);
        let outcome = project.sandtest(&["run", "--allow", &allowed.host(), "--", "sh", "-c", &script]);
        assert_ne!(outcome.code, 0);
        outcome
            .says("GET /in")
            .never_says("GET /out")
            .says(&format!("add \"{}\" to [network] allow", other.host()));
    }
    assert_eq!(other.requests(), [""; 0]);
}

#[test]
fn allowed_tls_is_untouched_beside_a_stub_for_another_host() {
    let server = Server::start(echo);
    // Only the server's own certificate is trusted, so ours would fail.
    let project = calling(
        &format!("network.allow = [\"{}\"]", server.host()),
        "[{ name: other, request: 'GET https://api.example.com/*', respond: {} }]",
        &format!("curl -sS --cacert server.pem --capath /none https://{}/", server.host()),
    );
    project.write("server.pem", std::fs::read(&server.certificate).unwrap());
    project.sandtest(&["test"]).succeeds();
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_stub_wins_over_allow_and_the_real_host_is_verified_for_the_rest() {
    let server = Server::start(echo);
    let project = calling(
        &format!("network.allow = [\"{}\"]", server.host()),
        "[{ name: any host, request: GET /stubbed, respond: {} }]",
        &format!("curl -sS https://{0}/stubbed https://{0}/real", server.host()),
    );
    project.sandtest(&["test"]).exits(1).says("TLS with the real host failed");
    server.sandtest(&project, &["test"]).run().succeeds();
    assert!(matches!(&server.requests()[..], [request] if request.starts_with("GET /real ")));
}

#[test]
fn the_stub_that_a_refusal_offers_answers_the_call() {
    let script = "curl -sSf -d a=1 'https://api.example.com/v1/charges?page=2'";
    let project = calling("", "[{ name: near, when: { body: a=2 }, respond: {} }]", script);
    let refusal = project.sandtest(&["test"]).exits(1).says("POST https://api.example.com/v1/charges?page=2");
    let refusal = refusal.says("The stub `near` did not match").stdout;

    let offered = refusal.lines().skip_while(|line| !line.contains("- name: \"api.example.com\"")).take(3);
    let offered: String = offered.flat_map(|line| ["\n", line]).collect();
    assert!(offered.contains("respond"), "{refusal}");
    calling("", &offered, script).sandtest(&["test"]).succeeds();
}

#[test]
fn a_client_with_its_own_roots_is_pointed_to_stub_url() {
    let elsewhere = Server::start(echo);
    for script in [
        "curl -sS --cacert roots.pem --capath /none https://api.example.com/",
        "env -u NODE_EXTRA_CA_CERTS -u SSL_CERT_FILE node --use-bundled-ca -e 'fetch(`https://api.example.com/`)'",
    ] {
        let project = calling("", "[{ name: any, respond: {} }]", script);
        project.write("roots.pem", std::fs::read(&elsewhere.certificate).unwrap());
        project
            .sandtest(&["test"])
            .exits(1)
            .says("does not trust sandtest's certificate authority")
            .says("STUB_URL");
    }
}

#[test]
fn set_up_reaches_the_callers_mirror_but_no_other_port_of_the_host() {
    let (mirror, other) = (Server::start(echo), Server::start(echo));
    let step = format!("curl -sSk $PIP_INDEX_URL >fetched && ! curl -sSk https://{}/", other.host());
    let project = Project::new(&[("sandtest.toml", &format!("[[setup]]\nrun = '{step}'"))]);
    let url = format!("https://{}/simple", mirror.host()).replace("host.sandtest.internal", "127.0.0.1");
    let script = "cat fetched; echo \"mirror=$PIP_INDEX_URL.\"";
    let outcome = project.command(&["run", "--", "sh", "-c", script]).env("PIP_INDEX_URL", url).run();
    outcome.succeeds().says("GET /simple").says("mirror=.");
    assert_eq!(other.requests(), [""; 0]);
}

#[test]
fn stubs_are_trusted_after_a_resume() {
    let project = Project::new(&[
        ("sandtest.toml", "network.stubs = \"stubs.yaml\""),
        ("stubs.yaml", "[{ name: any, respond: { body: stubbed } }]"),
    ]);
    let call = r#""$SANDTEST" up >&2 && "$SANDTEST" exec -- curl -sS https://api.example.com/"#;
    let script = format!(r#"{call} && "$SANDTEST" stop >&2 && {call}; "$SANDTEST" down >&2"#);
    project.program("sh").args(["-c", &script]).run().prints("stubbedstubbed");
}
