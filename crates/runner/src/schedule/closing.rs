//! What is learnt from a stack once its last test is over.

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use sandtest_stack::Stack;

use super::RunContext;
use super::worker::Worker;
use crate::observed::ITEM_LIMIT;
use crate::{Outbound, Result};

/// How long a stack that is still computing may take to show that one of its processes is dying.
const SETTLING: Duration = Duration::from_millis(300);
const SETTLING_PAUSE: Duration = Duration::from_millis(5);

/// What all the stacks of a run have to report.
#[derive(Default)]
pub(super) struct Findings {
    /// The calls that got no response, by their summaries.
    calls: IndexMap<String, Outbound>,
    /// The warnings that every stack gave. One that got no test with SQL says that the app never connects.
    warnings: Option<Vec<String>>,
}

/// Takes what the stack of `worker` has to report, before it ends.
pub(super) async fn collect(worker: &Worker, context: &RunContext<'_, '_>) -> Result<()> {
    let Err(error) = read(worker, context).await else { return Ok(()) };
    match worker.stack().eviction().await {
        // Its results are in, so a loss costs nothing now.
        Some(reason) => context.report_loss(worker.number, None, reason).await,
        None => Err(error),
    }
}

pub(super) fn report(context: &RunContext<'_, '_>) -> Result<()> {
    let Findings { calls, warnings } = std::mem::take(&mut *context.findings.lock());
    let mut run = context.run.lock();
    run.unanswered(calls.into_values().collect(), ITEM_LIMIT)?;
    warnings.into_iter().flatten().try_for_each(|warning| run.warn(warning))
}

async fn read(worker: &Worker, context: &RunContext<'_, '_>) -> Result<()> {
    let stack = worker.stack();
    if worker.has_passed() {
        settle(stack).await?;
        worker.report_exits(&stack.exits().await?, context).await?;
    }
    let mut calls = stack.calls(worker.supplied.first_call, None).await?.entries;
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

/// A process that crashes or is killed goes on running for a moment, and so does a shell that wraps it.
async fn settle(stack: &Stack) -> sandtest_stack::Result<()> {
    let started = Instant::now();
    while started.elapsed() < SETTLING && stack.sandbox().is_computing().await? {
        tokio::time::sleep(SETTLING_PAUSE).await;
    }
    Ok(())
}
