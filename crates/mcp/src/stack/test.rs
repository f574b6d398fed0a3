//! Running tests, and telling an agent how they went in few words.

use std::io;
use std::path::Path;

use sandtest_runner::report::{FailureText, Report};
use sandtest_runner::{Event, Options, Outcome, Run, Suite, Summary, TestResult, Verdict};
use sandtest_stack::{Name, Plan, Stack};
use sandtest_store::Progress;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::project;
use crate::call::Call;
use crate::failure::{Failure, Result};

/// How many failures are explained, and how many are named at all.
const EXPLAINED: usize = 3;
const NAMED: usize = 50;
const REPORT_BYTES: usize = 8 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Args {
    /// Files, folders, `file:line` or parts of test names. Default: all
    #[serde(default)]
    filters: Vec<String>,
    /// A test file's text, to run instead. Example: `tests: [{name: t, steps: [{request: POST /items, json:
    /// {n: 1}, expect: {status: 201, json: {n: 1}}}, {sql: select n from items, expect: {rows: [{n: 1}]}}]}]`
    yaml: Option<String>,
    /// Use this stack from stack_up as it runs, in place of a throwaway one. Its database is reset
    name: Option<String>,
    /// Folder of sandtest.toml, if not the working directory
    dir: Option<String>,
    /// Stop at the first failure
    #[serde(default)]
    fail_fast: bool,
}

pub(super) async fn run(call: Call, Args { filters, yaml, name, dir, fail_fast }: Args) -> Result<Value> {
    let (plan, running) = match (name, dir) {
        (Some(_), Some(_)) => return Err(Failure::invalid("give `name` or `dir`, not both")),
        (Some(name), None) => {
            let connected = call.connect(&Name::new(&name)?).await?;
            // Between tests it may restart, and read its files again.
            call.admit(&connected.record.plan).await?;
            (connected.record.plan.clone(), Some(connected.stack))
        }
        (None, dir) => (project(&call, dir.as_deref()).await?, None),
    };
    let (plan, suite) =
        call.blocking(move |call| load(call, &plan, &filters, yaml).map(|suite| (plan, suite))).await?;
    let options = Options { fail_fast, files: call.settings.file_access(), ..Options::default() };

    let mut events = Events { kept: Vec::new(), progress: call.progress.clone() };
    let mut run = Run::new(&mut events);
    let result = async {
        if !run.select(&suite)? {
            return Ok(());
        }
        if let Some(stack) = running {
            return run.execute(&stack, &suite, &options, &call.progress).await;
        }
        let stack = Stack::start(plan, &call.store, &call.progress).await?;
        let result = run.execute(&stack, &suite, &options, &call.progress).await;
        stack.close().await;
        result
    };
    let result = result.await;
    let summary = run.finish(result).map_err(Failure::new)?;
    describe(&call, &summary, events.kept)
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
        if let Event::TestStarted(test) = event {
            self.progress.message(test.to_string());
        }
        self.kept.event(event)
    }
}

fn describe(call: &Call, summary: &Summary, events: Vec<Event>) -> Result<Value> {
    let (mut failures, mut unanswered, mut trouble) = (Vec::new(), Vec::new(), String::new());
    for event in events {
        match event {
            Event::TestFinished(TestResult { test, outcome: Outcome::Failed(failure), .. }) => {
                let mut entry = json!({ "test": test.name, "at": format!("{}:{}", test.file, test.line) });
                if failures.len() < EXPLAINED {
                    let report = anstream::adapter::strip_str(&FailureText(&failure).to_string()).to_string();
                    entry["report"] =
                        shorten(call, &format!("failures[{}].report", failures.len()), report).into();
                }
                failures.push(entry);
            }
            Event::Warning { message } => call.warn(message),
            Event::Unanswered(outbound) => unanswered.push(outbound),
            Event::Error { message } => trouble = message,
            _ => {}
        }
    }
    if failures.len() > EXPLAINED {
        call.warn(format!(
            "only the first {EXPLAINED} of {} failures have a report; for another, pass its `at` in `filters`",
            failures.len()
        ));
        failures.truncate(NAMED);
    }
    let data = json!({
        "verdict": summary.verdict,
        "passed": summary.passed,
        "failed": summary.failed,
        "skipped": summary.skipped,
        "notRun": summary.not_run,
        "durationMs": summary.duration.as_millis(),
        "failures": failures,
        "unansweredCalls": unanswered,
    });
    match summary.verdict {
        Verdict::Passed | Verdict::Failed => Ok(data),
        _ => Err(Failure::new(trouble).details(data)),
    }
}

/// Leaves out the middle: a report starts with what was wrong, and ends with the log lines that say why.
fn shorten(call: &Call, field: &str, report: String) -> String {
    if report.len() <= REPORT_BYTES {
        return report;
    }
    let head = &report[..report.floor_char_boundary(REPORT_BYTES / 2)];
    let tail = &report[report.ceil_char_boundary(report.len() - REPORT_BYTES / 2)..];
    call.note_cut(field, head.len() + tail.len(), report.len() as u64);
    format!("{head}\n[cut here; stack_up and stack_request show the whole answer]\n{tail}")
}
