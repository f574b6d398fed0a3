//! The results of a suite's cases, from its report file or, as they finish, from its plug-in.

use std::time::{Duration, Instant};

use anstream::adapter::strip_str;
use sandtest_spec::{Diagnostic, clip};
use tokio::sync::mpsc;

use super::junit::{Case, Reason};
use super::{ExternalSuite, SuiteRun, failed};
use crate::control::{CaseEnd, CaseOutcome, Control, FinishedCase, Report, Settings};
use crate::report::counted;
use crate::task::{Notice, TaskContext};
use crate::{Excerpt, Observed, Outcome, Problem, Result, TestId, TestResult, Turn};

/// How many bytes of a case's name or message are kept.
const LINE_BYTES: usize = 500;

/// How many cases a plug-in has reported.
#[derive(Default)]
pub(super) struct LiveCases {
    pub total: usize,
    pub failed: usize,
}

impl ExternalSuite {
    /// Runs the suite's command, and serves it the control API.
    pub(super) async fn launch_with_control(
        &self,
        context: &TaskContext<'_>,
    ) -> Result<(SuiteRun, LiveCases)> {
        let (sender, mut reports) = mpsc::unbounded_channel();
        let settings = Settings {
            options: context.options.clone(),
            round: context.turn.round,
            cases: self.cases.clone(),
            span: self.span("run"),
            reports: Some(sender),
        };
        let (started, mut live, mut problems) = (Instant::now(), LiveCases::default(), Vec::new());
        let mut handle = |report| match report {
            Report::Case(case) => {
                let result = self.live_result(*case, started, context);
                live.total += 1;
                live.failed += usize::from(result.is_failure());
                (context.notify)(Notice::Case(result.into()))
            }
            Report::FailedCalls(calls) => (context.notify)(Notice::FailedCalls(calls)),
            Report::Recorded(exchanges) => (context.notify)(Notice::Recorded(exchanges)),
            Report::Problem(problem) => {
                problems.push(problem);
                Ok(())
            }
            Report::Error(error) => Err(error),
        };
        let control = Control::inside(context.stack, context.stacks, settings).await?;
        let following = async {
            while let Some(report) = reports.recv().await {
                handle(report)?;
            }
            std::future::pending().await
        };
        let run = tokio::select! {
            run = self.launch(context.stack, &control) => run,
            error = following => error,
        };
        control.close().await;
        let mut run = run?;
        while let Ok(report) = reports.try_recv() {
            handle(report)?;
        }
        run.problems.extend(problems);
        Ok((run, live))
    }

    /// What the plug-in's results leave unexplained, given the `cases` of the report file.
    pub(super) fn compare(&self, live: &LiveCases, cases: &[Case]) -> Option<Diagnostic> {
        let failed = cases.iter().filter(|case| case.has_failed()).count();
        if live.total == 0 && !self.cases.is_empty() {
            let problem =
                self.problem("run", format!("the suite ran no case called `{}`", self.cases.join("` or `")));
            Some(problem.help("picking a case takes sandtest's plug-in, and a name as a whole run shows it"))
        } else if live.total > 0 && live.failed == 0 && failed > 0 {
            let message = format!("the report has {} outside the cases that ran", counted(failed, "failure"));
            Some(self.problem("junit", message))
        } else {
            None
        }
    }

    fn live_result(
        &self,
        case: FinishedCase,
        suite_started: Instant,
        context: &TaskContext<'_>,
    ) -> TestResult {
        let FinishedCase { end: CaseEnd { name, outcome, message, details }, started, duration, findings } =
            case;
        let repeat = context.options.repeat_command(&format!("{}::{name}", self.id.name));
        let (mut case, reason) = (Case { name, duration, ..Case::default() }, Reason { message, details });
        match outcome {
            CaseOutcome::Passed => {}
            CaseOutcome::Failed => case.failures.push(reason),
            CaseOutcome::Skipped => case.skipped = Some(reason),
        }
        let (test, duration, mut outcome) = self.case(case);
        if !findings.problems.is_empty() && outcome.failure_mut().is_none() {
            outcome = failed(Vec::new(), None);
        }
        if let Some(failure) = outcome.failure_mut() {
            failure.problems.splice(..0, findings.problems.into_iter().map(Problem::from));
            (failure.trace, failure.repeat) = (findings.trace, repeat);
        }
        let turn = Turn { started: context.turn.started + (started - suite_started), ..context.turn };
        TestResult::new(test, turn, duration, outcome)
    }

    pub(super) fn case(&self, case: Case) -> (TestId, Duration, Outcome) {
        let line = |text: &str| clip(&strip_str(text).to_string().replace(['\r', '\n'], " "), LINE_BYTES);
        let outcome = if case.has_failed() {
            let messages = case.failures.iter().map(|it| line(it.headline().unwrap_or("the case failed")));
            let problems = messages.map(|message| Problem::without_snippet(message, &self.id)).collect();
            let report = Excerpt::of_ends(&strip_str(&case.failure_text()).to_string());
            failed(problems, Some(Observed::Case { report }))
        } else {
            let reason = case.skipped.map(|reason| line(reason.headline().unwrap_or("no reason given")));
            reason.map_or(Outcome::Passed, |reason| Outcome::Skipped { reason })
        };
        (TestId { name: line(&case.name), ..self.id.clone() }, case.duration, outcome)
    }
}
