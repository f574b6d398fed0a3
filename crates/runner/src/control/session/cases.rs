//! The cases of a session, and the shared set-up between them.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anstream::adapter::strip_str;
use sandtest_egress::RawExchange;
use sandtest_spec::{Diagnostic, Redactor};
use sandtest_stack::ServiceExit;

use super::{Phase, Session, State};
use crate::control::Report;
use crate::control::api::{
    CaseCheck, CaseEnd, CaseNames, CaseOutcome, CaseStart, CheckedCase, Empty, SetupStart, StartedCase,
    StartedSetup,
};
use crate::control::stack::Origin;
use crate::report::TraceText;
use crate::stacks::wait_until_idle;
use crate::{Result, Trace, recordings};

/// A case whose result has yet to be reported.
pub(super) struct OpenCase {
    pub name: String,
    pub has_stubs: bool,
    started: Instant,
    findings: Findings,
}

/// What sandtest itself has seen of a case.
#[derive(Default)]
pub(crate) struct Findings {
    pub problems: Vec<Diagnostic>,
    /// Empty unless the case has failed.
    pub trace: Trace,
    pub recorded: Vec<RawExchange>,
}

pub(crate) struct FinishedCase {
    pub end: CaseEnd,
    pub started: Instant,
    pub duration: Duration,
    pub findings: Findings,
}

impl OpenCase {
    fn new(name: String) -> Self {
        Self { name, has_stubs: false, started: Instant::now(), findings: Findings::default() }
    }
}

impl Session {
    pub async fn select_cases(&self, CaseNames { mut names }: CaseNames) -> Result<CaseNames> {
        names.retain(|name| self.server.selects(name));
        Ok(CaseNames { names })
    }

    pub async fn start_case(&self, CaseStart { name }: CaseStart) -> Result<StartedCase> {
        if self.server.is_stopping() || !self.server.selects(&name) {
            return Ok(StartedCase { run: false });
        }
        let state = &mut *self.state.lock().await;
        // A case starts a second time after shared set-up within it.
        if state.case.as_ref().is_some_and(|case| case.name != name) {
            self.abandon_case(state);
        }
        state.scope = None;
        match state.phase {
            Phase::Setup => state.stack.keep_setup(self.mode()).await?,
            Phase::Case => drop(state.stack.undo(self.mode(), Origin::Fresh).await?),
        }
        self.report_late_exits(state);
        self.set_phase(state, Phase::Case);
        state.last_case = Some(name.clone());
        state.case = Some(OpenCase::new(name));
        let scope = state.scope().await?;
        if self.server.settings.options.record {
            scope.stack.start_recording().await?;
        }
        Ok(StartedCase { run: true })
    }

    pub async fn check_case(&self, CaseCheck { failed }: CaseCheck) -> Result<CheckedCase> {
        let state = &mut *self.state.lock().await;
        let stack = state.scope().await?.stack.clone();
        // A service may crash just after its response, and no later case may come to see that.
        if !failed && self.gateway.usage().any {
            wait_until_idle(&stack).await?;
        }
        let mut problems = std::mem::take(&mut state.late_exits);
        let exits = state.stack.check_exits().await?;
        problems.extend(exits.iter().map(|exit| self.problem(exit.headline())));
        problems.extend(state.scope().await?.problems(&self.server).await?);
        let mut findings = Findings::default();
        if self.server.settings.options.record {
            findings.recorded = recordings::collect(&stack).await?;
        }
        if state.stack.may_not_undo(self.mode()) {
            let trace = state.scope().await?.trace(false).await?;
            problems.extend(state.stack.cannot_undo(&trace).then(|| self.lasting_change()));
        }
        if failed || !problems.is_empty() {
            findings.trace = state.scope().await?.trace(self.gateway.usage().any).await?;
        }
        let describe = |problem: &Diagnostic| {
            let lines: Vec<_> =
                [&problem.message].into_iter().chain(&problem.help).map(String::as_str).collect();
            Redactor::current().text(&lines.join("; ")).into_owned()
        };
        let report = strip_str(&TraceText(&findings.trace).to_string()).to_string();
        let checked = CheckedCase { problems: problems.iter().map(describe).collect(), report };
        if failed || !problems.is_empty() {
            state.stack.record_failure();
            self.server.has_failed.store(true, Ordering::Relaxed);
        }
        state.case.get_or_insert_with(|| OpenCase::new(String::new())).findings =
            Findings { problems, ..findings };
        Ok(checked)
    }

    pub async fn end_case(&self, end: CaseEnd) -> Result<Empty> {
        let state = &mut *self.state.lock().await;
        // A case that was skipped, or whose shared set-up failed, has not been started.
        let case = state.case.take_if(|case| case.name == end.name || case.name.is_empty());
        if self.server.selects(&end.name) {
            self.report_case(case.unwrap_or_else(|| OpenCase::new(String::new())), end);
        }
        Ok(Empty {})
    }

    pub async fn start_setup(&self, SetupStart { within_case }: SetupStart) -> Result<StartedSetup> {
        let state = &mut *self.state.lock().await;
        let has_stubs = state.case.as_ref().is_some_and(|case| case.has_stubs);
        if state.phase == Phase::Setup {
            return Ok(StartedSetup { started: true });
        } else if self.server.is_stopping() || (within_case && (has_stubs || self.gateway.usage().any)) {
            return Ok(StartedSetup { started: false });
        }
        state.scope = None;
        let started = state.stack.undo(self.mode(), Origin::Resettable).await?;
        if started {
            self.set_phase(state, Phase::Setup);
        }
        state.scope().await?;
        Ok(StartedSetup { started })
    }

    fn problem(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message, self.server.settings.span.clone())
    }

    fn lasting_change(&self) -> Diagnostic {
        self.problem(
            "what this case changed cannot be undone while shared set-up has rows in an open transaction",
        )
        .help("commit those rows; in Django, that is `TransactionTestCase`")
    }

    /// Services that ended after the last check fail the suite as a whole. Where the runner's own report is the only
    /// one, they fail the next case instead.
    pub(super) fn report_late_exits(&self, state: &mut State) {
        for exit in state.stack.take_unseen_exits() {
            let when = state.last_case.as_ref().map(|name| format!(" after `{name}`")).unwrap_or_default();
            let problem = self.problem(ServiceExit { how: exit.how + &when, ..exit }.to_string());
            if self.server.settings.reports.is_some() {
                self.server.has_failed.store(true, Ordering::Relaxed);
                self.server.report(Report::Problem(problem));
            } else {
                state.late_exits.push(problem);
            }
        }
    }

    /// Fails a case that was started and never ended.
    pub(super) fn abandon_case(&self, state: &mut State) {
        if let Some(case) = state.case.take().filter(|case| !case.name.is_empty()) {
            let (message, details) = ("the runner left this case without a result".into(), String::new());
            let end = CaseEnd { name: case.name.clone(), outcome: CaseOutcome::Failed, message, details };
            self.report_case(case, end);
        }
    }

    fn report_case(&self, OpenCase { started, findings, .. }: OpenCase, end: CaseEnd) {
        let case = FinishedCase { end, started, duration: started.elapsed(), findings };
        self.server.report(Report::Case(case.into()));
    }
}
