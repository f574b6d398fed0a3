//! `--shard`, `--shuffle` and `--repeat`.

use super::{events, named, of_type, project, tests_that_run};
use crate::support::Project;

/// Six tests that stand alone, and three that build on each other.
fn nine_tests() -> Project {
    let project = project("", &tests_that_run(["a", "b", "c", "d", "e", "f"].map(|name| (name, "true"))));
    let chain = tests_that_run(["x", "y", "z"].map(|name| (name, "true")));
    project.write("tests/chain.sandtest.yaml", format!("reset: none\n{chain}"));
    project
}

fn order(project: &Project, options: &[&str]) -> String {
    let outcome = project.sandtest(&[&["test", "--json", "--jobs=1"], options].concat()).succeeds();
    named(&events(&outcome), "test_finished").concat()
}

#[test]
fn shards_part_the_tests_by_the_files_alone() {
    let project = nine_tests();
    assert_eq!(
        ["1/3", "2/3", "3/3"].map(|shard| order(&project, &["--shard", shard])),
        ["adxyz", "be", "cf"]
    );
    let listed = project.sandtest(&["test", "--list", "--shard", "2/3"]);
    listed.prints("tests/a.sandtest.yaml:3: b\ntests/a.sandtest.yaml:6: e\n");

    project.sandtest(&["test", "--shard", "8/8"]).exits(4).says("these tests fill 7 shards");
    for wrong in ["0/2", "3/2", "1/0", "1", "a/b", "1/2/3"] {
        project.sandtest(&["test", "--shard", wrong]).exits(2).says("write K/N");
    }
}

#[test]
fn a_seed_gives_the_same_order_anywhere() {
    let (project, elsewhere) = (nine_tests(), nine_tests());
    let outcome = project.sandtest(&["test", "--json", "--jobs=1", "--shuffle"]).succeeds();
    let events = events(&outcome);
    let seed = of_type(&events, "shuffled").next().unwrap()["seed"].to_string();
    assert_eq!(order(&elsewhere, &["--shuffle", &seed]), named(&events, "test_finished").concat());

    let twice = order(&project, &["--shuffle", "7", "--repeat", "2"]);
    let (first, second) = twice.split_at(9);
    assert!(first != second && first != "abcdefxyz" && twice.matches("xyz").count() == 2, "{twice}");
    assert_eq!(order(&project, &["tests/a.sandtest.yaml", "--shuffle", "7"]), first.replace("xyz", ""));

    project.sandtest(&["test", "--shuffle", "7"]).succeeds().says("For this order again: --shuffle 7");
    project.sandtest(&["test", "--shuffle", "tests"]).exits(2).says("a filter goes before");
}

#[test]
fn repeat_counts_every_round_and_shows_the_one_that_failed() {
    let flaky = tests_that_run([("flaky", "echo >> /tmp/n; [ $(wc -l < /tmp/n) != 2 ]")]);
    let project = project(
        "tests.reset = 'database'",
        &format!("{flaky}- {{ name: later, skip: not yet, steps: [run: x] }}"),
    );
    let outcome = project.sandtest(&["test", "--repeat", "3", "--junit", "junit.xml"]).exits(1);
    outcome.says("\nFAIL flaky [round 2]\n").says("\n2 passed, 1 failed, 1 skipped\n");
    assert!(project.read("junit.xml").contains(r#"name="flaky [round 3]""#));

    let endless = project.sandtest(&["test", "flaky", "--repeat", "4000000000", "--fail-fast", "-j1"]);
    endless.exits(1).says("1 passed, 1 failed, 3999999998 not run");
}
