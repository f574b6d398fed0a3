//! The npm package with each of its runners, in a sandbox and on the host.

use std::process::Command;

use super::{fixture, on_host, outcomes, results};
use crate::support::{Project, Run, Tester, repository, tools};

/// Also those that the package's types are checked against.
const PACKAGES: &[&str] = &[
    "@playwright/test@1.66.1",
    "@types/node@20.19.25",
    "c8@12.0.0",
    "jest@30.5.2",
    "pg@8.23.1",
    "typescript@7.1.2",
    "vitest@4.1.12",
];

/// The fixture, with the runners and the package installed.
pub fn project(config: &str) -> Project {
    let project = fixture(Tester::Caller, config);
    Command::new("cp").arg("-a").arg(tools::node_modules(PACKAGES)).arg(project.path()).run().succeeds();
    project.add_folder(&repository().join("plugins/node"), "node_modules/sandtest".as_ref());
    project
}

fn check(command: &str) {
    let project = project(&format!("[suites.js]\nrun = '{command}'"));
    on_host(&project, command).run().succeeds();
    let outcome = on_host(&project, command).env("FAIL", "1").run().exits(1);
    let outcome = outcome.says("inserted into notes: id = 1, title = ");
    outcome.says("service `api` exited with code 7");

    let outcome = project.sandtest(&["test", "--json", "--env", "FAIL=1"]).exits(1);
    let expected = [
        "failed alone::crashes",
        "failed alone::fails",
        "passed alone::first",
        "passed alone::pays",
        "passed alone::second",
        "passed shared::first",
        "passed shared::second",
    ];
    assert_eq!(outcomes(&outcome), expected, "{}", outcome.stdout);
    let failure =
        results(&outcome).into_iter().find(|it| it["name"].as_str().unwrap().ends_with("fails")).unwrap();
    assert!(failure["trace"]["rows"].to_string().contains("evidence"), "{failure}");

    let filter = format!("js::{}", failure["name"].as_str().unwrap());
    assert_eq!(outcomes(&project.sandtest(&["test", "--json", &filter]).succeeds()), ["passed alone::fails"]);

    for (hook, last_case) in [("group", "alone::crashes"), ("file", "shared::second")] {
        let outcome = on_host(&project, command).env("CRASH_IN", hook).run().exits(1);
        outcome.says(&format!("::{last_case}`, service `api` exited with code 7")).never_says("fetch failed");
    }

    on_host(&project, command).env("BINARY", "/no/sandtest").run().exits(1).says("cannot run `/no/sandtest`");
    project.edit("sandtest.toml", "exec python3 app.py", "exit 3");
    on_host(&project, command).run().exits(1).says("service `api` exited with code 3");
}

#[test]
#[ignore = "tier: plugins"]
fn vitest() {
    check("node_modules/.bin/vitest run node/vitest");
}

#[test]
#[ignore = "tier: plugins"]
fn jest() {
    check("node_modules/.bin/jest node/jest");
}

#[test]
#[ignore = "tier: plugins"]
fn node_test() {
    check("node --import sandtest/node-test --test node/node.test.cjs");
}

#[test]
#[ignore = "tier: plugins"]
fn a_node_tests_own_after_hook_is_a_part_of_its_case() {
    let project = project("[suites.js]\nrun = 'node --import sandtest/node-test --test after.test.cjs'");
    let tests = r#"
        const { equal } = require("node:assert");
        const { test } = require("node:test");
        const visits = async (count) => equal((await (await fetch(`${process.env.APP_URL}/visit`)).json()).memory, count);
        test("sees its case", (t) => visits(1).then(() => t.after(() => visits(2))));
        test("fails", (t) => t.after(() => visits(9)));
        test("leaves nothing", () => visits(1));
    "#;
    project.write("after.test.cjs", tests);
    let outcome = project.sandtest(&["test", "--json"]).exits(1);
    assert_eq!(outcomes(&outcome), ["failed fails", "passed leaves nothing", "passed sees its case"]);
}

#[test]
#[ignore = "tier: plugins"]
fn playwright() {
    check("node_modules/.bin/playwright test node/playwright");
}

#[test]
#[ignore = "tier: plugins"]
fn the_package_passes_its_type_check() {
    project("")
        .shell("cp -r node_modules/sandtest package && node_modules/.bin/tsc --project package")
        .succeeds();
}

#[test]
#[ignore = "tier: plugins"]
fn chromium_in_the_sandbox_trusts_the_stubs() {
    let project = project("[suites.js]\nrun = 'node_modules/.bin/playwright test browser.test.cjs'");
    let browser = "chromium --headless --no-sandbox --disable-gpu --dump-dom https://shop.test/";
    let tests = format!(
        "stubs: [{{ name: page, request: GET https://shop.test/*, respond: {{ body: Hello }} }}]\n\
         tests: [{{ name: plain, steps: [{{ run: {browser}, timeout: 2m, expect: {{ stdout: {{ $contains: Hello }} }} }}] }}]"
    );
    project.write("tests/a.sandtest.yaml", tests);
    let test = r#"
        const { test, expect } = require("sandtest/playwright");
        test.use({ launchOptions: { executablePath: "/usr/bin/chromium" } });
        test("browses", async ({ page, sandtest }) => {
            test.setTimeout(120_000);
            await sandtest.stub({ name: "page", request: "GET https://shop.test/*", respond: { body: "Hello" } });
            await page.goto("https://shop.test/");
            await expect(page.getByText("Hello")).toBeVisible();
            await page.goto("/visit");
            await expect(page.getByText('"memory": 1')).toBeVisible();
        });
    "#;
    project.write("browser.test.cjs", test);
    project.sandtest(&["test", "--jobs", "1"]).succeeds().says("\n2 passed, 0 failed");
}
