//! Whether the app responds in the same way when its libraries are preloaded.

use sandtest_stack::{Error, Plan, Preloads, Stack};
use sandtest_store::{Progress, Store};

use super::Success;
use super::client::{Client, Reply, Request};

/// Each start that finds an import which cannot come early is a normal one.
const MAX_STARTS: usize = 5;

/// Starts `service` without `preload` and with it, and compares the responses for `paths`.
pub(crate) async fn responds_the_same(
    plan: &Plan,
    service: &str,
    paths: &[Success],
    store: &Store,
    progress: &Progress,
) -> Result<bool, Error> {
    let (mut plan, preloads) = (plan.clone(), Preloads::default());
    plan.config.services[service].preload = true;
    plan.options.preloads = Some(preloads.clone());
    let _trying = progress.spinner("Trying `preload`");
    let stack = Stack::start(plan.clone(), store, &Progress::silent()).await?;
    let normal = [replies(&stack, paths).await, replies(&stack, paths).await];
    stack.close().await;
    let [first, second] = normal;
    let (first, second) = (first?, second?);
    for _ in 1..MAX_STARTS {
        if !preloads.have_recorded() {
            break;
        }
        let stack = Stack::start(plan.clone(), store, &Progress::silent()).await?;
        let preloaded = replies(&stack, paths).await;
        stack.close().await;
        if preloads.have_worked() {
            return Ok(first
                .iter()
                .zip(&second)
                .zip(&preloaded?)
                .all(|((one, two), new)| agrees(one, two, new)));
        }
    }
    Ok(false)
}

async fn replies(stack: &Stack, paths: &[Success]) -> Result<Vec<Reply>, Error> {
    let mut replies = Vec::new();
    for Success { path, .. } in paths {
        replies.push(Client::new(stack).await?.send(&Request::get(path)).await);
    }
    Ok(replies)
}

/// A body that differs between two normal responses, as one with a time does, is not compared.
fn agrees(first: &Reply, second: &Reply, preloaded: &Reply) -> bool {
    preloaded.status == first.status && (preloaded.body == first.body || first.body != second.body)
}
