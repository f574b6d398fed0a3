//! What `calls`, `mail` and `logs` steps share: waiting for the app to have sent what they expect, and no more.

use std::time::Duration;

use sandtest_egress::{Call, Cursor, Outcome};
use sandtest_spec::limits::JsonBudget;
use sandtest_spec::{Diagnostic, Matcher};
use sandtest_stack::{Cursors, LogCursor, LogQuery, Stack};
use serde_json::{Value, json};

use super::quiet::{IdleTimer, Quiet, SAMPLE_INTERVAL};
use super::{Attempt, TestContext};
use crate::{Excerpt, Items, Observed, Result, report};

/// Stands for any stub or any address.
pub(super) const ANY: &str = "*";

/// What a step expects of the calls or the mail, and the matching entries so far.
pub(crate) struct Expectation {
    source: Source,
    /// For the entries as a whole: their number, or for lines their text.
    whole: Option<Matcher>,
    list: Option<Matcher>,
    cursor: Position,
    entries: Vec<Value>,
    budget: JsonBudget,
    /// Why some entries are missing, in which case the expectation cannot be checked.
    gap: Option<String>,
}

#[derive(Clone)]
pub(super) enum Source {
    Calls { stub: String },
    Mail { address: String },
    Logs { source: String },
}

/// Where the next read starts. Each source uses one of the two.
type Position = (Cursor, LogCursor);

impl Expectation {
    /// `matchers` are for the entries as a whole and for their list. Entries before `start` do not count.
    pub(super) fn new(source: Source, matchers: [&Option<Matcher>; 2], start: &Cursors) -> Self {
        let cursor = source.cursor(start);
        let [whole, list] = matchers.map(Option::clone);
        Self { source, whole, list, cursor, entries: Vec::new(), budget: JsonBudget::for_list(), gap: None }
    }

    pub(super) async fn run(mut self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let (stack, quiet) = (test.stack, &mut test.quiet);
        self.read(stack, Duration::ZERO).await?;
        while !self.cannot_pass() {
            if !self.is_met() {
                match attempt.deadline.remaining() {
                    Duration::ZERO => break,
                    remaining => self.read(stack, remaining).await?,
                };
            } else if !self.has_upper_bound() || self.await_quiet(stack, quiet, attempt).await? {
                break;
            }
        }
        self.check(attempt);
        attempt.is_final = self.cannot_pass();
        if attempt.passed() && self.has_upper_bound() {
            attempt.upper_bound = Some(self);
        }
        Ok(())
    }

    /// Checks a passed expectation again, with the entries that have come since. Returns its problems and all
    /// its entries if it no longer holds.
    pub async fn check_again(&mut self, stack: &Stack) -> Result<Option<(Vec<Diagnostic>, Observed)>> {
        self.read(stack, Duration::ZERO).await?;
        if let Some(gap) = &self.gap {
            let spans = self.matchers().map(|(matcher, ..)| matcher.span().clone()).take(1);
            return Ok(Some((
                spans.map(|span| Diagnostic::new(gap.clone(), span)).collect(),
                self.observed(),
            )));
        }
        let mismatches = self.matchers().flat_map(|(matcher, name, value)| matcher.check_as(name, &value));
        let help = "this step passed at first, but more came before any step that could have caused it";
        let problems: Vec<_> = mismatches.map(|mismatch| Diagnostic::from(mismatch).help(help)).collect();
        Ok((!problems.is_empty()).then(|| (problems, self.observed())))
    }

    /// Waits until the stack has been idle for the quiet period. Returns `false` if another entry comes
    /// first. If the stack never becomes idle, fails the attempt and returns `true`.
    async fn await_quiet(&mut self, stack: &Stack, quiet: &mut Quiet, attempt: &mut Attempt) -> Result<bool> {
        let start = stack.cursors().await?;
        if self.read(stack, Duration::ZERO).await? {
            return Ok(false);
        } else if quiet.since.as_ref().is_some_and(|since| self.source.cursor(since) == self.cursor) {
            return Ok(true);
        }
        let mut timer = IdleTimer::start();
        while timer.idle < quiet.period {
            let activity = timer.sample(stack).await?;
            if let Some(activity) = activity
                && attempt.deadline.overrun() > quiet.grace()
            {
                let period = report::duration(quiet.period);
                let noun = self.source.noun();
                attempt.fail_with_help(
                    format!("more {noun} may yet come: the stack was not idle for {period}, and {activity}"),
                    "raise `timeout`, expect only a lower bound such as `count: { $gte: 1 }`, or lower `quiet` under [tests]",
                );
                return Ok(true);
            }
            if self.read(stack, SAMPLE_INTERVAL).await? {
                return Ok(false);
            }
        }
        quiet.since = Some(start);
        Ok(true)
    }

