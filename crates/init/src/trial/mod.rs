//! Starts the stack, and finds out what the app does in it.

mod client;
mod database;
pub(crate) mod login;
mod operations;
pub(crate) mod preload;
mod startup;

use std::time::{Duration, Instant};

use sandtest_spec::Config;
use sandtest_spec::config::Writes;
use sandtest_spec::openapi::Document;
use sandtest_stack::{Error, LogQuery, Plan, Stack, step_title};
use sandtest_store::{Progress, Store};

use self::client::{Client, Request};
pub(crate) use self::database::{Checks, Reach};
pub(crate) use self::startup::explore;
use crate::draft::{Draft, Sql};
use crate::first_tests::from_openapi::Trial;
use crate::mend::{Failure, Stage};
use crate::routes::{Routes, is_health_check};

/// When the search for paths that respond ends.
const ENOUGH_PATHS: usize = 12;
const MAX_REQUESTS: usize = 1000;
const SEARCH_TIME: Duration = Duration::from_secs(20);
const WARM_UP: Duration = Duration::from_secs(8);
/// How many lines of the log are searched for the cause of a failure, and how many are shown.
const LOG_LINES: (usize, usize) = (200, 30);

/// A path that gives a 2xx response to `GET`.
#[derive(Clone, Debug)]
pub(crate) struct Success {
    pub path: String,
    pub status: u16,
    pub is_redirected: bool,
    /// Whether it runs SQL on the stack's database.
    pub runs_queries: bool,
}

/// What the first tests are made of.
#[derive(Default)]
pub(crate) struct Findings {
    pub successes: Vec<Success>,
    pub checks: Checks,
    pub reach: Option<Reach>,
    /// Where the OpenAPI document is, and how its operations fared.
    pub operations: Option<(String, Vec<Trial>)>,
    pub login: Option<Vec<login::Step>>,
    pub doubts: Vec<String>,
}

/// What to look for in the running app.
pub(crate) struct Search<'a> {
    pub routes: &'a Routes,
    /// Paths that are known to respond. Without any, the routes are searched.
    pub paths: Vec<String>,
    /// The project's own OpenAPI file, for an app that serves none.
    pub document: Option<&'a (String, Document)>,
    /// Whether to try what only tests need: the document's operations and a login.
    pub wants_tests: bool,
}

/// Starts the stack as `sandtest test` would. It fails unless a request gets a 2xx response, or there is no app.
pub(crate) async fn run(
    plan: &Plan,
    search: Search<'_>,
    store: &Store,
    progress: &Progress,
) -> Result<Findings, Error> {
    let stack = Stack::start(plan.clone(), store, progress).await?;
    let findings = examine(&stack, &plan.config, search).await;
    stack.close().await;
    findings
}

async fn examine(stack: &Stack, config: &Config, search: Search<'_>) -> Result<Findings, Error> {
    let mut findings = Findings::default();
    let start = stack.cursors().await?;
    if config.default_service().is_some() {
        let paths = match search.paths {
            paths if !paths.is_empty() => paths,
            // A request that the code does not show to be harmless must not reach anything real.
            _ if is_isolated(config) => search.routes.candidates(),
            _ => search.routes.known.iter().cloned().chain(["/".into()]).collect(),
        };
        let (successes, refusals) = find_successes(stack, &paths).await?;
        if successes.is_empty() {
            findings.doubts.push(no_success(stack, &refusals).await?.message);
            return Ok(findings);
        }
        findings.successes = successes;
    }
    findings.checks = Checks::run(stack, config).await?;
    if search.wants_tests && !findings.successes.is_empty() {
        let served = operations::find_document(stack, &search.routes.documents, &mut findings.doubts).await?;
        let document = served.as_ref().or(search.document);
        if is_isolated(config) {
            findings.login =
                login::attempt(stack, search.routes, document.map(|(_, document)| document)).await?;
        }
        findings.reach = Reach::find(stack, config, &findings, start).await?;
        if let Some((place, document)) = document {
            let trials =
                operations::try_each(stack, document, is_isolated(config), findings.login.is_some()).await?;
            findings.operations = Some((place.clone(), trials));
        }
    } else {
        findings.reach = Reach::find(stack, config, &findings, start).await?;
    }
    Ok(findings)
}

/// Whether a generated request can change nothing real: no other host, and none of the user's files.
fn is_isolated(Config { sandbox, network, secrets, .. }: &Config) -> bool {
    network.allow.is_empty()
        && secrets.is_empty()
        && sandbox.writes != Some(Writes::Shared)
        && sandbox.mounts.iter().all(|mount| mount.read_only)
}

