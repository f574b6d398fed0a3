//! Checks that something did not happen.

use super::{leaky, outcomes};
use crate::support::{Outcome, Project, Tester};

const NO_CALL: &str = "{ calls: pay, expect: { count: 0 } }";

/// Runs tests whose names start with their right outcome.
fn judge(project: &Project, count: usize) -> Outcome {
    let outcome = project.sandtest(&["test", "--json", "--jobs=3"]);
    let outcomes = outcomes(&outcome);
    assert_eq!(outcomes.len(), count, "{}{}", outcome.stdout, outcome.stderr);
    for (name, found) in outcomes {
        assert!(name.starts_with(&found), "`{name}` {found}\n{}", outcome.stdout);
    }
    outcome
}

#[test]
fn every_kind_of_upper_bound_waits_for_what_comes_late() {
    let late = |check: &str| format!("request: 'GET /?call,mail;sleep=0.05,call,mail', {check}");
    let tests = [
        ("failed count", late("{ calls: pay, expect: { count: 1 } }")),
        ("failed lte", late("{ calls: pay, expect: { count: { $lte: 1 } }, within: 9m }")),
        ("failed list", late("{ mail: ada@example.com, timeout: 9m, expect: { messages: [subject: late] } }")),
        ("failed len", late("{ calls: pay, expect: { requests: { $len: 1 } } }")),
        ("failed not", "request: 'GET /?;sleep=0.05,call', { calls: pay, expect: { requests: { $not: { $contains: { method: POST } } } } }".into()),
        ("failed first item", late("{ calls: pay, timeout: 9m, expect: { requests: [method: GET, {}, {}] } }")),
        ("passed two", late("{ calls: pay, expect: { count: 2 } }")),
        ("passed short timeout", "{ calls: pay, timeout: 10ms, expect: { count: 0 } }".into()),
    ];
    judge(&leaky(Tester::Caller, "", &tests), tests.len());
}

#[test]
fn time_in_which_the_stack_works_does_not_count() {
    let after = |work: &str| format!("request: 'GET /?;{work},call', {NO_CALL}");
    let tests = [
        ("failed computing", after("compute=1.2")),
        ("failed querying", after("query=1.5")),
        ("failed calling", after("call=slow.example/")),
    ];
    let project = leaky(Tester::Caller, "", &tests);
    let slow = "stubs: [{ name: slow, request: POST http://slow.example/, respond: { delay: 1500ms } }, ";
    project.edit("tests/a.sandtest.yaml", "stubs: [", slow);
    judge(&project, tests.len()).says("count: expected 0, got 1").never_says("was not idle");
}

#[test]
fn a_stack_that_never_falls_idle_fails_an_upper_bound_and_no_other() {
    let busy = "request: 'GET /?call;query=600'";
    let tests = [
        ("failed bound", format!("{busy}, {{ calls: pay, timeout: 1s, expect: {{ count: 1 }} }}")),
        ("passed lower bound", format!("{busy}, {{ calls: pay, expect: {{ count: {{ $gte: 1 }} }} }}")),
    ];
    judge(&leaky(Tester::Caller, "[tests]\nquiet = '200ms'", &tests), 2)
        .says("the stack was not idle for 200ms");
}

#[test]
fn a_later_call_fails_the_check_unless_a_step_could_have_caused_it() {
    let start = format!("request: 'GET /?;await=/tmp/go,call,mail', {NO_CALL}");
    let tests = [
        ("passed caused", format!("{start}, run: touch /tmp/go, mail: ada@example.com")),
        (
            "failed at the end",
            format!("request: 'GET /?;sleep=3,call,mail', {NO_CALL}, sql: select 1, mail: ada@example.com"),
        ),
        (
            "failed before a request",
            format!("request: 'GET /?;sleep=3,call,mail', {NO_CALL}, mail: ada@example.com, request: GET /"),
        ),
    ];
    judge(&leaky(Tester::Caller, "[tests]\nquiet = '0s'", &tests), 3).says("this step passed at first");
}
