//! Running tests, and summarising the results briefly for an agent.

use std::io;
use std::num::NonZero;
use std::path::Path;

use sandtest_runner::report::{FailureText, Report};
use sandtest_runner::{Event, Options, Outcome, Run, Stacks, Suite, Summary, Supply, TestResult, Verdict};
use sandtest_stack::{Name, Plan, Record};
use sandtest_store::Progress;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::project;
use crate::call::Call;
use crate::failure::{Failure, Result, advice};

/// How many failures get a full report.
const MAX_REPORTS: usize = 3;
/// How many failures, or untouched operations, are listed.
const MAX_LISTED: usize = 50;
const REPORT_BYTES: usize = 8 << 10;
/// Limits on the load that one call may put on the machine.
const MAX_JOBS: u16 = 8;
const MAX_ROUNDS: u32 = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Args {
    /// Files, folders, `file:line` or parts of test or suite names. Default: all
    #[serde(default)]
    filters: Vec<String>,
    /// A test file's text, to run instead. Example: `tests: [{name: t, steps: [{request: POST /items, json:
    /// {n: 1}, expect: {status: 201, json: {n: 1}}}, {sql: select n from items, expect: {rows: [{n: 1}]}}]}]`
    yaml: Option<String>,
    /// Test with the settings and stubs of this stack from stack_up, which stays as it is
    name: Option<String>,
    /// Folder of sandtest.toml, if not the working directory
    dir: Option<String>,
    /// Stop at the first failure
    #[serde(default)]
    fail_fast: bool,
    /// Stacks to run tests on at once. Default: as many as help
    #[schemars(range(max = MAX_JOBS))]
    jobs: Option<NonZero<u16>>,
    /// Run each test this many times, to find flaky ones
    #[schemars(range(max = MAX_ROUNDS))]
    repeat: Option<NonZero<u32>>,
    /// Seed for a random order
    shuffle: Option<u64>,
}

pub(super) async fn run(call: Call, args: Args) -> Result<Value> {
    let Args { filters, yaml, name, dir, fail_fast, jobs, repeat, shuffle } = args;
    let (plan, running) = match name {
        Some(name) => {
            let (stack, record) = call.attach(&Name::new(&name)?).await?;
            if dir.is_some() || may_be_other_project(&call, &record)? {
                record.plan.check_same_project(&record.name, &project(&call, dir.as_deref()).await?)?;
            }
            (call.confine(record.plan.reloaded()?).await?, Some(stack))
        }
        None => (project(&call, dir.as_deref()).await?, None),
    };
    let (plan, suite) =
        call.blocking(move |call| load(call, &plan, &filters, yaml).map(|suite| (plan, suite))).await?;
    let files = call.settings.file_access();
    let options = Options { fail_fast, jobs, repeat, shuffle, files, ..Options::default() };
    let mut stacks =
        Stacks::new(Supply::Throwaway, plan, &call.store, &call.progress).keeping_warm(&call.server.warm);
    if let Some(running) = running {
        stacks = stacks.replicating(&running).await?;
    }

    let mut events = Events { kept: Vec::new(), progress: call.progress.clone() };
    let mut run = Run::new(&mut events);
    let result = match run.select(&suite, &options) {
        Ok(true) => run.execute(&stacks, &suite, &options).await,
        Ok(false) => Ok(()),
        Err(error) => Err(error),
    };
    let closed = stacks.close(false).await.map(drop);
    let cause = result.as_ref().err().and_then(sandtest_runner::Error::code);
    let summary = run.finish(result.and(closed), advice).map_err(Failure::new)?;
    describe(&call, &summary, events.kept).map_err(|failure| failure.caused_by(cause))
}

/// Whether the named stack may belong to a different project than the agent means. That is so if the working
/// directory has its own project, and the stack is from elsewhere and has a custom name.
fn may_be_other_project(call: &Call, Record { name, plan, .. }: &Record) -> Result<bool> {
    let (cwd, dir) = (&call.settings.cwd, &plan.config.dir);
    Ok(Plan::locate(cwd).is_ok() && !dir.starts_with(cwd) && *name != Name::for_project(dir)?)
}

