//! Every test starts on a fresh stack, unless `reset` says otherwise.

use std::collections::BTreeMap;

use super::{leaky, outcomes, project, tests_that_run, verdicts};
use crate::support::{Project, Tester};

const VALKEY: &str = "[sandbox]\npackages = ['valkey-server']\n\
                      [services.valkey]\nrun = \"valkey-server --save '' --dir /tmp\"\nport = 6379";
const PLACES: [&str; 6] = ["row", "key", "memory", "file", "project", "shm"];

/// Steps that leave marks, look for them, and start work that outlasts the test.
fn random_steps(random: &mut fastrand::Rng) -> String {
    let mut marks = BTreeMap::<_, usize>::new();
    let mut steps = Vec::new();
    for _ in 0..random.usize(0..4) {
        let place = random.choice(PLACES).unwrap();
        *marks.entry(place).or_default() += 1;
        steps.push(format!("request: GET /?mark={place}"));
    }
    // One test in three wants a mark that only another test could have left.
    let borrowed = (random.u8(..3) == 0).then(|| random.choice(PLACES).unwrap());
    for place in PLACES {
        let own = marks.get(place).copied().unwrap_or(0);
        let wanted = if borrowed == Some(place) { format!("{{ $gt: {own} }}") } else { own.to_string() };
        steps.push(format!("{{ request: GET /?count={place}, expect: {{ json: {wanted} }} }}"));
    }
    steps
        .push("{ calls: pay, expect: { count: 0 } }, { mail: ada@example.com, expect: { count: 0 } }".into());
    if random.bool() {
        steps.push(format!("request: 'GET /?;sleep=0.1,mark={},call,mail'", random.choice(PLACES).unwrap()));
    }
    steps.join(", ")
}

#[test]
fn random_leaky_tests_have_the_verdicts_that_they_have_alone() {
    let seed = std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let tests: Vec<_> = (10..20).map(|number| (format!("t{number}"), random_steps(&mut random))).collect();
    let project = leaky(Tester::Ordinary, &format!("{VALKEY}\n[tests]\nquiet = '100ms'"), &tests);
    let run = |options: &[&str]| outcomes(&project.sandtest(&[&["test", "--json"], options].concat()));

    let alone: BTreeMap<_, _> = tests.iter().flat_map(|(name, _)| run(&[name])).collect();
    for (name, steps) in &tests {
        assert_eq!(alone[name], if steps.contains("$gt") { "failed" } else { "passed" }, "{steps}");
    }
    for jobs in [None, Some(1), Some(random.u8(2..5))] {
        let options =
            [Some(format!("--shuffle={}", random.u32(..))), jobs.map(|jobs| format!("--jobs={jobs}"))];
        let options: Vec<_> = options.iter().flatten().map(String::as_str).collect();
        assert_eq!(run(&options), alone, "seed {seed}, {options:?}");
    }
    assert_ne!(run(&["--reset=database"]), alone, "seed {seed} gives tests that leak nothing");
}

#[test]
fn not_even_the_kernels_state_is_left() {
    let script = "! ipcs -m | grep -w 424242 && ipcmk -M 424242 && mkdir /run/postgresql/mark";
    let tests = tests_that_run([("a", script), ("b", script)]);
    for tester in Tester::both() {
        let project =
            Project::of(tester, &[("sandtest.toml", "[postgres]"), ("tests/a.sandtest.yaml", &tests)]);
        project.sandtest(&["test", "--jobs=1"]).succeeds();
    }
}

