//! `[valkey]`.

use rustix::process::Signal;

use super::{Site, wait_until};
use crate::support::Tester;

/// Its start leaves the key `boots`, which every baseline so has once.
const APP: &str = r#"
[valkey]
[services.app]
run = 'valkey-cli -u "$REDIS_URL" incr boots && echo up && exec sleep 600'
ready = { log = "^up" }
"#;

fn cli(site: &Site, command: &str) -> String {
    site.exec(&format!("valkey-cli -u \"$REDIS_URL\" {command}")).trim().to_owned()
}

#[test]
fn what_a_test_wrote_is_gone_for_the_next_unless_reset_is_none() {
    let site = Site::sharing_caches(Tester::Ordinary, APP);
    let test = |name| {
        format!(
            "- name: {name}\n  steps:\n  \
             - {{ run: valkey-cli get boots, expect: {{ stdout: \"1\\n\" }} }}\n  \
             - {{ run: valkey-cli incr marks, expect: {{ stdout: \"1\\n\" }} }}\n  \
             - {{ run: valkey-cli -n 3 incr marks, expect: {{ stdout: \"1\\n\" }} }}\n"
        )
    };
    site.write("tests/a.sandtest.yaml", &format!("tests:\n{}", ["a", "b", "c"].map(test).concat()));
    for mode in ["--reset=restart", "--reset=database"] {
        site.outcome(&["test", "--jobs=1", mode]).succeeds().says("3 passed");
    }
    site.outcome(&["test", "--jobs=1", "--reset=none"]).exits(1).says("1 passed, 2 failed");
}

#[test]
fn reset_snapshot_stop_and_a_killed_keeper_each_keep_what_they_should() {
    let site = Site::sharing_caches(Tester::Ordinary, APP);
    site.ok(&["up"]);
    cli(&site, "set token abc ex 3600");
    cli(&site, "rpush queue one two");
    site.ok(&["snapshot", "busy"]);
    site.outcome(&["reset"]).succeeds().never_says("in full");
    assert_eq!(cli(&site, "keys '*'"), "boots");

    site.ok(&["reset", "busy"]);
    assert_eq!(cli(&site, "lrange queue 0 -1"), "one\ntwo");
    assert!((3000..=3600).contains(&cli(&site, "ttl token").parse::<u32>().unwrap()));

    site.ok(&["stop"]);
    site.ok(&["up"]);
    assert_eq!((cli(&site, "get token").as_str(), cli(&site, "get boots").as_str()), ("abc", "2"));
    cli(&site, "set last 1");
    site.signal_keeper(Signal::KILL);
    wait_until("the stack to stop", || site.status() == "stopped");
    site.ok(&["up"]);
    assert_eq!(cli(&site, "get last"), "1");

    // Loading a dump would not undo this.
    cli(&site, "config set maxmemory-policy allkeys-lru");
    site.outcome(&["reset"]).succeeds().says("restored in full");
    assert_eq!(cli(&site, "config get maxmemory-policy"), "maxmemory-policy\nnoeviction");
    assert_eq!((cli(&site, "keys '*'").as_str(), cli(&site, "get boots").as_str()), ("boots", "1"));
}

#[test]
fn a_service_may_set_a_password() {
    let config = APP.replace("&& echo up", "&& valkey-cli config set requirepass secret && echo up");
    let site = Site::sharing_caches(Tester::Caller, &config);
    site.ok(&["up"]);
    site.exec("valkey-cli -a secret set extra 1");
    site.outcome(&["reset"]).succeeds().says("restored in full");
    assert_eq!(site.exec("valkey-cli -a secret keys '*'"), "boots\n");
}

#[test]
fn a_migration_can_use_it_and_leaves_nothing_in_it_whether_cached_or_not() {
    let config = "[valkey]\n[postgres]\nmigrations = { run = 'valkey-cli -u \"$REDIS_URL\" set lock 1' }";
    let site = Site::sharing_caches(Tester::Caller, config);
    for _ in 0..2 {
        assert_eq!(site.sh("valkey-cli dbsize"), "0\n");
    }
}

#[test]
fn a_version_that_does_not_exist_and_a_service_on_its_port_are_refused() {
    let site = Site::sharing_caches(Tester::Caller, "[valkey]\nversion = 1");
    site.outcome(&["up"]).exits(2).says("sandtest.toml:2").says("choose another `version`");
    site.write("sandtest.toml", "[valkey]\n[services.cache]\nrun = 'x'\nport = 6379");
    site.outcome(&["check"]).exits(2).says("6379").says("sandtest.toml:4");
}
