//! Whether another stack would end the run sooner.

use std::time::{Duration, Instant};

use sandtest_sandbox::machine;
use sandtest_stack::Stack;

/// The most stacks that a run starts without being asked to.
const MAX_WORKERS: usize = 8;
/// Another stack must save this many seconds, and this share of the remaining time. A smaller saving is
/// within the error of the estimate.
const MIN_SAVING: f64 = 2.0;
const MIN_SAVING_SHARE: f64 = 0.1;
/// How long CPU use is sampled.
const SAMPLE_WINDOW: Duration = Duration::from_millis(300);
/// The least memory that is assumed for a stack. It needs more than its processes do: for the files that it
/// writes, and in a microVM for a kernel.
const MIN_MEMORY: u64 = 256 << 20;

/// The rest of a run. Times are in seconds.
#[derive(Debug, Clone, Copy)]
pub(super) struct Forecast {
    pub workers: usize,
    /// The jobs that no worker has taken.
    pub waiting: usize,
    /// The time that one worker would need for the tests themselves.
    pub total: f64,
    /// The longest job, which no number of workers shortens.
    pub longest: f64,
    /// The time to start a stack. Each waiting job needs a new one.
    pub start: f64,
}

/// The load that one worker causes, and the machine's capacity.
#[derive(Debug, Clone, Copy)]
pub(super) struct Load {
    /// The cores that one worker keeps busy.
    pub busy: f64,
    pub cores: f64,
    /// How many more stacks fit in memory.
    pub stacks_that_fit: usize,
}

impl Forecast {
    /// How many more workers would each save enough time to be worth starting.
    pub fn workers_to_add(&self, load: Load) -> usize {
        let limit = MAX_WORKERS.saturating_sub(self.workers).min(self.waiting).min(load.stacks_that_fit);
        let min_saving = |time: f64| MIN_SAVING.max(MIN_SAVING_SHARE * time);
        let saves = |more: &usize| {
            let without = self.time_with(more - 1, load);
            without - self.time_with(*more, load) >= min_saving(without)
        };
        (1..=limit).take_while(saves).count()
    }

    fn time_with(&self, more: usize, load: Load) -> f64 {
        // A start is assumed to keep one core busy. With idle cores, each worker has two starts under way.
        let (workers, starts) = ((self.workers + more) as f64, self.start * (self.waiting + more) as f64);
        let by_workers = self.total / workers + starts / load.cores.clamp(workers, 2.0 * workers);
        let by_cores = (self.total * load.busy + starts) / load.cores;
        by_workers.max(by_cores).max(self.longest)
    }
}

impl Load {
    /// The most favourable load. If even this justifies no more workers, there is no need to measure.
    pub const NONE: Self = Self { busy: 0.0, cores: f64::INFINITY, stacks_that_fit: usize::MAX };

    /// Samples the `stack` of one of the `workers`, each of which needs `memory` bytes. It is `None` if the
    /// machine's free memory is unknown.
    pub async fn measure(stack: Option<Stack>, workers: usize, memory: u64) -> Option<Self> {
        let sample = async || {
            let usage = stack.as_ref()?.sandbox().usage().await.ok()?;
            let cpu = usage.cpu.as_secs_f64() + machine::own_cpu()?.as_secs_f64() / workers as f64;
            Some((Instant::now(), cpu))
        };
        let before = sample().await;
        tokio::time::sleep(SAMPLE_WINDOW).await;
        let busy = match before.zip(sample().await) {
            Some(((from, before), (until, after))) => {
                (after - before).max(0.0) / (until - from).as_secs_f64()
            }
            // The stack ended during the sample, so its test was too short to have spent long waiting.
            None => 1.0,
        };
        Some(Self { busy, cores: cores() as f64, stacks_that_fit: stacks_that_fit(memory)? })
    }
}

pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// How many more stacks of `memory` bytes fit. Half is left for stacks that grow, and for everything else.
pub(super) fn stacks_that_fit(memory: u64) -> Option<usize> {
    Some((machine::spare_memory()? / 2 / memory.max(MIN_MEMORY)).try_into().unwrap_or(usize::MAX))
}

/// The memory that `stack` uses, or 0 if it cannot be queried. Any fault will show in its first test.
pub(super) async fn stack_memory(stack: &Stack) -> u64 {
    stack.sandbox().usage().await.map_or(0, |usage| usage.memory_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Forecast = Forecast { workers: 1, waiting: 200, total: 600.0, longest: 3.0, start: 0.1 };
    const WAITING: Load = Load { busy: 0.05, cores: 2.0, stacks_that_fit: 100 };

    #[test]
    fn tests_that_wait_get_more_stacks_than_there_are_cores() {
        assert_eq!(LONG.workers_to_add(WAITING), MAX_WORKERS - 1);
        assert_eq!(Forecast { total: 20.0, longest: 0.1, start: 0.01, ..LONG }.workers_to_add(WAITING), 2);
    }

    #[test]
    fn no_stack_is_added_that_would_not_pay() {
        assert_eq!(
            Forecast { total: 3.0, longest: 0.1, waiting: 5, ..LONG }.workers_to_add(Load::NONE),
            0,
            "a short run"
        );
        assert_eq!(Forecast { start: 60.0, ..LONG }.workers_to_add(WAITING), 0, "starts fill the cores");
        assert_eq!(Forecast { longest: 600.0, ..LONG }.workers_to_add(Load::NONE), 0, "one long test");
        assert_eq!(Forecast { waiting: 0, ..LONG }.workers_to_add(Load::NONE), 0, "all are taken");
    }

    #[test]
    fn cores_and_memory_bound_the_number() {
        assert_eq!(LONG.workers_to_add(Load { busy: 1.0, ..WAITING }), 1);
        assert_eq!(LONG.workers_to_add(Load { busy: 1.0, cores: 1.0, ..WAITING }), 0);
        assert_eq!(LONG.workers_to_add(Load { stacks_that_fit: 2, ..WAITING }), 2);
    }
}
