//! What fails a case or a run whatever its runner says, such as a service that has crashed.
//!
//! A problem belongs to the case that is open when it is found. With none open, it fails the run as a whole.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use sandtest_spec::{Diagnostic, Redactor};

use super::cases::OpenCase;
use super::{Phase, Session, State};
use crate::control::Report;
use crate::control::api::{CaseCheck, CheckedCase, CheckedSession, Empty};
use crate::control::scope::plain_text;
use crate::stacks::wait_until_idle;
use crate::{Result, Trace};

/// A case with no teardown is checked several times in a row, and one of those checks is enough.
const RECHECK_AFTER: Duration = Duration::from_millis(5);

/// What sandtest itself has seen go wrong.
#[derive(Default)]
pub(crate) struct Findings {
    pub problems: Vec<Diagnostic>,
    /// Empty unless something has failed.
    pub trace: Trace,
}

impl Session {
    pub async fn check_case(&self, CaseCheck { failed }: CaseCheck) -> Result<CheckedCase> {
        let state = &mut *self.state.lock().await;
        // A case that has not started must not be blamed for what the last one did.
        if state.scope().await?.belongs_to_case() && state.case.is_none() {
            self.server.has_failed.fetch_or(failed, Ordering::Relaxed);
            return Ok(CheckedCase::default());
        }
        let findings = self.inspect(state, failed).await?;
        let case = state.case.get_or_insert_with(OpenCase::unnamed);
        case.add(findings);
        let problems: Vec<_> = case.take_new_problems().iter().map(describe).collect();
        let report = if failed || !problems.is_empty() { plain_text(case.trace()) } else { String::new() };
        Ok(CheckedCase { problems, report })
    }

    pub async fn check_session(&self, _: Empty) -> Result<CheckedSession> {
        let state = &mut *self.state.lock().await;
        let findings = self.inspect(state, false).await?;
        self.assign(state, findings);
        Ok(CheckedSession { problems: state.late_problems.drain(..).map(|it| describe(&it)).collect() })
    }

    /// What has gone wrong in the current scope. Once that has a problem, any more may follow from it, and are left
    /// out.
    pub(super) async fn inspect(&self, state: &mut State, failed: bool) -> Result<Findings> {
        let may_not_undo = state.phase == Phase::Case && state.stack.may_not_undo(self.mode());
        let State { scope: Some(scope), stack, .. } = state else { return Ok(Findings::default()) };
        let mut findings = Findings::default();
        // A service may crash just after its response.
        let was_active = self.gateway.take_activity();
        if was_active {
            wait_until_idle(&scope.stack).await?;
        }
        let is_due = was_active || failed || scope.last_check.is_none_or(|at| at.elapsed() > RECHECK_AFTER);
        if is_due && !scope.has_problems {
            findings.problems = scope.problems(&self.server).await?;
            if was_active && may_not_undo && stack.cannot_undo(&scope.trace(false).await?) {
                findings.problems.push(self.lasting_change());
            }
            (scope.has_problems, scope.last_check) = (!findings.problems.is_empty(), Some(Instant::now()));
        }
        if failed || !findings.problems.is_empty() {
            findings.trace = scope.trace(self.gateway.usage().any).await?;
            stack.record_failure();
            self.server.has_failed.store(true, Ordering::Relaxed);
        }
        Ok(findings)
    }

    /// Gives `findings` to the open case, or else to the run.
    pub(super) fn assign(&self, state: &mut State, findings: Findings) {
        self.server.has_failed.fetch_or(!findings.problems.is_empty(), Ordering::Relaxed);
        if let Some(case) = &mut state.case {
            return case.add(findings);
        }
        let Findings { mut problems, trace } = findings;
        if let Some(last) = problems.last_mut().filter(|_| !trace.is_empty()) {
            last.message = format!("{}\n\n{}", last.message, plain_text(&trace).trim());
        }
        for mut problem in problems {
            problem.message = format!("{}, {}", state.position(), problem.message);
            if self.server.settings.reports.is_some() {
                self.server.report(Report::Problem(problem));
            } else {
                state.late_problems.push(problem);
            }
        }
    }

    pub(super) fn problem(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message, self.server.settings.span.clone())
    }

    fn lasting_change(&self) -> Diagnostic {
        self.problem(
            "what this case changed cannot be undone while shared set-up has rows in an open transaction",
        )
        .help("commit those rows; in Django, that is `TransactionTestCase`")
    }
}

impl State {
    /// Where the run stands while no case is open.
    fn position(&self) -> String {
        match (self.phase, &self.last_case) {
            (Phase::Setup, Some(name)) => format!("in shared set-up or teardown after `{name}`"),
            (Phase::Setup, None) => "in shared set-up".into(),
            (Phase::Case, Some(name)) => format!("after `{name}`"),
            (Phase::Case, None) => "outside any case".into(),
        }
    }
}

fn describe(problem: &Diagnostic) -> String {
    let lines: Vec<_> = [&problem.message].into_iter().chain(&problem.help).map(String::as_str).collect();
    Redactor::current().text(&lines.join("; ")).into_owned()
}
