//! A self-contained HTML page: the totals, a timeline, the failures, and every step's trace.
//!
//! The templates escape every value, and the Content-Security-Policy lets only the page's own script run.

mod page;
mod test;
mod timeline;
mod trace;

use std::io::{self, Write};
use std::time::Duration;

use maud::Markup;
use sandtest_spec::visible;

use super::Report;
use crate::{Event, Outcome, TestId, TestResult, Turn};

/// Once a section (the failures, or the other tests) has this many bytes, its further tests are shown without
/// traces.
const DETAIL_BYTES: usize = 16 << 20;
/// How many failures start unfolded.
const MAX_UNFOLDED: usize = 5;

/// Writes the page when the run ends.
pub struct Html<W> {
    output: W,
    run: PageData,
}

/// What the page shows.
#[derive(Default)]
struct PageData {
    title: String,
    failures: Section,
    others: Section,
    /// Events that belong to no single result.
    notices: Vec<Event>,
}

#[derive(Default)]
struct Section {
    entries: Vec<Entry>,
    bytes: usize,
    /// How many entries lack traces because of [`DETAIL_BYTES`].
    without_traces: usize,
}

/// A result, rendered as it arrives so that its traces need not be kept.
struct Entry {
    anchor: String,
    test: TestId,
    turn: Turn,
    /// How long the test occupied its worker. For a case of a suite, this is the time of the whole suite.
    worker_time: Duration,
    state: State,
    markup: Markup,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Passed,
    Failed,
    Skipped,
}

impl State {
    fn of(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Passed => Self::Passed,
            Outcome::Failed(_) => Self::Failed,
            Outcome::Skipped { .. } => Self::Skipped,
        }
    }

    fn word(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

impl<W> Html<W> {
    /// A page about the project `title` that will go to `output`.
    pub fn new(output: W, title: impl Into<String>) -> Self {
        Self { output, run: PageData { title: title.into(), ..PageData::default() } }
    }
}

impl<W: Write + Send> Report for Html<W> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::TestStarted(_) => {}
            Event::TestFinished(result) => self.run.add(result),
            Event::Summary(summary) => {
                let page = page::render(&self.run, summary).into_string().replace("\r\n", "\n");
                self.output.write_all(visible(&page).as_bytes())?;
                self.output.flush()?;
            }
            _ => self.run.notices.push(event.clone()),
        }
        Ok(())
    }
}

impl PageData {
    fn add(&mut self, result: &TestResult) {
        let anchor = format!("test-{}", self.failures.entries.len() + self.others.entries.len() + 1);
        let state = State::of(&result.outcome);
        let section = if state == State::Failed { &mut self.failures } else { &mut self.others };
        let is_open = state == State::Failed && section.entries.len() < MAX_UNFOLDED;
        let with_traces = section.bytes < DETAIL_BYTES;
        let markup = test::render(result, test::RenderOptions { anchor: &anchor, is_open, with_traces });
        section.bytes += markup.0.len();
        section.without_traces += usize::from(!with_traces);
        let worker_time = result.suite_duration.unwrap_or(result.duration);
        section.entries.push(Entry {
            anchor,
            test: result.test.clone(),
            turn: result.turn,
            worker_time,
            state,
            markup,
        });
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.failures.entries.iter().chain(&self.others.entries)
    }
}

/// `0.4 ms`, `12 ms`, `1.25 s`, `2 min 5 s`.
fn time(duration: Duration) -> String {
    match duration.as_millis() {
        ..10 => format!("{:.1} ms", duration.as_secs_f64() * 1e3),
        millis @ 10..1000 => format!("{millis} ms"),
        1000..60_000 => format!("{:.2} s", duration.as_secs_f64()),
        _ => format!("{} min {} s", duration.as_secs() / 60, duration.as_secs() % 60),
    }
}

/// The CSS that places a bar of `length` at `start`, on a track that spans `whole`.
fn extent(start: Duration, length: Duration, whole: Duration) -> String {
    let percent =
        |part: Duration| 100.0 * part.div_duration_f64(whole.max(Duration::from_micros(1))).min(1.0);
    format!("--at:{:.2}%;--long:{:.2}%", percent(start), percent(length))
}
