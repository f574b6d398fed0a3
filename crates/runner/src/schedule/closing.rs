//! What the stacks have to say once the tests are over.

use sandtest_outside::Call;

use super::Shift;
use super::worker::Worker;
use crate::observed::ITEM_LIMIT;
use crate::trace::Censor;
use crate::{Event, Outbound, Result};

struct Remarks {
    calls: Vec<Call>,
    censor: Censor,
    warnings: Vec<String>,
}

pub(super) async fn report(workers: &[Worker], shift: &Shift<'_, '_>) -> Result<()> {
    let (mut calls, mut censor, mut common) = (Vec::new(), Censor::default(), None::<Vec<String>>);
    for worker in workers {
        let remarks = match hear(worker, shift).await {
            Ok(remarks) => remarks,
            // Every result is in, so a loss costs nothing now, unless it takes a recording along.
            Err(error) => match worker.stack.loss().await.filter(|_| !shift.options.record) {
                Some(reason) => {
                    shift.report_loss(worker.number, None, reason).await?;
                    continue;
                }
                None => return Err(error),
            },
        };
        calls.extend(remarks.calls);
        // All stacks have the same values to hide.
        censor = remarks.censor;
        // A stack that happened to get no test with SQL would say that the app never connects.
        let common = common.get_or_insert_with(|| remarks.warnings.clone());
        common.retain(|warning| remarks.warnings.contains(warning));
    }
    let mut run = shift.run.lock();
    run.unanswered(Outbound::fold(&calls, &censor), ITEM_LIMIT)?;
    common.into_iter().flatten().try_for_each(|warning| run.warn(warning))
}

async fn hear(worker: &Worker, shift: &Shift<'_, '_>) -> Result<Remarks> {
    let Worker { stack, first_call, last_pass, .. } = worker;
    if last_pass.is_some() {
        worker.report_exits(&stack.exits().await?, shift).await?;
    }
    if shift.options.record {
        let files = stack.finish_recording().await?;
        let mut run = shift.run.lock();
        if files.is_empty() {
            run.warn("nothing was recorded, because no `replay` stub was called")?;
        }
        files.into_iter().try_for_each(|file| run.emit(&Event::Recorded { file }))?;
    }
    Ok(Remarks {
        calls: stack.calls(*first_call, None).await?.entries,
        censor: Censor::of(stack).await?,
        warnings: stack.warnings().await?,
    })
}