fn load(call: &Call, plan: &Plan, filters: &[String], yaml: Option<String>) -> Result<Suite> {
    let open = |path: &Path| call.settings.open(path);
    match yaml {
        Some(_) if !filters.is_empty() => Err(Failure::invalid("give `filters` or `yaml`, not both")),
        Some(yaml) => Ok(Suite::inline(plan, &yaml, &open)?),
        None => Ok(Suite::load_through(plan, &plan.config.dir, filters, &open)?),
    }
}

struct Events {
    kept: Vec<Event>,
    progress: Progress,
}

impl Report for Events {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        if let Event::TestStarted(start) = event {
            self.progress.message(start.test.to_string());
        }
        self.kept.event(event)
    }
}

fn describe(call: &Call, summary: &Summary, events: Vec<Event>) -> Result<Value> {
    let (mut failures, mut unanswered, mut error_message) = (Vec::new(), Vec::new(), String::new());
    let mut reported = Vec::new();
    for event in events {
        match event {
            Event::TestFinished(TestResult { test, turn, outcome: Outcome::Failed(failure), .. }) => {
                let mut entry = json!({ "test": test.name, "at": format!("{}:{}", test.file, test.line) });
                if let Some(suite) = test.suite {
                    entry["suite"] = suite.into();
                }
                if turn.round > 1 {
                    entry["round"] = turn.round.into();
                }
                let signature = failure.signature();
                if let Some((_, first)) = reported.iter().find(|(other, _)| *other == signature) {
                    entry["sameAs"] = json!(first);
                } else if reported.len() < MAX_REPORTS {
                    reported.push((signature, test.name));
                    let report = FailureText(&failure).plain();
                    entry["report"] =
                        shorten(call, &format!("failures[{}].report", failures.len()), report).into();
                }
                failures.push(entry);
            }
            Event::Warning { message } => call.warn(message),
            Event::StackLost { reason, .. } => call.warn(format!("a stack was lost: {reason}")),
            Event::Unanswered(outbound) => unanswered.push(outbound),
            Event::Error { message } => error_message = message,
            _ => {}
        }
    }
    if failures.iter().any(|entry: &Value| entry.get("report").or(entry.get("sameAs")).is_none()) {
        call.warn(format!(
            "only the first {MAX_REPORTS} of {} failures have a report; for another, pass its `at` in `filters`",
            failures.len()
        ));
    }
    failures.truncate(MAX_LISTED);
    let mut data = json!({
        "verdict": summary.verdict,
        "passed": summary.passed,
        "failed": summary.failed,
        "skipped": summary.skipped,
        "notRun": summary.not_run,
        "durationMs": summary.duration.as_millis(),
        "failures": failures,
        "unansweredCalls": unanswered,
    });
    if let Some(mut coverage) = summary.openapi.clone() {
        let touched = coverage.touched();
        if coverage.untouched.len() > MAX_LISTED {
            call.warn(format!(
                "only the first {MAX_LISTED} of {} untouched operations are named",
                coverage.untouched.len()
            ));
            coverage.untouched.truncate(MAX_LISTED);
        }
        data["openapi"] = json!(coverage);
        data["openapi"]["touched"] = touched.into();
    }
    match summary.verdict {
        Verdict::Passed | Verdict::Failed => Ok(data),
        _ => Err(Failure::new(error_message).details(data)),
    }
}

/// Cuts the middle out of a long report, because its start has the mismatch and its end has the log lines.
fn shorten(call: &Call, field: &str, report: String) -> String {
    if report.len() <= REPORT_BYTES {
        return report;
    }
    let head = &report[..report.floor_char_boundary(REPORT_BYTES / 2)];
    let tail = &report[report.ceil_char_boundary(report.len() - REPORT_BYTES / 2)..];
    call.note_cut(field, head.len() + tail.len(), report.len() as u64);
    format!("{head}\n[cut here; stack_up and stack_request show the whole response]\n{tail}")
}
