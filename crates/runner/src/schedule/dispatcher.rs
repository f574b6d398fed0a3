//! The loop that hands out jobs. It never waits for anything but the next [`DispatcherEvent`], so no
//! worker is ever held up by another.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::oneshot;

use super::RunContext;
use super::forecast::{Forecast, Load, cores, stack_memory, stacks_that_fit};
use super::queue::{JobRun, Queue};
use super::worker::{Eviction, Worker};
use crate::job::Job;
use crate::report::counted;
use crate::{Error, Event, Result};

/// The run gives up when this many stacks have been evicted during one job.
const MAX_EVICTIONS: u32 = 3;
/// How often the number of workers is reconsidered.
const REVIEW_INTERVAL: Duration = Duration::from_millis(200);

/// How many workers a run has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Concurrency {
    Fixed(usize),
    AsNeeded,
}

enum DispatcherEvent<'a> {
    /// The first stack has built the caches, so other stacks can start.
    CachesBuilt,
    Started(usize, Result<(Worker, u64)>),
    Finished(Worker, JobRun<'a>, Result<bool>),
    ReviewDue,
    Measured(Option<Load>),
}

/// A job that a worker is running.
struct RunningJob<'a> {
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
    busy: BTreeMap<usize, RunningJob<'a>>,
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

    /// Runs the queue, and returns the workers. Stacks that are still starting by then are abandoned.
    pub async fn run(mut self) -> Result<Vec<Worker>> {
        self.start_first()?;
        while let Some(event) = self.pending.next().await {
            match event {
                DispatcherEvent::CachesBuilt => self.start_other_workers(),
                DispatcherEvent::Started(number, worker) => self.on_started(number, worker)?,
                DispatcherEvent::Finished(worker, job_run, was_evicted) => {
                    self.on_finished(worker, job_run, was_evicted?)
                }
                DispatcherEvent::ReviewDue => self.review(),
                DispatcherEvent::Measured(load) => self.add_workers(load)?,
            }
            self.assign_jobs();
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
        let (built, on_built) = oneshot::channel();
        self.start(1, Some(built));
        match self.concurrency {
            Concurrency::AsNeeded => self.review_in(REVIEW_INTERVAL),
            Concurrency::Fixed(workers) => {
                (2..=workers).try_for_each(|number| self.announce_worker(number))?;
                self.pending.push(
                    async {
                        match on_built.await {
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

    fn start_other_workers(&mut self) {
        (2..=self.worker_count).for_each(|number| self.start(number, None));
    }

    fn announce_worker(&mut self, worker: usize) -> Result<()> {
        self.worker_count = worker;
        self.queue.put_longest_first(&self.context.timings.lock());
        let mut run = self.context.run.lock();
        let at = run.elapsed();
        run.emit(&Event::WorkerAdded { worker, at })
    }

    fn start(&mut self, number: usize, mut built: Option<oneshot::Sender<()>>) {
        let context = self.context;
        let measures_memory =
            self.queue.len() > 1 && (self.uses_spares || self.concurrency == Concurrency::AsNeeded);
        let start = async move {
            let mut notify = || built.take().map(|built| built.send(()));
            let mut since = None;
            let caches_built = || {
                since = Some(Instant::now());
                notify();
            };
            let began = Instant::now();
            let ready_stack = context.stacks.supply(number, caches_built).await?;
            notify();
            if let Some(since) = since {
                context.timings.lock().record_start(began.elapsed(), since.elapsed());
            }
            let memory = if measures_memory { stack_memory(&ready_stack.stack).await } else { 0 };
            Ok((Worker::new(number, ready_stack, context).await?, memory))
        };
        self.starting += 1;
        self.pending.push(start.map(move |worker| DispatcherEvent::Started(number, worker)).boxed());
    }

    fn on_started(&mut self, number: usize, worker: Result<(Worker, u64)>) -> Result<()> {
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

    fn assign_jobs(&mut self) {
        let context = self.context;
        while self.has_work()
            && let Some(mut worker) = self.idle.pop()
        {
            let Some(mut job_run) = self.queue.pop(&context.timings.lock()) else {
                return self.idle.push(worker);
            };
            let busy = RunningJob { job: job_run.job, since: Instant::now() };
            let spare = self.has_room_for_spare(worker.number);
            self.busy.insert(worker.number, busy);
            let work = async move {
                let was_evicted = work(&mut worker, &mut job_run, spare, context).await;
                DispatcherEvent::Finished(worker, job_run, was_evicted)
            };
            self.pending.push(work.boxed());
        }
    }

    /// Whether `worker` is likely to get another job, and the machine has a core and memory for its stack.
    fn has_room_for_spare(&self, worker: usize) -> bool {
        self.uses_spares
            && self.queue.len() >= worker
            && self.worker_count + worker <= cores()
            && stacks_that_fit(self.stack_memory).is_some_and(|stacks_that_fit| stacks_that_fit > 0)
    }

    fn on_finished(&mut self, worker: Worker, job_run: JobRun<'a>, was_evicted: bool) {
        self.busy.remove(&worker.number);
        if !was_evicted {
            return self.idle.push(worker);
        }
        self.queue.put_back(job_run);
        if self.idle.is_empty() {
            self.start(worker.number, None);
        }
    }

    fn review_in(&mut self, pause: Duration) {
        self.pending.push(tokio::time::sleep(pause).map(|()| DispatcherEvent::ReviewDue).boxed());
    }

    /// Measures the load, but only if the timings suggest more workers, because measuring itself costs CPU
    /// time.
    fn review(&mut self) {
        if self.workers_to_add(Load::NONE) == 0 {
            return self.review_in(REVIEW_INTERVAL);
        }
        let stack = self.busy.keys().find_map(|&worker| self.context.stacks.current(worker));
        let load = Load::measure(stack, self.busy.len(), self.stack_memory);
        self.pending.push(load.map(DispatcherEvent::Measured).boxed());
    }

    fn add_workers(&mut self, load: Option<Load>) -> Result<()> {
        let more = load.map_or(0, |load| self.workers_to_add(load));
        if more > 0 {
            let stacks = counted(more, "more stack");
            self.context.stacks.progress_of(1).message(format!("Starting {stacks}, to finish sooner"));
        }
        for number in self.worker_count + 1..=self.worker_count + more {
            self.announce_worker(number)?;
            self.start(number, None);
        }
        // If the load allowed no more workers, that is unlikely to change soon.
        self.review_in(if more == 0 { 10 * REVIEW_INTERVAL } else { REVIEW_INTERVAL });
        Ok(())
    }

    /// How many more workers would make the run end sooner.
    fn workers_to_add(&self, load: Load) -> usize {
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
        Forecast { workers, waiting, total, longest, start: start.as_secs_f64() }.workers_to_add(load)
    }
}

/// Runs a job. Returns whether its stack was evicted, in which case the job must be queued again.
async fn work(
    worker: &mut Worker,
    job_run: &mut JobRun<'_>,
    spare: bool,
    context: &RunContext<'_, '_>,
) -> Result<bool> {
    let Some(Eviction { test, reason }) = worker.work(job_run, spare, context).await? else {
        return Ok(false);
    };
    context.report_eviction(worker.number, Some(test.clone()), reason.clone()).await?;
    job_run.evictions += 1;
    if job_run.evictions < MAX_EVICTIONS {
        return Ok(true);
    }
    let why = format!("that has now happened {MAX_EVICTIONS} times");
    Err(Error::StackLost(format!("the stack that ran `{}` is lost, and {why}: {reason}", test.name)))
}