#[test]
fn only_a_test_that_touched_nothing_passes_its_stack_on() {
    let look = "{ sql: table boots, expect: { count: 1 } }, { sql: table marks, expect: { count: 0 } }";
    let tests = [
        ("reads", look.to_owned()),
        ("reads again", format!("{look}, {{ mail: a@example.com, expect: {{ count: 0 }} }}")),
        ("writes through a view", format!("{look}, sql: table marking")),
        ("moves a sequence", format!("{look}, {{ sql: table counting, expect: {{ rows: [n: 1] }} }}")),
        ("finds it unmoved", format!("{look}, {{ sql: table counting, expect: {{ rows: [n: 1] }} }}")),
    ];
    // A writable mount counts the starts, and rules out a stack that starts ahead of time.
    let config = "[sandbox]\nmounts = ['log:/log']\n\
                  [services.counter]\nrun = 'echo >> /log/starts; echo up; sleep 600'\nready = { log = 'up' }";
    let project = leaky(Tester::Caller, config, &tests);
    project.write("log/starts", "");
    project.write(
        "schema.sql",
        "create table marks (id serial); create table boots as select 1;
         create function mark() returns int as 'insert into marks default values returning id' language sql;
         create view marking as select mark(); create view counting as select nextval('marks_id_seq') as n",
    );
    project.sandtest(&["test"]).succeeds().says("5 passed");
    assert_eq!(project.read("log/starts").lines().count(), 3);
}

#[test]
fn a_stack_that_acted_while_it_waited_for_its_test_is_not_used() {
    let tests = [("slow", "request: GET /?sleep=4"), ("sees the call", "{ calls: pay, timeout: 10s }")];
    let project = leaky(Tester::Caller, "[env]\nAT_START = 'sleep=2,call'", &tests);
    project.sandtest(&["test", "--jobs=1"]).succeeds();
}

#[test]
fn the_option_replaces_the_configurations_reset_and_a_file_keeps_its_own() {
    let twice = tests_that_run(["first", "second"].map(|name| (name, "mkdir /tmp/mark")));
    let project = project("", &twice);
    project.write("tests/b.sandtest.yaml", format!("reset: database\n{twice}"));
    assert_eq!(
        verdicts(&project.sandtest(&["test"])),
        ["pass first", "pass second", "pass first", "FAIL second"]
    );
    let quick = project.sandtest(&["test", "--reset", "database", "tests/a.sandtest.yaml"]).exits(1);
    quick.says("Repeat: sandtest test --reset database tests/a.sandtest.yaml:3");
    project.sandtest(&["test", "--reset", "all"]).exits(2).says("database, restart, none");
    project
        .sandtest(&["test", "--verify-reset", "tests/a.sandtest.yaml"])
        .succeeds()
        .says("nothing to compare");
}

#[test]
fn a_run_that_mostly_waits_for_stacks_says_so_once() {
    let config = "[sandbox]\ncache = ['kept']\n[services.slow]\nrun = 'sleep 1.5; echo up; sleep 600'\nready = { log = 'up' }";
    let project = project(config, &tests_that_run(["a", "b", "c"].map(|name| (name, "true"))));
    let advice = "`reset = \"database\"` under [tests] would save about";
    assert_eq!(project.sandtest(&["test"]).succeeds().stderr.matches(advice).count(), 1);
    project.sandtest(&["test", "--reset=database"]).succeeds().never_says(advice);
}

#[test]
fn a_service_that_dies_as_the_last_test_ends_fails_the_run() {
    let steps = "{ request: GET /?pid, capture: { pid: $ } }, { run: kill -9 $PID, env: { PID: '${pid}' } }";
    let project = leaky(Tester::Caller, "", &[("last", steps)]);
    project.sandtest(&["test"]).exits(1).says("service `api` was killed");
}

#[test]
fn a_stack_that_cannot_start_again_breaks_the_run() {
    let config = "[sandbox]\nmounts = ['once:/once']\n\
                  [services.a]\nrun = 'mkdir /once/only && echo up && sleep 600'\nready = { log = 'up' }";
    let project = project(config, &tests_that_run([("a", "true"), ("b", "true")]));
    project.write("once/.keep", "");
    project
        .sandtest(&["test"])
        .exits(3)
        .says("cannot reset the stack for `b`")
        .says("1 passed, 0 failed, 1 not run");
}
