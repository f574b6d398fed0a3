//! The cases of a session, and the shared set-up between them.

use std::time::{Duration, Instant};

use sandtest_spec::Diagnostic;
use sandtest_spec::config::Reset;

use super::checks::Findings;
use super::{Phase, Session, State};
use crate::control::Report;
use crate::control::api::{
    CaseEnd, CaseNames, CaseOutcome, CaseStart, Empty, SetupStart, StartedCase, StartedSetup,
};
use crate::control::stack::{Origin, Undone};
use crate::{Result, Trace, recordings};

/// A case whose result has yet to be reported.
pub(super) struct OpenCase {
    pub name: String,
    pub has_stubs: bool,
    started: Instant,
    findings: Findings,
    /// How many of its problems have been returned to the runner.
    reported: usize,
}

pub(crate) struct FinishedCase {
    pub end: CaseEnd,
    pub started: Instant,
    pub duration: Duration,
    pub findings: Findings,
}

impl OpenCase {
    /// One that has not been started, because it is skipped or still in its shared set-up.
    pub fn unnamed() -> Self {
        let (name, has_stubs, findings, reported) = Default::default();
        Self { name, has_stubs, started: Instant::now(), findings, reported }
    }

    pub fn add(&mut self, Findings { problems, trace }: Findings) {
        self.findings.problems.extend(problems);
        if !trace.is_empty() {
            self.findings.trace = trace;
        }
    }

    pub fn take_new_problems(&mut self) -> &[Diagnostic] {
        let problems = &self.findings.problems;
        &problems[std::mem::replace(&mut self.reported, problems.len())..]
    }

    pub fn trace(&self) -> &Trace {
        &self.findings.trace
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
        if state.case.as_ref().is_some_and(|case| case.name != name && !case.name.is_empty()) {
            self.abandon_case(state);
        }
        match state.phase {
            Phase::Setup => {
                let had_problems = self.end_scope(state).await?;
                state.stack.keep_setup(self.mode(), had_problems).await?;
            }
            Phase::Case => drop(self.undo(state, self.mode(), Origin::Fresh).await?),
        }
        self.set_phase(state, Phase::Case);
        state.last_case = Some(name.clone());
        // What went wrong in its shared set-up, or in an earlier attempt, still fails it.
        let earlier = state.case.take().unwrap_or_else(OpenCase::unnamed);
        state.case = Some(OpenCase { name, has_stubs: false, started: Instant::now(), ..earlier });
        state.scope().await?;
        Ok(StartedCase { run: true })
    }

    pub async fn end_case(&self, end: CaseEnd) -> Result<Empty> {
        let state = &mut *self.state.lock().await;
        let case = state.case.take_if(|case| case.name == end.name || case.name.is_empty());
        if self.server.selects(&end.name) {
            self.report_case(case.unwrap_or_else(OpenCase::unnamed), end);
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
        let started = self.undo(state, self.mode(), Origin::Resettable).await?;
        if started {
            self.set_phase(state, Phase::Setup);
        }
        state.scope().await?;
        Ok(StartedSetup { started })
    }

    /// Ends the current scope, and undoes what it did. Returns whether all of that could be undone.
    pub(super) async fn undo(&self, state: &mut State, mode: Reset, wanted: Origin) -> Result<bool> {
        let had_problems = self.end_scope(state).await?;
        let Undone { is_complete, exits } = state.stack.undo(mode, wanted).await?;
        if !had_problems {
            let problems = exits.iter().map(|exit| self.problem(exit.to_string())).collect();
            self.assign(state, Findings { problems, ..Findings::default() });
        }
        Ok(is_complete)
    }

    /// Checks the current scope for the last time, and returns whether it has had problems.
    pub(super) async fn end_scope(&self, state: &mut State) -> Result<bool> {
        // Whoever started the runner's own sandbox checks that one.
        if state.scope.is_none() || state.stack.is_in_sandbox() {
            state.scope = None;
            return Ok(false);
        }
        let findings = self.inspect(state, false).await?;
        self.assign(state, findings);
        let Some(scope) = state.scope.take() else { return Ok(false) };
        if state.is_recording {
            self.server.report(Report::Recorded(recordings::collect(&scope.stack).await?));
        }
        Ok(scope.has_problems)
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
