//! The messages for a wrong `sandtest.toml`.

use insta::assert_snapshot;

use super::{load_config, refusals};

#[test]
fn syntax_and_keys() {
    let inputs = [
        "[sandbox\n",
        "[env]\nA = hello",
        "[env]\nA = “hello”",
        "[env]\nA\u{a0}= 1",
        "```toml\n[env]\n```",
        "[env]\nA = 1\nA = 2",
        "[env]\nA = \"\\d\"",
        "[service.api]\nrun = 'x'",
        "[services.api]\nrun = 'x'\nprot = 1",
        "[services.api]\nport = 1",
        "[services]\nrun = 'x'",
        "[setup]\nrun = 'x'",
        "[tests]\nparallel = true",
        "sandbox.pakages = []\ntests.reset = 'databse'\n[[setup]]\nrun = ''\n[[setup]]\nrun = []",
        &format!("env.A = {}{}", "[".repeat(65), "]".repeat(65)),
    ];
    assert_snapshot!(refusals(&inputs, load_config));
}

#[test]
fn values() {
    let inputs = [
        "sandbox.image = 'https://x/y'",
        "sandbox.packages = 'jq'",
        "sandbox.root = '~/app'",
        "sandbox.root = ''",
        "sandbox.writes = 'yes'",
        "sandbox.hide = ['[a']",
        "sandbox.mounts = ['a']",
        "sandbox.mounts = ['a:b']",
        "sandbox.mounts = ['a:/x/..']",
        "sandbox.memory = 512",
        "sandbox.cpus = nan",
        "sandbox.processes = 0",
        "setup = [{ run = 'x', postgres = 'yes' }]",
        "setup = [{ run = { a = 1 } }]",
        "setup = [{ run = \"a\\u0000\" }]",
        "postgres.version = 9.6",
        "postgres.preset = 'neon'",
        &format!("postgres.user = '{}'", "u".repeat(64)),
        "postgres.settings = { 'a b' = 1 }",
        "postgres.migrations = 7",
        "postgres.seed = { run = 'x', postgres = true }",
        "services.'a/b' = { run = 'x' }",
        "services.a = { run = 'x', port = 70000 }",
        "services.a = { run = 'x', ready = '/up' }",
        "services.a = { run = 'x', port = 1, ready = 'healthz' }",
        "services.a = { run = 'x', ready = { log = '(' } }",
        "services.a = { run = 'x', ready = { log = 'a', run = 'b' } }",
        "services.a = { run = 'x', ready = {} }",
        "tests.timeout = 30",
        "tests.timeout = '0s'",
        "tests.timeout = '1000years'",
    ];
    assert_snapshot!(refusals(&inputs, load_config));
}

#[test]
fn network() {
    let inputs = [
        "network.allow = ['https://api.example.com']",
        "network.allow = ['*']",
        "network.allow = ['a.*.com']",
        "network.allow = [8080]",
        "network.allow = ['localhost:5432']",
        "network.allow = ['host.sandtest.internal']",
        "network.publish = ['a:80']",
        "secrets.KEY = 'value'",
        "secrets.KEY.hosts = []",
        "secrets.KEY.hosts = ['public']",
        "secrets.KEY.hosts = ['a.test']\nenv.KEY = 'x'",
    ];
    assert_snapshot!(refusals(&inputs, load_config));
}

#[test]
fn services() {
    let inputs = [
        "[services]\ncache.run = 'x'\napi = { run = 'x', after = ['cahce'] }",
        "[services]\na = { run = 'x', after = ['b'] }\nb = { run = 'x', after = ['a'] }",
        "[services]\na = { run = 'x', port = 1 }\nb = { run = 'x', port = 1 }",
        "[postgres]\n[services]\na = { run = 'x', port = 5432 }",
        "services.api.run = 'x'\ntests.service = 'web'",
        "services.api.run = 'x'\ntests.service = 'api'",
    ];
    assert_snapshot!(refusals(&inputs, load_config));
}

#[test]
fn variables() {
    let inputs = [
        "[postgres]\n[env]\nA = 'x${DATABSE_URL}'",
        "env.A = '${TOKEN}'",
        "env.A = '${DATABASE_URL}'",
        "env.A = '${APP_URL}'",
        "env.A = '${A}'",
        "env.A = '${B'",
        "env.A = '${B:-x}'",
        "env.A = '${host:B:-${C}}'",
        "env.A = [1]",
        "env.A = \"\\u0000\"",
        "env.'A B' = 1",
        "[env]\nA = '${B}'\nB = '${C}'\nC = '${B}'",
        "services.a = { run = 'x', env.A = '${PORT}' }",
        "[postgres]\n[[setup]]\nrun = 'x'\nenv.A = '${PGHOST}'",
        "env.A = '${PGHOST}'\n[postgres]\n[[setup]]\nrun = 'x'\nenv.B = '${A}'",
        "env.A = 'Bearer ${host:TOKEN}'",
    ];
    assert_snapshot!(refusals(&inputs, |text| load_config(text)?.check_variables(&|_| None)));
}

#[test]
fn suites_and_openapi() {
    insta::assert_snapshot!(refusals(
        &[
            "[suites]\nrun = 'pytest'",
            "[suites.'a b']\nrun = 'pytest'",
            "[suites.a]\njunit = 'a.xml'",
            "[suites.a]\nrun = 'x'\njunit = 'out/*.xml'",
            "[suites.a]\nrun = 'x'\nenv = { URL = '${APP_URL}' }",
            "[tests]\nopenapi = 'http://localhost/openapi.json'",
            "[tests]\nopenapi = '/open api'",
            "[tests]\nopenapi = '/openapi.json'",
        ],
        load_config
    ));
}
