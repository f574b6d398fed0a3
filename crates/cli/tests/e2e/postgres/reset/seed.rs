//! Doing without a slow seed on the later stacks of a run.

use std::collections::BTreeSet;

use crate::support::Project;

/// Each time that it runs, it leaves another word.
const SLOW_SEED: &str = "select pg_sleep(0.25);
    insert into words values (translate(gen_random_uuid()::text, '0123456789-', 'ghijklmnop'));";

/// How many times the seed's result differed among four tests, each of which also writes.
fn seeds(seed: &str, app: &str) -> usize {
    let config = "postgres = { migrations = 'schema.sql', seed = 'seed.sql' }
                  services.app = { run = 'sh app.sh', ready.log = '^up' }";
    let steps = "[{ sql: 'table words', expect: { count: 1 } }, { sql: \"insert into words values ('x')\" }, \
                 { sql: \"select ('word:' || min(word))::int from words\" }]";
    let tests: String = (0..4).map(|test| format!("\n  - {{ name: t{test}, steps: {steps} }}")).collect();
    let project = Project::new(&[
        ("sandtest.toml", config),
        ("schema.sql", "create table words (word text); create table times (at timestamptz default now())"),
        ("seed.sql", seed),
        ("app.sh", &format!("{app} && echo up && exec sleep 600")),
        ("tests/a.sandtest.yaml", &format!("tests:{tests}")),
    ]);
    let outcome = project.sandtest(&["test", "--jobs=1"]).exits(1);
    let after_label = outcome.stdout.split("integer: \"word:").skip(1);
    let words: Vec<_> = after_label.filter_map(|rest| rest.split('"').next()).collect();
    assert!(words.len() >= 4, "{}", outcome.stdout);
    words.into_iter().collect::<BTreeSet<_>>().len()
}

#[test]
fn a_slow_seed_is_reused_only_where_nobody_can_tell() {
    let greets = "psql -c 'select 1'";
    assert!(seeds(SLOW_SEED, greets) < 4);
    assert_eq!(seeds(&format!("{SLOW_SEED} insert into times default values"), greets), 4);
    assert_eq!(seeds(&format!("{SLOW_SEED} alter database app set work_mem = '1MB'"), greets), 4);
    assert_eq!(seeds(SLOW_SEED, "test $(psql -Atc 'select count(*) from words') = 0"), 4);
}
