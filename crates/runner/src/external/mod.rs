//! `[suites]`: runs other test runners, and turns their results into test results.

mod cases;
mod junit;
mod launch;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use sandtest_sandbox::{Exit, Output};
use sandtest_spec::config::{FILE_NAME, Suite};
use sandtest_spec::{Config, Diagnostic, Diagnostics, Loader, Span};
use sandtest_stack::{Stack, TraceQuery};

use self::junit::{Case, Report};
use self::launch::ReportFile;
use crate::control::Control;
use crate::task::{TaskContext, TaskOutput};
use crate::{Failure, Observed, Outcome, Problem, Result, TestId, TestResult, Trace, report, unstubbed};

/// One of the configuration's suites.
#[derive(Debug)]
pub(crate) struct ExternalSuite {
    /// The configuration's file.
    pub path: PathBuf,
    pub lines: RangeInclusive<usize>,
    pub id: TestId,
    /// The cases that filters have picked, or none for all.
    pub cases: Vec<String>,
    config: Arc<Config>,
}

/// The results of running a suite's command.
#[derive(Default)]
struct SuiteRun {
    cases: Vec<Case>,
    /// What is wrong with the suite as a whole.
    problems: Vec<Diagnostic>,
    output: Option<Output>,
}

impl ExternalSuite {
    pub fn all(config: &Config, loader: &Loader<'_>) -> Vec<Self> {
        let (path, shared) = (config.dir.join(FILE_NAME), Arc::new(config.clone()));
        let suite = |name: &String| {
            let (lines, file) = (config.suite_lines(name), loader.name(&path));
            let id = TestId { name: name.clone(), file, line: *lines.start(), suite: Some(name.clone()) };
            Self { path: path.clone(), lines, id, cases: Vec::new(), config: shared.clone() }
        };
        config.suites.keys().map(suite).collect()
    }

    /// Checks, before any stack starts, that the host variables which the suite uses are set.
    pub fn check(&self) -> Result<(), Diagnostics> {
        self.config.check_suite(self.suite(), &host_variable)
    }

    /// Runs the suite. Cases that a plug-in reports become notices at once, and those of a report file are returned.
    /// A result under the suite's own name comes first if it has no cases, or has a problem as a whole.
    pub async fn run(&self, context: &TaskContext<'_>) -> Result<TaskOutput> {
        let TaskContext { stack, turn, .. } = *context;
        let (started, cursors) = (Instant::now(), stack.cursors().await?);
        stack.set_stubs(Vec::new(), Some(self.id.name.clone())).await?;
        let (SuiteRun { mut cases, mut problems, output }, live) = self.launch_with_control(context).await?;
        let explains_code = live.failed > 0 || cases.iter().any(Case::has_failed);
        let exit =
            output.as_ref().and_then(|it| self.exit_problem(it, explains_code, live.total + cases.len()));
        problems.splice(..0, exit);
        problems.extend(self.compare(&live, &cases));
        if live.total > 0 || !self.cases.is_empty() {
            cases.clear();
        }
        let elapsed = started.elapsed();
        problems.extend(
            unstubbed::check(stack, cursors.calls, self.config.tests.unstubbed, &self.span("run")).await?,
        );

        let exits = stack.exits().await?;
        let exited = exits.iter().map(|it| self.problem("run", it.headline()));
        let problems: Vec<_> = exited.chain(problems).map(Problem::from).collect();
        let suite_result = if !problems.is_empty() {
            Some(failed(problems, output.as_ref().map(Observed::from)))
        } else if cases.is_empty() && live.total == 0 {
            Some(Outcome::Passed)
        } else {
            None
        };
        let suite_result = suite_result.map(|outcome| (self.id.clone(), elapsed, outcome));
        let result = |(test, duration, outcome)| TestResult {
            suite_duration: Some(elapsed),
            ..TestResult::new(test, turn, elapsed.min(duration), outcome)
        };
        let mut results: Vec<_> =
            suite_result.into_iter().chain(cases.into_iter().map(|it| self.case(it))).map(result).collect();

        // Without a plug-in, activity cannot be attributed to single cases, so the first failure gets the trace of the whole
        // suite.
        let is_shared = results.len() > 1;
        let first = results.iter_mut().find_map(|result| result.outcome.failure_mut());
        if let (Some(first), false) = (first, stack.has_stopped_servers()) {
            first.trace =
                stack.trace(TraceQuery { exits, ..TraceQuery::after_response(cursors, None) }).await?;
            if is_shared && !first.trace.is_empty() {
                first.trace.notes.push("this is the trace of the whole suite, not of one case".to_owned());
            }
        }
        Ok(TaskOutput { results, has_failed_case: live.failed > 0, had_effects: true })
    }

