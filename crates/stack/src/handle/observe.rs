//! The handle's methods for logs, traces, exits, stubs, outbound calls and mail.

use std::sync::atomic::Ordering;
use std::time::Duration;

use sandtest_egress::{Call, Cursor, Message, Page, RawExchange};
use sandtest_spec::Stub;

use super::Stack;
use crate::api::Link;
use crate::trace::{Tally, Trace, Uncounted};
use crate::{Change, Cursors, LogPage, LogQuery, Result, ServiceExit, TraceQuery};

impl Stack {
    /// The cursors at the ends of the log, the calls and the mail, once everything written so far has
    /// arrived.
    pub async fn cursors(&self) -> Result<Cursors> {
        self.0.link.cursors().await
    }

    /// Moves the log and resource cursors in `mark` to their current ends, so that a trace starts there.
    ///
    /// Doing so costs about as much as a quick request. So after several calls that found nothing new, `mark`
    /// is left alone until something is logged. A trace may then start early, but never late.
    pub async fn catch_up(&self, mark: &mut Cursors) -> Result<()> {
        const MAX_EMPTY_CATCH_UPS: u32 = 8;
        let empty_catch_ups = self.0.empty_catch_ups.load(Ordering::Relaxed);
        if empty_catch_ups >= MAX_EMPTY_CATCH_UPS && !self.may_have_logged_since(mark) {
            return Ok(());
        }
        let mut now = self.cursors().await?;
        for (name, new) in &mut now.resources {
            new.test_position = mark.resources.get(name).map_or(new.test_position, |old| old.test_position);
        }
        let empty_catch_ups = if self.may_have_logged_since(mark) { 0 } else { empty_catch_ups + 1 };
        self.0.empty_catch_ups.store(empty_catch_ups, Ordering::Relaxed);
        (mark.log, mark.resources) = (now.log, now.resources);
        Ok(())
    }

    /// Whether anything may have been logged since `start`. It does not query the sandbox, so it misses lines
    /// that are in transit.
    fn may_have_logged_since(&self, start: &Cursors) -> bool {
        match &self.0.link {
            Link::Local(engine) => engine.may_have_logged_since(start),
            Link::Keeper(_) => true,
        }
    }

    /// [`Info::confidential`](crate::Info::confidential) as it is now.
    pub async fn confidential(&self) -> Result<Vec<(String, String)>> {
        Ok(self.0.link.info().await?.confidential)
    }

    /// What the stack has done, redacted and short enough to read.
    pub async fn trace(&self, query: TraceQuery) -> Result<Trace> {
        self.0.link.trace(query).await
    }

    /// The totals of all statements that the app has begun to run before this call.
    pub async fn tally(&self) -> Result<Result<Tally, Uncounted>> {
        self.0.link.tally().await
    }

    /// Whether the app has a query under way, even one that sleeps or waits for a lock.
    pub async fn resources_are_busy(&self) -> Result<bool> {
        self.0.link.resources_are_busy().await
    }

    /// Whether every resource is provably as it was after the seed. The state of a connection, such as a
    /// `SET`, does not count.
    pub async fn resources_are_unchanged(&self) -> Result<bool> {
        self.0.link.resources_are_unchanged().await
    }

    /// Reads the log, which has every line that was written before this call.
    pub async fn logs(&self, query: LogQuery) -> Result<LogPage> {
        self.0.link.logs(query).await
    }

    /// Adds the lines of `text` to the log, for a front end that keeps what its commands printed.
    pub async fn log(&self, source: String, text: String) -> Result<()> {
        self.0.link.log(source, text).await
    }

    /// The services and resources that have ended by themselves before this call.
    pub async fn exits(&self) -> Result<Vec<ServiceExit>> {
        self.0.link.exits().await
    }

    /// Waits until [`Self::exits`] has an entry. The deadline is the caller's.
    pub async fn next_exit(&self) -> Result<ServiceExit> {
        self.0.link.next_exit().await
    }

    /// [`Info::warnings`](crate::Info::warnings), and the warnings that have arisen since. Call it after the
    /// app has been used, since one warning is that the app never connected to the database.
    pub async fn warnings(&self) -> Result<Vec<String>> {
        self.0.link.warnings().await
    }

    /// A change since the stack started that a restart would not apply.
    pub async fn outdated(&self) -> Result<Option<Change>> {
        self.0.link.outdated().await
    }

    /// Replaces the stubs of the test named `test`. They are removed when the [lease](Self::lease) ends.
    /// Every stub's list of responses starts again from its first.
    pub async fn set_stubs(&self, stubs: Vec<Stub>, test: Option<String>) -> Result<()> {
        self.0.link.set_stubs(stubs, test).await
    }

    /// Replaces the added stubs, which take precedence over the configuration's for the rest of the stack's
    /// life.
    pub async fn set_added_stubs(&self, stubs: Vec<Stub>) -> Result<()> {
        self.0.link.set_added_stubs(stubs).await
    }

    /// What [`Self::set_added_stubs`] was last given.
    pub async fn added_stubs(&self) -> Result<Vec<Stub>> {
        self.0.link.added_stubs().await
    }

    /// The `oidc` stubs that apply now, in the order in which they are tried.
    pub async fn oidc_stubs(&self) -> Result<Vec<Stub>> {
        self.0.link.oidc_stubs().await
    }

    /// Whether an outbound call is waiting for its response.
    pub async fn has_pending_call(&self) -> Result<bool> {
        self.0.link.has_pending_call().await
    }

    /// The outbound calls after `since`. With `wait`, it waits that long for one.
    pub async fn calls(&self, since: Cursor, wait: Option<Duration>) -> Result<Page<Call>> {
        self.0.link.calls(since, wait).await?.complete(|next| self.0.link.calls(next, None)).await
    }

    /// The mail that was caught after `since`. With `wait`, it waits that long for a message.
    pub async fn mail(&self, since: Cursor, wait: Option<Duration>) -> Result<Page<Message>> {
        self.0.link.mail(since, wait).await?.complete(|next| self.0.link.mail(next, None)).await
    }

    /// Starts recording: from now on, `replay` stubs forward calls to the real host.
    pub async fn start_recording(&self) -> Result<()> {
        self.0.link.start_recording().await
    }

    /// Stops recording, and returns the next of the exchanges that were recorded.
    pub async fn next_recorded(&self) -> Result<Option<RawExchange>> {
        self.0.link.next_recorded().await
    }
}
