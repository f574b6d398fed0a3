//! One suite of behaviour, which each resource passes with its usual clients in Python and in Node.

use crate::support::{Project, Tester, repository};

#[test]
#[ignore = "tier: resources"]
fn real_clients_work_for_root_and_an_ordinary_user_with_and_without_snapshots() {
    for tester in Tester::both() {
        let project = Project::copy(tester, &repository().join("crates/cli/tests/fixtures/resources"));
        project.sandtest(&["test", "--jobs=1"]).succeeds().says("\n2 passed, 0 failed\n");
        project.edit("sandtest.toml", "snapshot = false", "snapshot = true");
        let outcome = project.sandtest(&["-v", "test", "--jobs=1"]).succeeds().says("\n2 passed, 0 failed\n");
        outcome.never_says("Starting each stack anew").says("restore stack");

        // The second test fails, on a restored stack.
        project.edit("tests/python.sandtest.yaml", r#"json: "1""#, "json: null");
        project.edit("tests/behaviour.yaml", "  - request: GET ${url}\n    expect: { body: hello }\n", "");
        let mut outcome = project.sandtest(&["test", "--jobs=1"]).exits(1);
        for line in [
            r#"earlier: find marks {"filter":{"word":{"$exists":true}}} → 1 returned"#,
            "earlier: GET marks → miss",
            "earlier: publish to queue `jobs`: first",
            "\n  PutObject uploads/a/é b → 412 PreconditionFailed",
            "\n  3 × GetObject uploads/a/copy → 200",
        ] {
            outcome = outcome.says(line);
        }
    }
}