    /// Waits up to `wait` for the journal to grow, and returns whether it got an entry for this step or a
    /// gap.
    async fn read(&mut self, stack: &Stack, wait: Duration) -> Result<bool> {
        let ((cursor, since), before, wait) = (self.cursor, self.entries.len(), Some(wait));
        match self.source.clone() {
            Source::Calls { stub } => {
                let page = stack.calls(cursor, wait).await?;
                let is_wanted = |call: &&Call| match &*stub {
                    ANY => !matches!(call.outcome, Outcome::Unused { .. }),
                    stub => call.stub() == Some(stub) && call.request.is_some(),
                };
                let to_json = |call: &Call| {
                    call.request
                        .as_ref()
                        .map_or_else(|| json!({ "url": call.destination.to_string() }), |it| it.to_json())
                };
                self.cursor.0 = page.next;
                self.add(page.dropped, page.entries.iter().filter(is_wanted).map(to_json));
            }
            Source::Mail { address } => {
                let page = stack.mail(cursor, wait).await?;
                self.cursor.0 = page.next;
                let messages =
                    page.entries.iter().filter(|message| address == ANY || message.is_for(&address));
                self.add(page.dropped, messages.map(|message| json!(message)));
            }
            Source::Logs { source } => {
                let page = stack.logs(LogQuery { since, source: Some(source), tail: None, wait }).await?;
                self.cursor.1 = page.next;
                self.add(page.omitted, page.lines.into_iter().map(|line| line.text.into()));
            }
        }
        Ok(self.entries.len() > before || self.gap.is_some())
    }

    fn add(&mut self, dropped: u64, entries: impl Iterator<Item = Value>) {
        let noun = self.source.noun();
        if dropped > 0 {
            self.gap = Some(format!("the app sent so much that {dropped} {noun} were forgotten uncounted"));
        }
        for entry in entries {
            if let Err(over) = self.budget.add(&entry) {
                self.gap = Some(format!("the {noun} are too large to check: {over}"));
                return;
            }
            self.entries.push(entry);
        }
    }

    /// Each matcher, with the name and the value of what it looks at.
    fn matchers(&self) -> impl Iterator<Item = (&Matcher, &'static str, Value)> {
        let whole = self.whole.iter().map(|matcher| match self.source {
            Source::Logs { .. } => (matcher, "text", self.text().into()),
            _ => (matcher, "count", self.entries.len().into()),
        });
        whole.chain(self.list.iter().map(|list| (list, self.source.noun(), self.entries.as_slice().into())))
    }

    fn text(&self) -> String {
        self.entries.iter().filter_map(Value::as_str).flat_map(|line| [line, "\n"]).collect()
    }

    fn is_met(&self) -> bool {
        let wants_any = self.whole.is_none() && self.list.is_none();
        !(wants_any && self.entries.is_empty())
            && self.matchers().all(|(matcher, _, value)| matcher.matches(&value))
    }

    /// Whether further entries could make it fail.
    fn has_upper_bound(&self) -> bool {
        !self.matchers().all(|(matcher, _, value)| matcher.always_matches(&value))
    }

    fn cannot_pass(&self) -> bool {
        self.gap.is_some() || self.matchers().any(|(matcher, _, value)| matcher.never_matches(&value))
    }

    fn check(&self, attempt: &mut Attempt) {
        attempt.observed = Some(self.observed());
        if let Some(gap) = &self.gap {
            attempt.fail(gap);
        } else if self.entries.is_empty() && !self.is_met() {
            attempt.fail(match &self.source {
                Source::Calls { stub } if stub == ANY => {
                    format!("the app made no call in {}", attempt.deadline)
                }
                Source::Logs { source } => format!("`{source}` wrote nothing in {}", attempt.deadline),
                Source::Calls { stub } => format!("the stub `{stub}` was not called in {}", attempt.deadline),
                Source::Mail { address } => format!("no mail came for {address} in {}", attempt.deadline),
            });
        } else {
            // If the wait ended early, a matcher that merely needs more entries is not reported.
            let ended_early = self.cannot_pass();
            for (matcher, name, value) in self.matchers() {
                if !ended_early || matcher.never_matches(&value) {
                    attempt.check(Some(matcher), name, &value);
                }
            }
            attempt.capture_from(&self.entries.as_slice().into());
        }
    }

    fn observed(&self) -> Observed {
        let items = Items::first(&self.entries, self.entries.len() as u64);
        match self.source {
            Source::Calls { .. } => Observed::Calls(items),
            Source::Mail { .. } => Observed::Mail(items),
            Source::Logs { .. } => Observed::Logs { text: Excerpt::of_output(&self.text()) },
        }
    }
}

impl Source {
    fn noun(&self) -> &'static str {
        match self {
            Self::Calls { .. } => "requests",
            Self::Mail { .. } => "messages",
            Self::Logs { .. } => "lines",
        }
    }

    fn cursor(&self, cursors: &Cursors) -> Position {
        match self {
            Self::Calls { .. } => (cursors.calls, LogCursor::default()),
            Self::Mail { .. } => (cursors.mail, LogCursor::default()),
            Self::Logs { .. } => (Cursor::default(), cursors.log),
        }
    }
}
