//! Taking a suite through a stack, one test after another.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use sandtest_outside::Cursor;
use sandtest_spec::config::Reset as Mode;
use sandtest_spec::{Test, TestFile};
use sandtest_stack::{Reset, Stack};
use sandtest_store::Progress;

use crate::observed::ITEM_LIMIT;
use crate::report::Report;
use crate::{
    Error, Event, FORMAT, FileAccess, Outbound, Outcome, Result, Suite, Summary, TestResult, Verdict, case,
    suite,
};

/// How to run.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Stop after the first test that fails, and leave the stack as that test left it.
    pub fail_fast: bool,
    /// Have `replay` stubs ask the real hosts, and save what those answer.
    pub record: bool,
    /// Compare the database with its baseline after each reset.
    pub verify_reset: bool,
    /// The command line that would run a test again once its `file:line` is added, such as `sandtest test`.
    pub repeat_with: Option<Vec<String>>,
    /// Which of the host's files the tests may use.
    pub files: FileAccess,
}

/// One run, from before its stack starts to its summary.
///
/// Whatever happens in between, call [`Self::finish`], so that every report is complete.
pub struct Run<'a> {
    report: &'a mut dyn Report,
    started: Instant,
    summary: Summary,
    /// Warnings and outbound calls that have been shown.
    shown: HashSet<String>,
}

impl<'a> Run<'a> {
    /// Starts the clock.
    pub fn new(report: &'a mut dyn Report) -> Self {
        let (verdict, duration) = (Verdict::Empty, Duration::ZERO);
        let summary =
            Summary { passed: 0, failed: 0, skipped: 0, not_run: 0, verdict, duration, format: FORMAT };
        Self { report, started: Instant::now(), summary, shown: HashSet::new() }
    }

    /// Takes the tests that are to run. Returns whether they need a stack; if not, they are all reported
    /// as skipped, and there is nothing to execute.
    pub fn select(&mut self, suite: &Suite) -> Result<bool> {
        self.summary.not_run = suite.tests().count();
        if suite.tests().any(|(_, skip)| skip.is_none()) {
            return Ok(true);
        }
        for (test, reason) in suite.tests() {
            let outcome = Outcome::Skipped { reason: reason.unwrap_or_default().to_owned() };
            self.finished(TestResult { test, duration: Duration::ZERO, outcome })?;
        }
        Ok(false)
    }

    /// Runs the tests that were [selected](Self::select). Dropping this future stops the run.
    pub async fn execute(
        &mut self,
        stack: &Stack,
        suite: &Suite,
        options: &Options,
        progress: &Progress,
    ) -> Result<()> {
        let _lease = stack.lease(progress).await?;
        // Calls that a throwaway stack made while it started belong to this run too.
        let first_call =
            if stack.info().name.is_some() { stack.cursors().await?.calls } else { Cursor::default() };
        if options.record {
            stack.start_recording().await?;
        }
        self.tests(stack, suite, options).await?;
        if options.record {
            self.save_recordings(stack).await?;
        }

        let calls = Outbound::fold(&stack.calls(first_call, None).await?.entries);
        let unseen =
            calls.into_iter().filter(|call| call.problem.is_some() && !self.shown.contains(&call.summary));
        for call in unseen.take(ITEM_LIMIT).collect::<Vec<_>>() {
            self.emit(&Event::Unanswered(call))?;
        }
        stack.warnings().await?.into_iter().try_for_each(|warning| self.warn(warning))
    }

    /// Whether a test has failed so far.
    pub fn has_failed(&self) -> bool {
        self.summary.failed > 0
    }

    /// Reports an event of the front end's own.
    pub fn emit(&mut self, event: &Event) -> Result<()> {
        self.report.event(event).map_err(Error::Report)
    }

