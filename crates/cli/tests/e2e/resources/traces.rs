//! What a failure shows of Valkey's commands. The other servers' traces are checked with their real clients.

use super::{project, run_steps};
use crate::support::{Project, Run, Tester};

#[test]
fn a_failure_shows_the_commands_of_its_step_after_those_of_earlier_ones() {
    let project = project("[valkey]", &[]);
    let steps = "run: valkey-cli set list:1 old && valkey-cli del list:2
                 valkey: [SET, ours, 1]
                 run: 'for n in 1 2 3 4 5; do valkey-cli get user:$n; done; valkey-cli get list:1; false'";
    let expected = "Valkey:\n  earlier: SET list:1 old → OK\n  earlier: DEL list:2 → 0\n  \
                    5 × GET user:1 → miss\n  GET list:1 → hit: old\n";
    run_steps(&project, steps).exits(1).says(expected);
    project.write("sandtest.toml", "valkey.trace = false");
    run_steps(&project, steps).exits(1).says("at step 3").never_says("Valkey:");
}

#[test]
fn a_secret_in_a_command_is_redacted() {
    let project = project("[valkey]\n[env]\nAPI_TOKEN = '${host:TOKEN}'", &[]);
    project.write(
        "tests/a.sandtest.yaml",
        "tests: [{ name: t, steps: [run: valkey-cli set a $API_TOKEN; false] }]",
    );
    let token = "tok_5f0c2b7e9a1d4c38";
    let outcome = project.command(&["test"]).env("TOKEN", token).run();
    outcome.exits(1).says("Valkey:\n  SET a ").never_says(token);
}

#[test]
#[ignore = "tier: resources"]
fn a_wrong_cache_key_in_the_saas_example_is_explained_by_the_failure_alone() {
    let project = Project::example(Tester::Ordinary, "saas");
    project.sandtest(&["test"]).succeeds().says(" passed, 0 failed\n").never_says("each stack anew");
    let source = project.read("saas/projects.py");
    project
        .write("saas/projects.py", source.replacen(r#"kv.delete(f"projects:"#, r#"kv.delete(f"project:"#, 1));
    let outcome = project.sandtest(&["test", "the list is fresh after a create"]).exits(1);
    outcome.says("earlier: DEL project:1 → 0").says("\n  GET projects:1 → hit: []");

    project.edit("saas/billing.py", "db.refresh(tenant, with_for_update=True)", "pass");
    project.sandtest(&["test", "--repeat=2", "spent twice"]).exits(1).says("statuses: expected").says("[2] ");

    project.edit("saas/db.py", "pool_pre_ping=True", "pool_pre_ping=False");
    project
        .sandtest(&["test", "lost Postgres connections"])
        .exits(1)
        .says("got 500")
        .says("OperationalError");
}
