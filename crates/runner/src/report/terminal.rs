//! The report for people: a line for each test, then each failure, then the totals.

use std::io::{self, Write};

use indexmap::IndexMap;
use sandtest_spec::escape_controls;

use super::failure::FailureText;
use super::trace::OutboundText;
use super::{BAD, FAINT, GOOD, HEADING, NOTICE, Report, counted, duration};
use crate::{Coverage, Event, Failure, Outcome, Summary, TestResult, Verdict};

/// How many untouched operations are listed, and how many undocumented ones.
const MAX_OPERATIONS: usize = 20;
/// How many of the tests that share a failure are named under it. Each has its line in the list above.
const MAX_NAMES: usize = 20;

/// Writes with colour codes, so give it streams that strip them where they are unwanted.
pub struct Terminal<W, E> {
    results: W,
    errors: E,
    /// The heading that the last test came under.
    group: Option<String>,
    /// Whether tests of different files are interleaved, so that each line must name its file.
    is_interleaved: bool,
    /// The events that are shown after the list of tests, where they are most visible.
    deferred: Vec<Event>,
}

impl<W: Write, E: Write> Terminal<W, E> {
    /// A report on `results`. Warnings, and errors that stop the run, go to `errors`.
    pub fn new(results: W, errors: E) -> Self {
        Self { results, errors, group: None, is_interleaved: false, deferred: Vec::new() }
    }

    fn write_result(&mut self, result: &TestResult) -> io::Result<()> {
        let TestResult { test, outcome, .. } = result;
        let (group, mut place) = (test.group(), String::new());
        if self.is_interleaved {
            let line = if test.suite.is_none() { format!(":{}", test.line) } else { String::new() };
            place = format!("{FAINT}{}{line}:{FAINT:#} ", escape_controls(&group));
        } else if self.group.as_ref() != Some(&group) {
            writeln!(self.results, "{HEADING}{}{HEADING:#}", escape_controls(&group))?;
        }
        self.group = Some(group);
        let (style, word, detail) = match outcome {
            Outcome::Passed => (GOOD, "pass", duration(result.duration)),
            Outcome::Failed(_) => (BAD, "FAIL", duration(result.duration)),
            Outcome::Skipped { reason } => (NOTICE, "skip", escape_controls(reason).to_string()),
        };
        writeln!(
            self.results,
            "  {style}{word}{style:#}  {place}{} {FAINT}({detail}){FAINT:#}",
            escape_controls(&result.title())
        )
    }

    /// `titles` are those of all the tests that failed in this way.
    fn write_failure(&mut self, failure: &Failure, titles: &[String]) -> io::Result<()> {
        writeln!(self.results)?;
        for title in titles.iter().take(MAX_NAMES) {
            writeln!(self.results, "{BAD}FAIL {}{BAD:#}", escape_controls(title))?;
        }
        if let more @ 1.. = titles.len().saturating_sub(MAX_NAMES) {
            writeln!(self.results, "{BAD}… and {more} more{BAD:#}")?;
        }
        if titles.len() > 1 {
            writeln!(self.results, "These {} fail in the same way. The first:", titles.len())?;
        }
        write!(self.results, "{}", FailureText(failure))
    }

    fn write_details(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Unanswered(call) => {
                write!(
                    self.results,
                    "\n{NOTICE}An outbound call got no response:{NOTICE:#}\n{}",
                    OutboundText(call)
                )
            }
            Event::Shuffled { seed } => writeln!(self.results, "\nFor this order again: --shuffle {seed}"),
            Event::StackLost { worker, test, reason, .. } => {
                let under = test.as_ref().map(|test| format!(" under `{}`", test.name)).unwrap_or_default();
                let message = format!("the stack of worker {worker} was lost{under}: {reason}");
                writeln!(self.errors, "{NOTICE}warning:{NOTICE:#} {}", escape_controls(&message))
            }
            Event::Recorded { file } => writeln!(self.results, "\nRecorded {}", file.display()),
            Event::Kept { name } => writeln!(
                self.results,
                "\nThe stack is still up as the test left it. Pass `--name {name}` to `sandtest request`, `psql`, \
                 `exec` or `logs`.\nRemove it with `sandtest down --name {name}`."
            ),
            Event::Warning { message } => {
                writeln!(self.errors, "{NOTICE}warning:{NOTICE:#} {}", escape_controls(message))
            }
            Event::Error { message } => {
                // Diagnostics bring their own label.
                let message = escape_controls(message);
                writeln!(
                    self.errors,
                    "{BAD}error:{BAD:#} {}",
                    message.trim_start_matches("error: ").trim_end()
                )
            }
            Event::TestStarted(_)
            | Event::TestFinished(_)
            | Event::WorkerAdded { .. }
            | Event::Summary(_) => Ok(()),
        }
    }

    fn write_coverage(&mut self, coverage: &Coverage) -> io::Result<()> {
        let all = counted(coverage.operations, "operation");
        writeln!(
            self.results,
            "\n{HEADING}OpenAPI:{HEADING:#} the tests touched {} of {all}",
            coverage.touched()
        )?;
        for (label, list) in [("untouched", &coverage.untouched), ("undocumented", &coverage.undocumented)] {
            for operation in list.iter().take(MAX_OPERATIONS) {
                writeln!(self.results, "  {NOTICE}{label:12}{NOTICE:#}  {}", escape_controls(operation))?;
            }
            if let more @ 1.. = list.len().saturating_sub(MAX_OPERATIONS) {
                writeln!(self.results, "  {FAINT}… {more} more, which `--json` and `--html` list{FAINT:#}")?;
            }
        }
        Ok(())
    }

    fn write_summary(&mut self, summary: &Summary) -> io::Result<()> {
        // Failures come first and in file order, whichever order the tests ran in.
        if self.is_interleaved {
            self.deferred.sort_by_cached_key(|event| match event {
                Event::TestFinished(TestResult { test, .. }) => {
                    Ok((test.suite.is_some(), test.file.clone(), test.line))
                }
                _ => Err(()),
            });
        }
        let (events, mut failures) = (std::mem::take(&mut self.deferred), IndexMap::<_, (_, Vec<_>)>::new());
        for event in &events {
            if let Event::TestFinished(result @ TestResult { outcome: Outcome::Failed(failure), .. }) = event
            {
                failures.entry(failure.signature()).or_insert((failure, Vec::new())).1.push(result.title());
            }
        }
        for (failure, titles) in failures.values() {
            self.write_failure(failure, titles)?;
        }
        self.results.flush()?;
        for event in &events {
            self.write_details(event)?;
            self.results.flush()?;
        }
        if self.group.is_none() {
            return Ok(());
        }
        if let Some(coverage) = &summary.openapi {
            self.write_coverage(coverage)?;
        }
        let style = if summary.verdict == Verdict::Passed { GOOD } else { BAD };
        writeln!(self.results, "\n{style}{summary}{style:#}")
    }
}

impl<W: Write + Send, E: Write + Send> Report for Terminal<W, E> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::TestStarted(_) => {}
            Event::TestFinished(result) => {
                self.write_result(result)?;
                if let Outcome::Failed(_) = result.outcome {
                    self.deferred.push(event.clone());
                }
            }
            Event::WorkerAdded { .. } => self.is_interleaved = true,
            Event::Shuffled { .. } => {
                self.is_interleaved = true;
                self.deferred.push(event.clone());
            }
            Event::StackLost { .. } => self.write_details(event)?,
            Event::Summary(summary) => self.write_summary(summary)?,
            _ => self.deferred.push(event.clone()),
        }
        self.results.flush()
    }
}
