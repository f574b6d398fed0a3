//! The engine's methods for traces and query counts.

use std::time::Duration;

use sandtest_resource::trace as resource_trace;
use tokio::time::Instant;

use super::Engine;
use crate::trace::{LOG_LINES, Tally, Trace, TraceInputs, Uncounted};
use crate::{Cursors, LogQuery, Result, TraceQuery};

impl Engine {
    pub async fn trace(&self, TraceQuery { since, quiet, exits }: TraceQuery) -> Result<Trace> {
        let end = self.cursors().await?;
        if !quiet.is_zero() {
            self.await_quiet_log(&end, quiet).await;
            self.cursors().await?;
        }
        let log = self.log.read(&LogQuery { since: since.log, tail: Some(LOG_LINES), ..LogQuery::default() });
        let (calls, mail) = (self.network.egress.calls(), self.network.egress.mail());
        let resources = self.resource_traces(&since).await?;
        Ok(TraceInputs {
            log,
            resources,
            calls: calls.since(since.calls),
            mail: mail.since(since.mail),
            exits,
            notes: self.fault_notes(),
        }
        .assemble())
    }

    pub async fn tally(&self) -> Result<Result<Tally, Uncounted>> {
        self.state.read().await.resources.tally().await
    }

    pub async fn resources_are_busy(&self) -> Result<bool> {
        self.state.read().await.resources.are_busy().await
    }

    pub async fn resources_are_unchanged(&self) -> Result<bool> {
        Ok(self.state.read().await.resources.are_unchanged().await)
    }

    /// Whether anything may have been logged since `start`. The latest lines may still be on their way.
    pub fn may_have_logged_since(&self, start: &Cursors) -> bool {
        let Ok(state) = self.state.try_read() else { return true };
        let mut resources = state.resources.list.iter();
        self.log.end() != start.log
            || resources
                .any(|it| start.resources.get(it.name()).is_some_and(|mark| it.may_have_run_since(mark)))
    }

    async fn resource_traces(&self, since: &Cursors) -> Result<Vec<resource_trace::Trace>> {
        let mut traces = Vec::new();
        for resource in self.state.read().await.resources.list.iter().filter(|resource| resource.is_traced())
        {
            traces.push(match since.resources.get(resource.name()) {
                Some(mark) => resource.trace(mark).await?,
                None => {
                    let note = format!(
                        "`{}` is not traced, since it was being reset or did not respond",
                        resource.name()
                    );
                    resource_trace::Trace {
                        is_sql: true,
                        notes: vec![note],
                        ..resource_trace::Trace::default()
                    }
                }
            });
        }
        Ok(traces)
    }

    /// Waits until nothing has been logged for `quiet`. It gives up after four times as long, in case a
    /// service logs continuously.
    async fn await_quiet_log(&self, end: &Cursors, quiet: Duration) {
        let give_up = Instant::now() + 4 * quiet;
        let mut query = LogQuery { since: end.log, tail: Some(1), wait: Some(quiet), source: None };
        while Instant::now() < give_up {
            let page = self.log.read_waiting(&query).await;
            if page.lines.is_empty() {
                break;
            }
            query.since = page.next;
        }
    }
}
