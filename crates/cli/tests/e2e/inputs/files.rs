//! Files that would take all memory, stack or time.

use super::{TESTS, capped, write_hole};
use crate::support::Project;

const SERVICE: &str = "[services.api]\nrun = 'serve'\nport = 8080\n";
const ANSWERS_WITH_S0: &str = "
openapi: 3.1.0
paths: { /: { get: { responses: { 200: { content: { application/json: { schema: { $ref: '#/s0' } } } } } } } }
";

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

fn project(config: &str, tests: &str) -> Project {
    Project::new(&[("sandtest.toml", &format!("{SERVICE}{config}")), (TESTS, tests)])
}

fn with_step(keys: &str) -> String {
    format!("tests: [{{ name: t, steps: [{{ request: GET /, {keys} }}] }}]\n")
}

#[test]
fn a_file_that_is_too_large_is_not_read() {
    for (config, name, said) in [
        ("", "sandtest.toml", "sandtest.toml is larger than 1 MiB"),
        ("", TESTS, "a.sandtest.yaml is larger than 16 MiB"),
        ("env_file = 'big'", "big", "big is larger than 16 MiB"),
        ("[network]\nstubs = 'big'", "big", "big is larger than 16 MiB"),
        ("[tests]\nopenapi = 'big'", "big", "big is larger than 16 MiB"),
        ("[postgres]\nseed = 'big'", "big", "big: is larger than 1 GiB"),
    ] {
        let project = project(config, &with_step(""));
        write_hole(&project, name, 2 << 30);
        capped(&project, "sandtest check").exits(2).says(said);
    }
    let serve = "sandtest exec-server --listen ws://127.0.0.1:0 --token-file /dev/zero";
    capped(&project("", ""), serve).exits(2).says("it is larger than 16 KiB");
}

#[test]
fn a_small_test_file_cannot_grow_without_end() {
    let seed = "x".repeat(1 << 16);
    let aliases =
        format!("vars:\n  a0: &a0 [1]\n{}", lines(60, |n| format!("  a{0}: &a{0} [*a{n}, *a{n}]", n + 1)));
    let doubled = lines(7, |n| format!("  a{}: ${{a{n}}}${{a{n}}}", n + 1));
    let large = format!("vars:\n  a0: {seed}\n{doubled}");
    let copies = "'${a7}',".repeat(1000);
    for (tests, said) in [
        (aliases, "counting aliases"),
        ("- ".repeat(100_000), "nested more than 64 deep"),
        ("[".repeat(100_000), "recursion limit"),
        (large.clone() + &with_step("body: '${a7}${a7}${a7}'"), "grows past 16 MiB"),
        (large.clone() + &with_step(&format!("json: [{copies}]")), "variables have put in more than"),
        (
            large.clone() + &with_step(&format!("expect: {{ json: [{copies}] }}")),
            "variables have put in more than",
        ),
        (large + &lines(1000, |n| format!("  b{n}: ${{a7}}")), "variables have put in more than"),
        (with_step("expect: { body: { $regex: '(a{1000}){1000}' } }"), "compiles to more than 10 MiB"),
        (with_step(&format!("capture: {{ a: '$[?{}' }}", "(".repeat(100_000))), "at most 8 filters"),
        (with_step("capture: { a: $..*..*..*..*..* }"), "`..` at most 4 times"),
    ] {
        capped(&project("", &tests), "sandtest check").exits(2).says(said);
    }
}

#[test]
fn nor_can_a_configuration() {
    let doubled = lines(7, |n| format!("A{} = '${{A{n}}}${{A{n}}}'", n + 1));
    let copies = lines(1000, |n| format!("B{n} = '${{A7}}'"));
    for (config, said) in [
        (format!("env = {}", "[".repeat(100_000)), "max recursion depth"),
        (
            format!("[env]\nA0 = '{}'\n{doubled}{copies}", "x".repeat(1 << 16)),
            "variables have put in more than",
        ),
        (lines(1000, |n| format!("[services.s{n}]\nrun = 'x'")), "more than 1000 services"),
    ] {
        capped(&project(&config, &with_step("")), "sandtest check").exits(2).says(said);
    }
}

#[test]
fn an_openapi_schema_cannot_be_made_of_ever_more() {
    let project = project("[tests]\nopenapi = 'api.yaml'", &with_step(""));
    let chain = lines(2000, |n| format!("s{n}: {{ allOf: [{{ $ref: '#/s{}' }}] }}", n + 1));
    project.write("api.yaml", format!("{ANSWERS_WITH_S0}{chain}"));
    capped(&project, "sandtest check").exits(2).says("is made of more than 1000 others");
}

#[test]
fn nor_lead_through_ever_more() {
    let project = project("[tests]\nopenapi = 'api.yaml'", &with_step(""));
    let chain = lines(2000, |n| format!("s{n}: {{ anyOf: [{{ $ref: '#/s{}' }}] }}", n + 1));
    project.write("api.yaml", format!("{ANSWERS_WITH_S0}{chain}s2000: {{}}"));
    capped(&project, "sandtest check").exits(2).says("leads through more than 128 others");
}

#[test]
#[ignore = "tier: memory"]
fn many_large_regular_expressions_are_refused() {
    let large = |number| format!("(a{{1000}}){{200}}{number}");
    let matchers = lines(1000, |n| format!(" {{ $regex: '{}' }},", large(n)));
    let services = lines(900, |n| format!("[services.s{n}]\nrun = 'x'\nready.log = '{}'", large(n)));
    let patterns = lines(1000, |n| format!("    p{n}: {{ pattern: '{}' }}", large(n)));
    for (config, keys) in [
        ("", format!("expect: {{ json: [{matchers}] }}")),
        (&services, "service: api".to_owned()),
        ("[tests]\nopenapi = 'api.yaml'", String::new()),
    ] {
        let project = project(config, &with_step(&keys));
        project.write("api.yaml", format!("{ANSWERS_WITH_S0}s0:\n  properties:\n{patterns}"));
        capped(&project, "sandtest check").exits(2).says("regular expressions compile to more than 256 MiB");
    }
}

#[test]
#[ignore = "tier: memory"]
fn nor_may_they_be_spread_over_a_files_steps() {
    let steps = lines(1000, |n| {
        format!("  - {{ request: GET /, expect: {{ body: {{ $regex: '(a{{1000}}){{200}}{n}' }} }} }}")
    });
    let project = project("", &format!("tests:\n- name: t\n  steps:\n{steps}"));
    capped(&project, "sandtest check").exits(2).says("regular expressions compile to more than 2048 MiB");
}

#[test]
fn includes_come_to_an_end() {
    let project = project("[postgres]\nseed = '0.sql'", &format!("include: 0.yaml\n{}", with_step("")));
    for number in 0..100 {
        project.write(format!("{number}.sql"), format!("\\i {}.sql\n", number + 1));
        project.write(format!("tests/{number}.yaml"), format!("include: {}.yaml\n", number + 1));
    }
    let outcome = capped(&project, "sandtest check").exits(2);
    outcome.says("0.sql: includes files more than 64 deep").says("more than 64 files are included");
}
