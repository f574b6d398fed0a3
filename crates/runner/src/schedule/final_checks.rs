//! The final checks on a stack after its last test: late exits, failed outbound calls and warnings.

use indexmap::IndexMap;

use super::RunContext;
use super::worker::Worker;
use crate::observed::ITEM_LIMIT;
use crate::stacks::{failed_calls, wait_until_idle};
use crate::{Outbound, Result};

/// What the final checks found on all the stacks of a run.
#[derive(Default)]
pub(super) struct Findings {
    /// The calls that got no response, by their summaries.
    calls: IndexMap<String, Outbound>,
    /// The warnings that every stack gave. A warning from only some is misleading: a stack whose tests ran no
    /// SQL warns that the app never connects.
    warnings: Option<Vec<String>>,
}

impl Findings {
    pub fn add_calls(&mut self, calls: Vec<Outbound>) {
        for call in calls {
            let times = call.times;
            self.calls.entry(call.summary.clone()).and_modify(|known| known.times += times).or_insert(call);
        }
    }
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
    let calls = failed_calls(stack, worker.ready_stack.first_call).await?;
    let warnings = stack.warnings().await?;
    if context.stacks.plan.options.artifacts.is_some() {
        stack.stop_services().await?;
    }

    let mut findings = context.findings.lock();
    findings.add_calls(calls);
    findings.warnings.get_or_insert_with(|| warnings.clone()).retain(|warning| warnings.contains(warning));
    Ok(())
}
