//! Smoke tests, which need little knowledge of the app.

use sandtest_spec::Config;
use sandtest_spec::config::Ready;

use super::{Step, Test, checks, file, literal, login, quote};
use crate::routes::{Routes, is_health_check};
use crate::trial::{Findings, Reach, Success};

const MAX_ROUTES: usize = 5;

const HEADING: &[&str] = &[
    "Written by `sandtest init`, to show that the stack works. A test of your own looks like this:",
    "  - name: an item can be added",
    "    steps:",
    "      - request: POST /items",
    "        json: { name: pen }",
    "        expect: { status: 201, json: { name: pen } }",
];

/// Tests for what the running app was seen to do. `has_sqlite` says whether it could do without the stack's database.
pub(crate) fn tried(config: &Config, findings: &Findings, has_sqlite: bool) -> Option<String> {
    let mut successes: Vec<_> = findings.successes.iter().collect();
    successes.sort_by_key(|it| (!is_health_check(&it.path), !it.runs_queries));
    successes.truncate(MAX_ROUTES);
    let mut tests: Vec<_> =
        successes.iter().map(|success| test(name(success), vec![request(success)])).collect();
    let shows_database = successes.iter().any(|success| success.runs_queries);
    let may_use_sqlite = has_sqlite && findings.reach == Some(Reach::Unreached);
    if !shows_database && (findings.checks.is_connected || may_use_sqlite) {
        // An app may connect only when a request needs it.
        let requests = findings.successes.iter().map(request).collect();
        tests.extend(connection(config, requests));
    }
    tests.extend(tables(config).filter(|_| findings.checks.has_tables));
    tests.extend(findings.login.as_deref().map(login::test));
    (!tests.is_empty()).then(|| file(HEADING, &tests))
}

/// Tests for what the code suggests, for an app that has not run. `has_tables` says whether anything migrates.
pub(crate) fn untried(
    config: &Config,
    routes: &Routes,
    has_tables: bool,
    has_sqlite: bool,
) -> Option<String> {
    let mut tests = Vec::new();
    if let Some((service, _)) = config.default_service() {
        let ready = if let Ready::Http(path) = &config.services[service].ready { Some(path) } else { None };
        // The framework's documentation page is preferred to `/`, which may be a front end that is not built.
        let first = ready.or(routes.known.first()).or(routes.documents.last()).map_or("/", String::as_str);
        let success = vec![get(first), ("follow", "true".into())];
        tests.push(test(format!("GET {} responds", literal(first)), vec![success.clone()]));
        for path in routes.known.iter().filter(|path| *path != first).take(MAX_ROUTES - 1) {
            let step = vec![get(path), ("expect", "{ status: { $lt: 500 } }".into())];
            tests.push(test(format!("GET {} is no server error", literal(path)), vec![step]));
        }
        let has_tool = config.migration_commands().next().is_some();
        tests.extend(connection(config, vec![success]).filter(|_| has_sqlite && !has_tool));
    }
    tests.extend(tables(config).filter(|_| has_tables));
    (!tests.is_empty()).then(|| file(HEADING, &tests))
}

fn test(name: String, steps: Vec<Step>) -> Test {
    Test { name, skip: None, steps }
}

fn tables(config: &Config) -> Option<Test> {
    // An app may listen before it has made its tables.
    let step = [checks::tables(config)?, vec![("within", "10s".into())]].concat();
    Some(test("the migrations made tables".into(), vec![step]))
}

fn connection(config: &Config, mut steps: Vec<Step>) -> Option<Test> {
    steps.push([checks::connection(config)?, vec![("within", "10s".into())]].concat());
    Some(test("the app connects to the stack's database".into(), steps))
}

fn name(success: &Success) -> String {
    let claim = if success.runs_queries { "responds from the database" } else { "responds" };
    format!("GET {} {claim}", literal(&success.path))
}

fn get(path: &str) -> (&'static str, String) {
    ("request", quote(&format!("GET {}", literal(path))))
}

fn request(Success { path, status, is_redirected, runs_queries }: &Success) -> Step {
    let follow = is_redirected.then(|| ("follow", "true".into()));
    let queries = if *runs_queries { ", queries: { $gt: 0 }" } else { "" };
    [get(path)]
        .into_iter()
        .chain(follow)
        .chain([("expect", format!("{{ status: {status}{queries} }}"))])
        .collect()
}
