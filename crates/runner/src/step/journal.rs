//! `calls` and `mail` steps, which wait for the app to have sent what they expect.

use std::time::Duration;

use sandtest_outside::{Cursor, Page};
use sandtest_spec::Matcher;
use sandtest_spec::suite::{Calls, Mail};
use sandtest_stack::Stack;
use serde_json::{Value, json};

use super::Attempt;
use crate::{Items, Observed, Result};

pub(super) async fn calls(stack: &Stack, since: Cursor, step: &Calls, attempt: &mut Attempt) -> Result<()> {
    let mut watch = Watch::new(since, step.count.as_ref(), step.requests.as_ref());
    while let Some(wait) = watch.patience(attempt) {
        watch.take(stack.calls(watch.cursor, Some(wait)).await?, |call| {
            call.request.as_ref().filter(|_| call.stub() == Some(&step.stub)).map(|request| request.to_json())
        });
    }
    let items = watch.judge("requests", &format!("the stub `{}` was not called", step.stub), attempt);
    attempt.observed = Some(Observed::Calls(items));
    Ok(())
}

pub(super) async fn mail(stack: &Stack, since: Cursor, step: &Mail, attempt: &mut Attempt) -> Result<()> {
    let mut watch = Watch::new(since, step.count.as_ref(), step.messages.as_ref());
    while let Some(wait) = watch.patience(attempt) {
        let page = stack.mail(watch.cursor, Some(wait)).await?;
        watch.take(page, |message| message.is_for(&step.address).then(|| json!(message)));
    }
    let items = watch.judge("messages", &format!("no mail came for {}", step.address), attempt);
    attempt.observed = Some(Observed::Mail(items));
    Ok(())
}

/// Gathers the entries of a journal that concern a step.
struct Watch<'a> {
    count: Option<&'a Matcher>,
    list: Option<&'a Matcher>,
    cursor: Cursor,
    entries: Vec<Value>,
    /// Whether the journal has been read at all.
    looked: bool,
    dropped: u64,
}

impl<'a> Watch<'a> {
    fn new(cursor: Cursor, count: Option<&'a Matcher>, list: Option<&'a Matcher>) -> Self {
        Self { count, list, cursor, entries: Vec::new(), looked: false, dropped: 0 }
    }

    /// How long to wait for more entries; `None` once the step can be judged.
    fn patience(&self, attempt: &Attempt) -> Option<Duration> {
        if !self.looked {
            return Some(Duration::ZERO);
        }
        let remaining = attempt.deadline.remaining();
        (!remaining.is_zero() && self.dropped == 0 && !self.is_satisfied()).then_some(remaining)
    }

    fn take<T>(&mut self, page: Page<T>, select: impl Fn(&T) -> Option<Value>) {
        self.entries.extend(page.entries.iter().filter_map(select));
        self.dropped += page.dropped;
        self.cursor = page.next;
        self.looked = true;
    }

    fn wants_any(&self) -> bool {
        self.count.is_none() && self.list.is_none()
    }

    fn is_satisfied(&self) -> bool {
        !(self.wants_any() && self.entries.is_empty())
            && self.count.is_none_or(|count| count.matches(&self.entries.len().into()))
            && self.list.is_none_or(|list| list.matches(&self.entries.as_slice().into()))
    }

    fn judge(self, name: &str, none: &str, attempt: &mut Attempt) -> Items {
        let items = Items::first(&self.entries, self.entries.len() as u64);
        if self.dropped > 0 {
            attempt
                .fail(format!("the app sent so much that {} {name} were forgotten uncounted", self.dropped));
        } else if self.entries.is_empty() && !self.is_satisfied() {
            attempt.fail(format!("{none} in {}", attempt.deadline));
        } else {
            attempt.check(self.count, "count", &self.entries.len().into());
            let entries = self.entries.into();
            attempt.check(self.list, name, &entries);
            attempt.capture_from(&entries);
        }
        items
    }
}
