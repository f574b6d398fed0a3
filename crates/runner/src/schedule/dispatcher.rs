//! The loop that hands out jobs. It never waits for anything but the next [`DispatcherEvent`], so no
//! worker is ever held up by another.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::oneshot;

use super::RunContext;
use super::forecast::{Forecast, Load, cores, room, stack_memory};
use super::queue::{Queue, Ticket};
use super::worker::{Loss, Worker};
use crate::job::Job;
use crate::report::counted;
use crate::{Error, Event, Result};

/// How many stacks may be lost under one job before the run gives up.
const MOST_LOSSES: u32 = 3;
/// How often the number of workers is thought over.
const REVIEW: Duration = Duration::from_millis(200);

/// How many workers a run has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Concurrency {
    Fixed(usize),
    AsNeeded,
}

enum DispatcherEvent<'a> {
    /// Other stacks would now find all that they need in the store.
    CachesBuilt,
    Started(usize, Result<(Worker, u64)>),
    Finished(Worker, Ticket<'a>, Result<bool>),
    ReviewDue,
    Measured(Option<Load>),
}

/// A job that a worker has.
struct Busy<'a> {
    job: &'a Job,
    since: Instant,
}

pub(super) struct Dispatcher<'a, 'run, 'report> {
    context: &'a RunContext<'run, 'report>,
    queue: Queue<'a>,
    concurrency: Concurrency,
    /// Whether a worker's next stack may start while it runs a test.
    uses_spares: bool,
    /// The bytes of memory that a stack took once it had started.
    stack_memory: u64,
    pending: FuturesUnordered<BoxFuture<'a, DispatcherEvent<'a>>>,
    /// The highest number that a worker has had.
    worker_count: usize,
    starting: usize,
    busy: BTreeMap<usize, Busy<'a>>,
    idle: Vec<Worker>,
    has_had_worker: bool,
    /// A failed start is reported at the end, because the same fault may yet stop the whole run.
    failed_start: Option<Error>,
}

impl<'a, 'run, 'report> Dispatcher<'a, 'run, 'report> {
    pub fn new(
        context: &'a RunContext<'run, 'report>,
        queue: Queue<'a>,
        concurrency: Concurrency,
        uses_spares: bool,
    ) -> Self {
        let (pending, busy, idle, failed_start) = Default::default();
        Self {
            context,
            queue,
            concurrency,
            uses_spares,
            stack_memory: 0,
            pending,
            worker_count: 1,
            starting: 0,
            busy,
            idle,
            has_had_worker: false,
            failed_start,
        }
    }

    /// Runs the queue, and returns the workers. Stacks that are still starting by then are given up.
    pub async fn run(mut self) -> Result<Vec<Worker>> {
        self.start_first()?;
        while let Some(event) = self.pending.next().await {
            match event {
                DispatcherEvent::CachesBuilt => self.start_the_others(),
                DispatcherEvent::Started(number, worker) => self.started(number, worker)?,
                DispatcherEvent::Finished(worker, ticket, was_lost) => {
                    self.finished(worker, ticket, was_lost?)
                }
                DispatcherEvent::ReviewDue => self.review(),
                DispatcherEvent::Measured(load) => self.grow(load)?,
            }
            self.hand_out();
            if self.has_had_worker && self.busy.is_empty() && !self.has_work() {
                break;
            }
        }
        if let Some(error) = self.failed_start {
            self.context.run.lock().warn(format!("the run went on without one of its stacks: {error}"))?;
        }
        Ok(self.idle)
    }

    fn has_work(&self) -> bool {
        self.queue.len() > 0 && !self.context.is_stopping()
    }

    /// The first stack builds the caches alone, so that each is built once and its progress is shown.
    fn start_first(&mut self) -> Result<()> {
        let (built, told) = oneshot::channel();
        self.start(1, Some(built));
        match self.concurrency {
            Concurrency::AsNeeded => self.review_in(REVIEW),
            Concurrency::Fixed(workers) => {
                (2..=workers).try_for_each(|number| self.announce(number))?;
                self.pending.push(
                    async {
                        match told.await {
                            Ok(()) => DispatcherEvent::CachesBuilt,
                            // The first stack has failed to start, which its own event reports.
                            Err(_) => std::future::pending().await,
                        }
                    }
                    .boxed(),
                );
            }
        }
        Ok(())
    }

    fn start_the_others(&mut self) {
        (2..=self.worker_count).for_each(|number| self.start(number, None));
    }

    fn announce(&mut self, worker: usize) -> Result<()> {
        self.worker_count = worker;
        self.queue.put_longest_first(&self.context.timings.lock());
        let mut run = self.context.run.lock();
        let at = run.elapsed();
        run.emit(&Event::WorkerAdded { worker, at })
    }

