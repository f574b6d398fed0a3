//! Real runtimes and servers, with real work after each restore.

use super::{FALLBACK, phases, test};
use crate::support::{Project, Tester, repository};

#[test]
#[ignore = "tier: runtimes"]
fn python_node_the_jvm_go_ruby_nginx_and_three_databases_go_on_after_a_restore_and_follow_the_clock() {
    let project = Project::copy(Tester::Ordinary, &repository().join("crates/cli/tests/fixtures/runtimes"));
    let outcome = test(&project, &["--jobs=1"]).succeeds().never_says(FALLBACK);
    assert!(phases(&outcome, "restore stack") >= 3, "{}", outcome.stderr);

    // The first of its two tests has a stack that was really started, and the second a restored one.
    let outcome =
        test(&project, &["--jobs=1", "clock.yaml"]).succeeds().says("\n2 passed").never_says(FALLBACK);
    assert!(phases(&outcome, "restore stack") >= 1, "{}", outcome.stderr);
}
