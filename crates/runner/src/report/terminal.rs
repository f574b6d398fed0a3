//! The report for people: a line for each test, then each failure, then the totals.

use std::io::{self, Write};

use sandtest_spec::escape_controls;

use super::failure::FailureText;
use super::trace::OutboundText;
use super::{BAD, FAINT, GOOD, HEADING, NOTICE, Report, counted, duration};
use crate::{Coverage, Event, Outcome, Summary, TestResult, Verdict};

/// How many untouched operations are listed, and how many undocumented ones.
const OPERATIONS: usize = 20;

/// Writes with colour codes, so give it streams that strip them where they are unwanted.
pub struct Terminal<W, E> {
    results: W,
    errors: E,
    /// The heading that the last test came under.
    group: Option<String>,
    /// Whether files' tests come mixed, so that each line must name its own.
    is_mixed: bool,
    /// What is shown after the list of tests, where the eye goes.
    epilogue: Vec<Event>,
}

impl<W: Write, E: Write> Terminal<W, E> {
    /// A report on `results`. Warnings, and errors that stop the run, go to `errors`.
    pub fn new(results: W, errors: E) -> Self {
        Self { results, errors, group: None, is_mixed: false, epilogue: Vec::new() }
    }

    fn list(&mut self, result: &TestResult) -> io::Result<()> {
        let TestResult { test, outcome, .. } = result;
        let (group, mut place) = (test.group(), String::new());
        if self.is_mixed {
            let line = if test.suite.is_none() { format!(":{}", test.line) } else { String::new() };
            place = format!("{FAINT}{}{line}:{FAINT:#} ", escape_controls(&group));
        } else if self.group.as_ref() != Some(&group) {
            writeln!(self.results, "{HEADING}{}{HEADING:#}", escape_controls(&group))?;
        }
        self.group = Some(group);
        let (style, word, remark) = match outcome {
            Outcome::Passed => (GOOD, "pass", duration(result.duration)),
            Outcome::Failed(_) => (BAD, "FAIL", duration(result.duration)),
            Outcome::Skipped { reason } => (NOTICE, "skip", escape_controls(reason).to_string()),
        };
        writeln!(
            self.results,
            "  {style}{word}{style:#}  {place}{} {FAINT}({remark}){FAINT:#}",
            escape_controls(&result.title())
        )
    }

    fn explain(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::TestFinished(result @ TestResult { outcome: Outcome::Failed(failure), .. }) => {
                write!(
                    self.results,
                    "\n{BAD}FAIL {}{BAD:#}\n{}",
                    escape_controls(&result.title()),
                    FailureText(failure)
                )
            }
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

    fn cover(&mut self, coverage: &Coverage) -> io::Result<()> {
        let all = counted(coverage.operations, "operation");
        writeln!(
            self.results,
            "\n{HEADING}OpenAPI:{HEADING:#} the tests touched {} of {all}",
            coverage.touched()
        )?;
        for (label, list) in [("untouched", &coverage.untouched), ("undocumented", &coverage.undocumented)] {
            for operation in list.iter().take(OPERATIONS) {
                writeln!(self.results, "  {NOTICE}{label:12}{NOTICE:#}  {}", escape_controls(operation))?;
            }
            if let more @ 1.. = list.len().saturating_sub(OPERATIONS) {
                writeln!(self.results, "  {FAINT}… {more} more, which `--json` and `--html` list{FAINT:#}")?;
            }
        }
        Ok(())
    }

    fn conclude(&mut self, summary: &Summary) -> io::Result<()> {
        // However the tests were spread, their failures come in the order of the files, and first.
        if self.is_mixed {
            self.epilogue.sort_by_cached_key(|event| match event {
                Event::TestFinished(TestResult { test, .. }) => {
                    Ok((test.suite.is_some(), test.file.clone(), test.line))
                }
                _ => Err(()),
            });
        }
        for event in std::mem::take(&mut self.epilogue) {
            self.explain(&event)?;
            self.results.flush()?;
        }
        if self.group.is_none() {
            return Ok(());
        }
        summary.openapi.iter().try_for_each(|coverage| self.cover(coverage))?;
        let style = if summary.verdict == Verdict::Passed { GOOD } else { BAD };
        writeln!(self.results, "\n{style}{summary}{style:#}")
    }
}

impl<W: Write + Send, E: Write + Send> Report for Terminal<W, E> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::TestStarted(_) => {}
            Event::TestFinished(result) => {
                self.list(result)?;
                if let Outcome::Failed(_) = result.outcome {
                    self.epilogue.push(event.clone());
                }
            }
            Event::WorkerAdded { .. } => self.is_mixed = true,
            Event::Shuffled { .. } => {
                self.is_mixed = true;
                self.epilogue.push(event.clone());
            }
            Event::StackLost { .. } => self.explain(event)?,
            Event::Summary(summary) => self.conclude(summary)?,
            _ => self.epilogue.push(event.clone()),
        }
        self.results.flush()
    }
}
