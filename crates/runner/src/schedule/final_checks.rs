//! The final checks on a stack after its last test: late exits, failed outbound calls and warnings.

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use sandtest_stack::Stack;

use super::RunContext;
use super::worker::Worker;
use crate::observed::ITEM_LIMIT;
use crate::{Outbound, Result};

/// How long to wait for a stack to stop computing, in case one of its processes is about to exit.
const IDLE_TIMEOUT: Duration = Duration::from_millis(300);
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// What the final checks found on all the stacks of a run.
#[derive(Default)]
pub(super) struct Findings {
    /// The calls that got no response, by their summaries.
    calls: IndexMap<String, Outbound>,
    /// The warnings that every stack gave. A warning from only some is misleading: a stack whose tests ran no
    /// SQL warns that the app never connects.
    warnings: Option<Vec<String>>,
}

/// Runs the final checks on the stack of `worker`, before that stack ends.
pub(super) async fn collect(worker: &Worker, context: &RunContext<'_, '_>) -> Result<()> {
    let Err(error) = read(worker, context).await else { return Ok(()) };
    match worker.stack().eviction().await {
        // The stack's tests have their results, so its eviction is only reported.
        Some(reason) => context.report_eviction(worker.number, None, reason).await,
        None => Err(error),
    }
}

pub(super) fn report(context: &RunContext<'_, '_>) -> Result<()> {
    let Findings { calls, warnings } = std::mem::take(&mut *context.findings.lock());
    let mut run = context.run.lock();
    run.report_failed_calls(calls.into_values().collect(), ITEM_LIMIT)?;
    warnings.into_iter().flatten().try_for_each(|warning| run.warn(warning))
}

async fn read(worker: &Worker, context: &RunContext<'_, '_>) -> Result<()> {
    let stack = worker.stack();
    if worker.has_passed() {
        wait_until_idle(stack).await?;
        worker.report_exits(&stack.exits().await?, context).await?;
    }
    let mut calls = stack.calls(worker.ready_stack.first_call, None).await?.entries;
    calls.retain(|call| call.problem().is_some());
    let calls = Outbound::fold(&calls);
    let warnings = stack.warnings().await?;

    let mut findings = context.findings.lock();
    for call in calls {
        let times = call.times;
        findings.calls.entry(call.summary.clone()).and_modify(|known| known.times += times).or_insert(call);
    }
    findings.warnings.get_or_insert_with(|| warnings.clone()).retain(|warning| warnings.contains(warning));
    Ok(())
}

/// Waits for the stack to stop computing. A process that crashes or is killed goes on running for a moment,
/// and so does a shell that wraps it.
async fn wait_until_idle(stack: &Stack) -> sandtest_stack::Result<()> {
    let started = Instant::now();
    while started.elapsed() < IDLE_TIMEOUT && stack.sandbox().is_computing().await? {
        tokio::time::sleep(IDLE_POLL_INTERVAL).await;
    }
    Ok(())
}
