//! The cases of a session, and the shared set-up between them.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anstream::adapter::strip_str;
use sandtest_egress::RawExchange;
use sandtest_spec::config::Reset;
use sandtest_spec::{Diagnostic, Redactor};

use super::{Phase, Session, State};
use crate::control::Report;
use crate::control::api::{
    CaseCheck, CaseEnd, CaseNames, CaseOutcome, CaseStart, CheckedCase, Empty, SetupStart, StartedCase,
    StartedSetup,
};
use crate::control::supply::Origin;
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
        state.period = None;
        match state.phase {
            Phase::Setup => state.supply.keep_setup(self.mode()).await?,
            Phase::Case => drop(state.supply.undo(self.mode(), Origin::Plain).await?),
        }
        self.set_phase(state, Phase::Case);
        state.case = Some(OpenCase::new(name));
        let period = state.period().await?;
        if self.server.settings.options.record {
            period.stack.start_recording().await?;
        }
        Ok(StartedCase { run: true })
    }

    pub async fn check_case(&self, CaseCheck { failed }: CaseCheck) -> Result<CheckedCase> {
        let state = &mut *self.state.lock().await;
        let late_exits = std::mem::take(&mut state.supply.late_exits);
        let period = state.period().await?;
        // The stack is about to be replaced, so this is the last chance to see a crash.
        if !failed && self.gateway.is_used() && self.mode() == Reset::Restart {
            wait_until_idle(&period.stack).await?;
        }
        let mut problems = period.problems(&self.server).await?;
        problems.extend(late_exits.iter().map(|exit| {
            let message = format!("{} just after the case before this one", exit.headline());
            Diagnostic::new(message, self.server.settings.span.clone())
        }));
        let mut findings = Findings::default();
        if failed || !problems.is_empty() {
            findings.trace = period.trace(self.gateway.is_used()).await?;
        }
        if self.server.settings.options.record {
            findings.recorded = recordings::collect(&period.stack).await?;
        }
        let describe = |problem: &Diagnostic| {
            let lines: Vec<_> =
                [&problem.message].into_iter().chain(&problem.help).map(String::as_str).collect();
            Redactor::current().text(&lines.join("; ")).into_owned()
        };
        let report = strip_str(&TraceText(&findings.trace).to_string()).to_string();
        let checked = CheckedCase { problems: problems.iter().map(describe).collect(), report };
        if failed || !problems.is_empty() {
            state.supply.record_failure();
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
        } else if self.server.is_stopping() || (within_case && (has_stubs || self.gateway.is_used())) {
            return Ok(StartedSetup { started: false });
        }
        state.period = None;
        let started = state.supply.undo(self.mode(), Origin::Resettable).await?;
        if started {
            self.set_phase(state, Phase::Setup);
        }
        state.period().await?;
        Ok(StartedSetup { started })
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