    /// Reports how the run ended and its summary.
    pub fn finish(self, result: Result<()>) -> io::Result<Summary> {
        let verdict = match &result {
            Err(error) => error.verdict(),
            Ok(()) if self.has_failed() => Verdict::Failed,
            Ok(()) if self.summary.passed == 0 => Verdict::Empty,
            Ok(()) => Verdict::Passed,
        };
        let message = match result {
            Err(error) => Some(error.to_string()),
            Ok(()) => (verdict == Verdict::Empty).then(|| "no test ran: every one is skipped".to_owned()),
        };
        let summary = Summary { verdict, duration: self.started.elapsed(), ..self.summary };
        let explained = message.map_or(Ok(()), |message| self.report.event(&Event::Error { message }));
        self.report.event(&Event::Summary(summary.clone())).and(explained).map(|()| summary)
    }

    async fn tests(&mut self, stack: &Stack, suite: &Suite, options: &Options) -> Result<()> {
        let mut last_passed = false;
        for file in &suite.files {
            // A file whose tests build on each other still starts from the project's usual state.
            let mut mode = if file.reset == Mode::None { suite.reset } else { file.reset };
            for test in &file.tests {
                let id = suite::id(file, test);
                let (duration, outcome) = if let Some(reason) = &test.skip {
                    (Duration::ZERO, Outcome::Skipped { reason: reason.clone() })
                } else {
                    let reset = Reset { mode, snapshot: None, verify: options.verify_reset };
                    self.reset(stack, reset, test, last_passed).await?;
                    mode = file.reset;
                    self.emit(&Event::TestStarted(id.clone()))?;
                    let (duration, failure) = case::run(stack, file, test, &options.files).await?;
                    last_passed = failure.is_none();
                    let repeat = options.repeat_with.as_ref().filter(|_| suite.is_stored);
                    (
                        duration,
                        failure.map_or(Outcome::Passed, |mut failure| {
                            failure.repeat = repeat.and_then(|command| repeat_command(command, file, test));
                            Outcome::Failed(Box::new(failure))
                        }),
                    )
                };
                self.finished(TestResult { test: id, duration, outcome })?;
                if options.fail_fast && self.has_failed() {
                    return Ok(());
                }
            }
        }
        if last_passed {
            for exit in stack.exits().await? {
                self.warn(format!("just after the last test, {exit}"))?;
            }
        }
        Ok(())
    }

    async fn reset(&mut self, stack: &Stack, reset: Reset, test: &Test, last_passed: bool) -> Result<()> {
        let mode = reset.mode;
        let outcome = stack
            .reset(reset)
            .await
            .map_err(|source| Error::Reset { test: test.name.clone(), source: source.into() })?;
        if let Some(why) = outcome.full_restore {
            self.warn(format!(
                "the database had to be restored in full, which restarts the services: {why}"
            ))?;
        } else if last_passed && mode != Mode::Restart {
            for service in outcome.restarted {
                self.warn(format!(
                    "service `{service}` exited just before `{}`, and was started again",
                    test.name
                ))?;
            }
        }
        Ok(())
    }

    async fn save_recordings(&mut self, stack: &Stack) -> Result<()> {
        let files = stack.finish_recording().await?;
        if files.is_empty() {
            self.warn("nothing was recorded, because no `replay` stub was called".to_owned())?;
        }
        files.into_iter().try_for_each(|file| self.emit(&Event::Recorded { file }))
    }

    fn finished(&mut self, result: TestResult) -> Result<()> {
        self.summary.not_run = self.summary.not_run.saturating_sub(1);
        match &result.outcome {
            Outcome::Passed => self.summary.passed += 1,
            Outcome::Skipped { .. } => self.summary.skipped += 1,
            Outcome::Failed(failure) => {
                self.summary.failed += 1;
                self.shown.extend(failure.trace.calls.iter().map(|call| call.summary.clone()));
            }
        }
        self.emit(&Event::TestFinished(result))
    }

    fn warn(&mut self, message: String) -> Result<()> {
        if self.shown.insert(message.clone()) { self.emit(&Event::Warning { message }) } else { Ok(()) }
    }
}

fn repeat_command(command: &[String], file: &TestFile, test: &Test) -> Option<String> {
    // With no reset, a test may need those before it.
    let place = if file.reset == Mode::None {
        file.name.clone()
    } else {
        format!("{}:{}", file.name, test.lines.start())
    };
    let place = if place.starts_with('-') { format!("./{place}") } else { place };
    shlex::try_join(command.iter().chain([&place]).map(String::as_str)).ok()
}
