//! The state of one run: the events that it has reported, and its totals.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use sandtest_egress::RawExchange;
use sandtest_spec::Redactor;
use sandtest_stack::Advice;
use sandtest_store::Key;

use crate::job::Item;
use crate::report::Report;
use crate::schedule::{self, Control};
use crate::{
    Coverage, Error, Event, FORMAT, Options, Outbound, Outcome, Result, Stacks, Suite, Summary, TestResult,
    Turn, Verdict, recordings,
};
use sandtest_spec::redact::Redact;

/// One run, from before its stack starts to its summary.
///
/// Whatever happens in between, call [`Self::finish`], so that every report is complete.
pub struct Run<'a> {
    report: &'a mut dyn Report,
    started: Instant,
    summary: Summary,
    /// Warnings and outbound calls that have been shown.
    shown: HashSet<String>,
    /// For each item that has a result, whether it has never failed.
    pub(crate) outcomes: HashMap<Key, bool>,
    /// What each item recorded.
    recorded: IndexMap<Key, Vec<RawExchange>>,
}

impl<'a> Run<'a> {
    /// Starts the clock.
    pub fn new(report: &'a mut dyn Report) -> Self {
        let (verdict, duration) = (Verdict::Empty, Duration::ZERO);
        let summary = Summary {
            passed: 0,
            failed: 0,
            skipped: 0,
            not_run: 0,
            verdict,
            duration,
            openapi: None,
            format: FORMAT,
        };
        Self {
            report,
            started: Instant::now(),
            summary,
            shown: HashSet::new(),
            outcomes: HashMap::new(),
            recorded: IndexMap::new(),
        }
    }

    /// Registers the tests that are to run, and returns whether any needs a stack. If none does, they are all
    /// reported as skipped, and there is nothing to execute.
    pub fn select(&mut self, suite: &Suite, options: &Options) -> Result<bool> {
        suite.check_variables()?;
        let times = |item: &Item| if item.runs() { options.rounds() as usize } else { 1 };
        self.summary.not_run = suite.items().map(times).sum();
        if suite.items().any(Item::runs) {
            return Ok(true);
        }
        for item in suite.items() {
            self.report_skipped(item, 1)?;
        }
        Ok(false)
    }

    /// Runs the tests that were [selected](Self::select). Dropping this future stops the run.
    pub fn execute<'b>(
        &'b mut self,
        stacks: &'b Stacks,
        suite: &'b Suite,
        options: &'b Options,
    ) -> BoxFuture<'b, Result<()>> {
        Box::pin(async {
            match schedule::execute(self, stacks, suite, options, &Control::default()).await {
                // `NotRunning` is a usage error, but here the stack was running when the run began.
                Err(Error::Stack(sandtest_stack::Error::NotRunning(name))) => {
                    Err(Error::StackLost(format!("sandbox `{name}` was stopped or killed during the run")))
                }
                Ok(()) if options.record => self.save_recordings().await,
                result => result,
            }
        })
    }

    /// Whether a test has failed so far.
    pub fn has_failed(&self) -> bool {
        self.summary.failed > 0
    }

    /// Sends an event to the reports. Front ends may send their own.
    pub fn emit(&mut self, event: &Event) -> Result<()> {
        self.send(event.clone()).map_err(Error::Report)
    }

    /// Every event goes through here, so that none reaches a report unredacted.
    fn send(&mut self, mut event: Event) -> io::Result<()> {
        event.redact(&Redactor::current());
        self.report.event(&event)
    }

    /// A test can still fail after its last step, so nothing is saved before the run is over.
    async fn save_recordings(&mut self) -> Result<()> {
        let (mut passed, mut failed) = (Vec::new(), Vec::new());
        for (key, takes) in std::mem::take(&mut self.recorded) {
            if self.outcomes.get(&key) == Some(&true) {
                passed.extend(takes);
            } else {
                failed.extend(takes);
            }
        }
        if !failed.is_empty() {
            self.warn("the recordings of the tests that failed were left as they were")?;
        } else if passed.is_empty() {
            self.warn("nothing was recorded, because no `replay` stub was called")?;
        }
        let files = recordings::save(passed, failed).await?;
        files.into_iter().try_for_each(|file| self.emit(&Event::Recorded { file }))
    }

    /// Reports how the run ended, with the front end's `advice` on an error, and its summary.
    pub fn finish(mut self, result: Result<()>, advice: Advice) -> io::Result<Summary> {
        let verdict = match &result {
            Err(error) => error.verdict(),
            Ok(()) if self.has_failed() => Verdict::Failed,
            Ok(()) if self.summary.passed == 0 => Verdict::Empty,
            Ok(()) => Verdict::Passed,
        };
        let message = match result {
            Err(error) => Some(error.explain(advice)),
            Ok(()) if verdict == Verdict::Empty => Some("no test ran: every one is skipped".to_owned()),
            Ok(()) => None,
        };
        let summary = Summary { verdict, duration: self.elapsed(), ..self.summary.clone() };
        let error_sent = match message {
            Some(message) => self.send(Event::Error { message }),
            None => Ok(()),
        };
        // The summary completes the reports, so it is sent even if the error could not be.
        self.send(Event::Summary(summary.clone()))?;
        error_sent?;
        Ok(summary)
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.summary.not_run == 0
    }

    pub(crate) fn set_coverage(&mut self, coverage: Option<Coverage>) {
        self.summary.openapi = coverage;
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub(crate) fn report_skipped(&mut self, item: &Item, worker: usize) -> Result<()> {
        let outcome = Outcome::Skipped { reason: item.task.skip().unwrap_or_default().to_owned() };
        let turn = Turn { worker, round: 1, started: self.elapsed() };
        self.report_finished(item, vec![TestResult::new(item.task.id(), turn, Duration::ZERO, outcome)])
    }

    pub(crate) fn report_finished(&mut self, item: &Item, results: Vec<TestResult>) -> Result<()> {
        self.summary.not_run = self.summary.not_run.saturating_sub(1);
        self.add_results(item, results)
    }

    pub(crate) fn add_results(&mut self, item: &Item, results: Vec<TestResult>) -> Result<()> {
        *self.outcomes.entry(item.key).or_insert(true) &= !results.iter().any(TestResult::is_failure);
        for result in results {
            match &result.outcome {
                Outcome::Passed => self.summary.passed += 1,
                Outcome::Skipped { .. } => self.summary.skipped += 1,
                Outcome::Failed(failure) => {
                    self.summary.failed += 1;
                    self.shown.extend(failure.trace.calls.iter().map(|call| call.summary.clone()));
                }
            }
            self.send(Event::TestFinished(result)).map_err(Error::Report)?;
        }
        Ok(())
    }

    pub(crate) fn add_recorded(&mut self, item: &Item, exchanges: Vec<RawExchange>) {
        self.recorded.entry(item.key).or_default().extend(exchanges);
    }

    /// Reports up to `limit` of the failed outbound calls that no failure's trace has shown.
    pub(crate) fn report_failed_calls(&mut self, mut calls: Vec<Outbound>, limit: usize) -> Result<()> {
        calls.retain(|call| call.problem.is_some() && !self.shown.contains(&call.summary));
        calls.into_iter().take(limit).try_for_each(|call| self.emit(&Event::Unanswered(call)))
    }

    /// Reports a warning, unless it has been reported before.
    pub(crate) fn warn(&mut self, message: impl Into<String>) -> Result<()> {
        let message = message.into();
        if self.shown.insert(message.clone()) { self.emit(&Event::Warning { message }) } else { Ok(()) }
    }
}