    fn suite(&self) -> &Suite {
        &self.config.suites[&self.id.name]
    }

    async fn launch(&self, stack: &Stack, control: &Control) -> Result<SuiteRun> {
        let Suite { run, cwd, env, timeout, junit } = self.suite();
        let not_started = |problem| Ok(SuiteRun { problems: vec![problem], ..SuiteRun::default() });
        let report_file = match junit {
            Some(path) => match ReportFile::clear(&stack.view().await?, path).await? {
                Ok(file) => Some((path, file)),
                Err(why) => return not_started(self.report_problem(path, &why)),
            },
            None => None,
        };
        let env = self.config.extend_environment(stack.info().env.clone(), env, &host_variable)?;
        let output = match launch::run(
            stack,
            stack.command(run.argv()).envs(control.variables()).envs(env).cwd(cwd),
            *timeout,
        )
        .await?
        {
            Ok(output) => output,
            Err(fault) => return not_started(self.problem("run", fault.to_string())),
        };

        let (mut cases, mut problems) = (Vec::new(), Vec::new());
        if let Some((path, file)) = report_file {
            let report = file.read().await?.and_then(|bytes| junit::parse(&bytes));
            let why = match &report {
                Ok(report) => report_defect(report),
                Err(why) => Some(why.as_str()),
            };
            // A suite that was killed is not expected to leave a good report.
            if let Some(why) = why
                && !was_killed(&output)
            {
                problems.push(self.report_problem(path, why));
            }
            cases = report.map(|report| report.cases).unwrap_or_default();
        }
        Ok(SuiteRun { cases, problems, output: Some(output) })
    }

    fn exit_problem(&self, output: &Output, is_explained: bool, cases: usize) -> Option<Diagnostic> {
        if output.timed_out {
            let limit = report::duration(self.suite().timeout);
            return Some(self.problem("timeout", format!("the suite did not finish in {limit}")));
        }
        let problem = |rest| self.problem("run", format!("the suite {}{rest}", output.exit));
        match output.exit {
            Exit::Code(0) => None,
            Exit::Code(_) if is_explained => None,
            Exit::Code(_) if cases > 0 && !self.cases.is_empty() => Some(
                problem(", although no chosen case failed")
                    .help("if it demands a share of coverage, a part of the suite cannot reach that"),
            ),
            Exit::Code(_) if cases > 0 => Some(problem(", although no case in its report failed")),
            _ => Some(problem("")),
        }
    }

    fn problem(&self, key: &str, message: String) -> Diagnostic {
        Diagnostic::new(message, self.span(key))
    }

    fn span(&self, key: &str) -> Span {
        self.config.locate(&format!("suites.{}.{key}", self.id.name))
    }

    fn report_problem(&self, path: &Path, why: &str) -> Diagnostic {
        let shown = path.strip_prefix(&self.config.dir).unwrap_or(path).display();
        let problem = self.problem("junit", format!("{shown} {why}"));
        let cwd = &self.suite().cwd;
        if !path.starts_with(cwd) && *cwd != self.config.dir {
            problem.help(format!("`junit` starts from the folder of {FILE_NAME}, not from `cwd`"))
        } else {
            problem
        }
    }
}

/// Why a well-formed report still fails the suite, if it does.
fn report_defect(report: &Report) -> Option<&'static str> {
    if report.cases.is_empty() {
        return Some("has no tests");
    }
    let is_hidden = report.reports_failure && !report.cases.iter().any(Case::has_failed);
    is_hidden.then_some("counts a failure that none of its cases shows")
}

fn was_killed(output: &Output) -> bool {
    output.timed_out || !matches!(output.exit, Exit::Code(_))
}

fn failed(problems: Vec<Problem>, observed: Option<Observed>) -> Outcome {
    Outcome::Failed(Box::new(Failure {
        step: None,
        problems,
        observed,
        trace: Trace::default(),
        earlier: Vec::new(),
        repeat: None,
    }))
}

fn host_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