/// The paths that respond with success, and a line with any error's body for those that do not.
async fn find_successes(stack: &Stack, paths: &[String]) -> Result<(Vec<Success>, Vec<String>), Error> {
    let (mut successes, mut refusals) = (Vec::<Success>::new(), Vec::new());
    // A single-page app has one response for every path, which says nothing about that path.
    let fallback = Client::new(stack).await?.send(&Request::get("/sandtest-no-such-path")).await;
    let started = Instant::now();
    for path in paths.iter().take(MAX_REQUESTS) {
        let (client, request) = (Client::new(stack).await?, Request::get(path));
        let (mut reply, has_queried) = watch_queries(stack, client.send(&request)).await?;
        // An app may listen before it is ready.
        while reply.status == 503 && started.elapsed() < WARM_UP {
            tokio::time::sleep(startup::POLL).await;
            reply = client.send(&request).await;
        }
        let is_fallback = fallback.is_success() && reply.body == fallback.body && path != "/";
        // Pages behind a login all lead to the same one.
        let is_repeat = reply.is_redirected && !successes.is_empty();
        if reply.is_success() && !is_fallback && !is_repeat {
            // The app may be running queries of its own, such as to make its tables.
            let runs_queries = has_queried
                && !reply.is_redirected
                && !watch_queries(stack, tokio::time::sleep(startup::POLL)).await?.1
                && watch_queries(stack, client.send(&request)).await?.1;
            successes.push(Success {
                path: path.clone(),
                status: reply.status,
                is_redirected: reply.is_redirected,
                runs_queries,
            });
        } else if !reply.is_success() && (reply.status != 404 || path == "/" || is_health_check(path)) {
            refusals.push(format!("GET {path} → {reply}"));
        }
        if successes.len() == ENOUGH_PATHS
            || started.elapsed() > SEARCH_TIME
            || !stack.exits().await?.is_empty()
        {
            break;
        }
    }
    Ok((successes, refusals))
}

/// The result of `work`, and whether the app ran any query meanwhile.
async fn watch_queries<T>(stack: &Stack, work: impl Future<Output = T>) -> Result<(T, bool), Error> {
    let before = stack.tally().await?.unwrap_or_default();
    let result = work.await;
    let ran = stack.tally().await?.and_then(|now| now.since(&before));
    Ok((result, ran.is_ok_and(|count| *count.start() > 0)))
}

async fn no_success(stack: &Stack, refusals: &[String]) -> Result<Failure, Error> {
    let shown = refusals.iter().take(5).map(|refusal| format!("\n  {}", crate::first_line(refusal)));
    let headline = format!("the app started, but no request got a 2xx response{}", String::from_iter(shown));
    let mut failure = failure(stack, Stage::App, headline).await?;
    failure.output.extend(refusals.iter().take(5).map(|refusal| format!("\n{refusal}")));
    Ok(failure)
}

/// A failure with the end of the stack's log.
async fn failure(stack: &Stack, stage: Stage, headline: String) -> Result<Failure, Error> {
    let lines = log(stack, LOG_LINES.0).await?;
    let shown = lines[lines.len().saturating_sub(LOG_LINES.1)..].iter().map(|line| format!("\n  | {line}"));
    let tail = if lines.is_empty() {
        "\nIt printed nothing.".into()
    } else {
        format!("\nIts last output:{}", String::from_iter(shown))
    };
    Ok(Failure { stage, output: format!("{headline}\n{}", lines.join("\n")), message: headline + &tail })
}

async fn log(stack: &Stack, count: usize) -> Result<Vec<String>, Error> {
    let page = stack.logs(LogQuery { tail: Some(count), ..LogQuery::default() }).await?;
    Ok(page.lines.into_iter().map(|line| line.text).collect())
}

/// Sorts the error of a start by the part of the draft that it is about.
pub(crate) fn failed_start(error: &Error, draft: &Draft) -> Failure {
    let message = error.to_string();
    let service = |name: &str| {
        if draft.web().is_some_and(|web| web.name == name) { Stage::App } else { Stage::Service(name.into()) }
    };
    let step = |what: &str| {
        draft
            .tools
            .setup
            .iter()
            .position(|step| what.ends_with(&format!("`{}`", step_title(&step.value.run))))
    };
    let mentions = |item: Option<&Sql>| item.is_some_and(|item| message.contains(&step_title(item.text())));
    let database = draft.database();
    let stage = match error {
        Error::StepFailed { what, .. } => step(what).map_or(Stage::Download, Stage::Setup),
        Error::ServiceExited { exit, .. } => service(&exit.service),
        Error::NotReady(not_ready) => service(not_ready.service()),
        Error::Resource(_) if mentions(database.and_then(|it| it.seed.as_ref()).map(|seed| &seed.value)) => {
            Stage::Seed
        }
        Error::Resource(_) if mentions(database.and_then(|it| it.migrations.value.as_ref())) => {
            Stage::Migration
        }
        _ => Stage::Download,
    };
    Failure { stage, output: message.clone(), message }
}
