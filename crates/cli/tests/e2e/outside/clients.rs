//! Real clients against stubs and the mail catcher. The checks are in the fixture's test files.

use crate::support::{Project, repository};

#[track_caller]
fn passes(file: &str, summary: &str) {
    // In place, because a set-up step is cached by the project's path too.
    let fixture = repository().join("crates/cli/tests/fixtures/clients");
    let file = format!("tests/{file}.sandtest.yaml");
    Project::new(&[]).sandtest(&["-C", fixture.to_str().unwrap(), "test", &file]).succeeds().says(summary);
}

#[test]
fn the_official_sdks_understand_llm_stubs() {
    passes("sdks", "3 passed, 0 failed");
}

#[test]
fn unconfigured_clients_trust_https_stubs() {
    passes("https", "6 passed, 0 failed");
}

#[test]
fn stubs_answer_and_fail_as_told() {
    passes("respond", "7 passed, 0 failed");
}

#[test]
fn authlib_and_openid_client_log_in_through_an_oidc_stub() {
    passes("oidc", "3 passed, 0 failed");
}

#[test]
fn mail_is_caught() {
    passes("mail", "1 passed, 0 failed");
}