    fn start(&mut self, number: usize, mut built: Option<oneshot::Sender<()>>) {
        let context = self.context;
        let measures =
            self.queue.len() > 1 && (self.uses_spares || self.concurrency == Concurrency::AsNeeded);
        let start = async move {
            let mut tell = || built.take().map(|built| built.send(()));
            let mut since = None;
            let caches_built = || {
                since = Some(Instant::now());
                tell();
            };
            let began = Instant::now();
            let supplied = context.stacks.supply(number, caches_built).await?;
            tell();
            if let Some(since) = since {
                context.timings.lock().note_start(began.elapsed(), since.elapsed());
            }
            let memory = if measures { stack_memory(&supplied.stack).await } else { 0 };
            Ok((Worker::new(number, supplied, context).await?, memory))
        };
        self.starting += 1;
        self.pending.push(start.map(move |worker| DispatcherEvent::Started(number, worker)).boxed());
    }

    fn started(&mut self, number: usize, worker: Result<(Worker, u64)>) -> Result<()> {
        self.starting -= 1;
        let has_others = self.starting + self.busy.len() + self.idle.len() > 0;
        match worker {
            Ok((worker, memory)) => {
                self.stack_memory = self.stack_memory.max(memory);
                self.has_had_worker = true;
                self.idle.push(worker);
            }
            Err(error) if has_others && (number > 1 || self.has_had_worker) => {
                self.concurrency = Concurrency::Fixed(self.worker_count);
                self.failed_start.get_or_insert(error);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn hand_out(&mut self) {
        let context = self.context;
        while self.has_work()
            && let Some(mut worker) = self.idle.pop()
        {
            let Some(mut ticket) = self.queue.pop(&context.timings.lock()) else {
                return self.idle.push(worker);
            };
            let busy = Busy { job: ticket.job, since: Instant::now() };
            let spare = self.has_room_for_spare(worker.number);
            self.busy.insert(worker.number, busy);
            let work = async move {
                let was_lost = work(&mut worker, &mut ticket, spare, context).await;
                DispatcherEvent::Finished(worker, ticket, was_lost)
            };
            self.pending.push(work.boxed());
        }
    }

    /// Whether `worker` is likely to get another job, and the machine has a core and memory for its stack.
    fn has_room_for_spare(&self, worker: usize) -> bool {
        self.uses_spares
            && self.queue.len() >= worker
            && self.worker_count + worker <= cores()
            && room(self.stack_memory).is_some_and(|room| room > 0)
    }

    fn finished(&mut self, worker: Worker, ticket: Ticket<'a>, was_lost: bool) {
        self.busy.remove(&worker.number);
        if !was_lost {
            return self.idle.push(worker);
        }
        self.queue.put_back(ticket);
        if self.idle.is_empty() {
            self.start(worker.number, None);
        }
    }

    fn review_in(&mut self, pause: Duration) {
        self.pending.push(tokio::time::sleep(pause).map(|()| DispatcherEvent::ReviewDue).boxed());
    }

    /// Measuring takes some of what it measures, so it is done only if the times call for more workers.
    fn review(&mut self) {
        if self.worthwhile(Load::NONE) == 0 {
            return self.review_in(REVIEW);
        }
        let stack = self.busy.keys().find_map(|&worker| self.context.stacks.current(worker));
        let load = Load::measure(stack, self.busy.len(), self.stack_memory);
        self.pending.push(load.map(DispatcherEvent::Measured).boxed());
    }

    fn grow(&mut self, load: Option<Load>) -> Result<()> {
        let more = load.map_or(0, |load| self.worthwhile(load));
        if more > 0 {
            let stacks = counted(more, "more stack");
            self.context.stacks.progress_of(1).message(format!("Starting {stacks}, to finish sooner"));
        }
        for number in self.worker_count + 1..=self.worker_count + more {
            self.announce(number)?;
            self.start(number, None);
        }
        // Tests that took all of the machine a moment ago will not soon take less.
        self.review_in(if more == 0 { 10 * REVIEW } else { REVIEW });
        Ok(())
    }

    fn worthwhile(&self, load: Load) -> usize {
        if self.concurrency != Concurrency::AsNeeded || self.starting > 0 || !self.has_work() {
            return 0;
        }
        let timings = self.context.timings.lock();
        let Some(start) = timings.start() else { return 0 };
        let estimate = timings.estimator();
        let running =
            self.busy.values().map(|busy| (estimate(busy.job).saturating_sub(busy.since.elapsed()), 1));
        let (mut total, mut longest) = (0.0, 0.0_f64);
        for (time, count) in running.chain(self.queue.estimates(&timings)) {
            total += time.as_secs_f64() * f64::from(count);
            longest = longest.max(time.as_secs_f64());
        }
        let (workers, waiting) = (self.busy.len(), self.queue.len());
        Forecast { workers, waiting, total, longest, start: start.as_secs_f64() }.worthwhile(load)
    }
}

/// Returns whether the stack was lost, and the ticket is to go to another.
async fn work(
    worker: &mut Worker,
    ticket: &mut Ticket<'_>,
    spare: bool,
    context: &RunContext<'_, '_>,
) -> Result<bool> {
    let Some(Loss { test, reason }) = worker.work(ticket, spare, context).await? else { return Ok(false) };
    context.report_loss(worker.number, Some(test.clone()), reason.clone()).await?;
    ticket.losses += 1;
    if ticket.losses < MOST_LOSSES {
        return Ok(true);
    }
    let why = format!("that has now happened {MOST_LOSSES} times");
    Err(Error::Lost(format!("the stack that ran `{}` is lost, and {why}: {reason}", test.name)))
}
