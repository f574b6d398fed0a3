//! What one run leaves ready for the next: preloaded libraries, and a stack that no test has used.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use sandtest_logging::LogIgnored;
use sandtest_stack::{Inputs, Plan, Preloads, Stack};
use sandtest_store::{Progress, Store};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug, debug_span};

use super::ReadyStack;
use super::snapshots::{SHORTEST_LIFETIME, lifetime};
use crate::Result;

/// A stack's lifetime is a multiple of its start. This keeps a very quick one from being replaced all the time.
const QUICKEST_START: Duration = Duration::from_millis(500);

/// What is kept between the runs that are [given it](crate::Stacks::keeping_warm). Clones share it.
#[derive(Clone, Default)]
pub struct Warm {
    pub(super) preloads: Preloads,
    /// Whether the user has agreed to an app that has been running for a while as its test begins.
    pub(super) is_requested: bool,
    standby: Arc<Mutex<Option<Standby>>>,
    /// The task that frees the preloaded libraries once no run has come for [`Self::IDLE_TIMEOUT`].
    timer: Arc<Mutex<Option<AbortOnDropHandle<()>>>>,
}

/// A task that keeps a fresh stack running until it is wanted.
struct Standby {
    /// What the stack starts from. They are read first, so that a start which an edit has outdated is not waited for.
    inputs: oneshot::Receiver<Arc<Inputs>>,
    wanted: CancellationToken,
    task: AbortOnDropHandle<Result<Option<Waiting>>>,
}

struct Waiting {
    ready: ReadyStack,
    start_time: Duration,
    /// By the wall clock, which goes on while the machine sleeps.
    expires: SystemTime,
}

impl Warm {
    /// How long after the last run everything is given up.
    pub const IDLE_TIMEOUT: Duration = Duration::from_mins(15);

    /// One that keeps a stack waiting for any project. The default does so only where `snapshot` is on, since such
    /// a project already accepts that an app's start lies further back than it seems to the test.
    pub fn requested() -> Self {
        Self { is_requested: true, ..Self::default() }
    }

    /// Ends the waiting stack, and frees the preloaded libraries.
    pub async fn close(&self) {
        let standby = self.standby.lock().take();
        if let Some(standby) = standby {
            discard(standby.task).await;
        }
        self.preloads.clear();
    }

    /// Prepares in the background for the next run. With a `plan`, that includes its first stack.
    pub(super) fn prepare(&self, plan: Option<Plan>, store: &Store) {
        self.preloads.prepare();
        *self.standby.lock() = plan.map(|plan| {
            let ((sender, inputs), wanted) = (oneshot::channel(), CancellationToken::new());
            let task =
                stand_by(plan, store.clone(), sender, wanted.clone()).instrument(debug_span!("warm stack"));
            Standby { inputs, wanted, task: AbortOnDropHandle::new(tokio::spawn(task)) }
        });
        let preloads = self.preloads.clone();
        *self.timer.lock() = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(Self::IDLE_TIMEOUT).await;
            preloads.clear();
        })));
    }

    /// The waiting stack and the time that it took to start, if it is what `plan` would start now.
    pub(super) async fn take(
        &self,
        plan: &Plan,
        store: &Store,
        progress: &Progress,
    ) -> Result<Option<(Stack, Duration)>> {
        let Some(Standby { inputs, wanted, task }) = self.standby.lock().take() else { return Ok(None) };
        let is_current = match inputs.await {
            Ok(then) if !plan.options.no_cache && !task.is_finished() => {
                then.are_current(&Inputs::read(plan, store, progress).await?)
            }
            _ => false,
        };
        if !is_current {
            debug!("the warm stack is out of date");
            discard(task).await;
            return Ok(None);
        }
        wanted.cancel();
        // If its start has failed, the run's own start reports why.
        let Ok(Ok(Some(waiting))) = task.await else { return Ok(None) };
        if SystemTime::now() < waiting.expires && waiting.is_pristine().await {
            debug!("using the warm stack");
            return Ok(Some((waiting.ready.stack, waiting.start_time)));
        }
        debug!("the warm stack has waited for too long");
        waiting.ready.stack.close().await;
        Ok(None)
    }
}

/// An app's clocks run while it waits, so its stack is replaced as often as a process snapshot would be. That ends
/// with the first edit, and with the first sign that the app works by itself.
async fn stand_by(
    plan: Plan,
    store: Store,
    sender: oneshot::Sender<Arc<Inputs>>,
    wanted: CancellationToken,
) -> Result<Option<Waiting>> {
    let (began, silent) = (Instant::now(), Progress::silent());
    let inputs = Arc::new(Inputs::read(&plan, &store, &silent).await?);
    sender.send(inputs.clone()).map_err(|_| "the warm stack has been given up").log_ignored();
    loop {
        let mut caches_built = Instant::now();
        let stack =
            Stack::start_notifying(plan.clone(), &store, &silent, || caches_built = Instant::now()).await?;
        let (start_time, ready) = (caches_built.elapsed(), ReadyStack::new(stack, Vec::new()).await?);
        let lifetime = lifetime(start_time.max(QUICKEST_START), ready.stack.first_expiry().await?);
        let waiting = Waiting { ready, start_time, expires: SystemTime::now() + lifetime };
        debug!(?lifetime, "the warm stack is ready");
        if tokio::time::timeout(lifetime, wanted.cancelled()).await.is_ok() {
            return Ok(Some(waiting));
        }
        let is_worth_another = lifetime >= SHORTEST_LIFETIME
            && began.elapsed() < Warm::IDLE_TIMEOUT
            && waiting.is_pristine().await;
        waiting.ready.stack.close().await;
        if !is_worth_another || !inputs.are_current(&Inputs::read(&plan, &store, &silent).await?) {
            return Ok(None);
        }
    }
}

async fn discard(task: AbortOnDropHandle<Result<Option<Waiting>>>) {
    task.abort();
    if let Ok(Ok(Some(waiting))) = task.await {
        waiting.ready.stack.close().await;
    }
}

impl Waiting {
    async fn is_pristine(&self) -> bool {
        self.ready.is_pristine().await.unwrap_or(false)
    }
}
