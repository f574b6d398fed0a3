//! Whether another stack would end the run sooner.

use std::time::{Duration, Instant};

use sandtest_sandbox::machine;
use sandtest_stack::Stack;

/// The most stacks that a run starts without being asked to.
const MOST_WORKERS: usize = 8;
/// A stack must save this many seconds, and this share of what is left. Less is within a guess's error.
const LEAST_SAVING: f64 = 2.0;
const LEAST_SHARE: f64 = 0.1;
/// How long the work is watched, to see what it takes of the machine.
const WINDOW: Duration = Duration::from_millis(300);
/// A stack takes more than its processes do: the files that it writes, and in a microVM a kernel.
const LEAST_MEMORY: u64 = 256 << 20;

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
    /// What starting a stack takes. Each waiting job needs a new one.
    pub start: f64,
}

/// What a worker takes of the machine, and what the machine has.
#[derive(Debug, Clone, Copy)]
pub(super) struct Load {
    /// The cores that one worker keeps busy.
    pub busy: f64,
    pub cores: f64,
    /// How many more stacks fit in memory.
    pub room: usize,
}

impl Forecast {
    /// How many more workers are each worth their start.
    pub fn worthwhile(&self, load: Load) -> usize {
        let most = MOST_WORKERS.saturating_sub(self.workers).min(self.waiting).min(load.room);
        let least_saving = |time: f64| LEAST_SAVING.max(LEAST_SHARE * time);
        let saves = |more: &usize| {
            let without = self.time_with(more - 1, load);
            without - self.time_with(*more, load) >= least_saving(without)
        };
        (1..=most).take_while(saves).count()
    }

    fn time_with(&self, more: usize, load: Load) -> f64 {
        // A start is taken to keep one core busy. Where cores are idle, each worker has two under way.
        let (workers, starts) = ((self.workers + more) as f64, self.start * (self.waiting + more) as f64);
        let by_workers = self.total / workers + starts / load.cores.clamp(workers, 2.0 * workers);
        let by_cores = (self.total * load.busy + starts) / load.cores;
        by_workers.max(by_cores).max(self.longest)
    }
}

impl Load {
    /// The best that a measurement could find, to tell whether one is worth taking.
    pub const NONE: Self = Self { busy: 0.0, cores: f64::INFINITY, room: usize::MAX };

    /// Watches the `stack` of one of `workers`, which each take `memory`. `None` if the figures are not to be had.
    pub async fn measure(stack: Option<Stack>, workers: usize, memory: u64) -> Option<Self> {
        let sample = async || {
            let usage = stack.as_ref()?.sandbox().usage().await.ok()?;
            let cpu = usage.cpu.as_secs_f64() + machine::own_cpu()?.as_secs_f64() / workers as f64;
            Some((Instant::now(), cpu))
        };
        let before = sample().await;
        tokio::time::sleep(WINDOW).await;
        let busy = match before.zip(sample().await) {
            Some(((from, before), (until, after))) => {
                (after - before).max(0.0) / (until - from).as_secs_f64()
            }
            // The stack did not last that long, so its test was too short to have waited much.
            None => 1.0,
        };
        Some(Self { busy, cores: cores() as f64, room: room(memory)? })
    }
}

pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// How many more stacks of `memory` bytes fit. Half is left for stacks that grow, and for everything else.
pub(super) fn room(memory: u64) -> Option<usize> {
    Some((machine::spare_memory()? / 2 / memory.max(LEAST_MEMORY)).try_into().unwrap_or(usize::MAX))
}

/// A stack that cannot be asked counts as small. Whatever is wrong with it shows in its first test.
pub(super) async fn stack_memory(stack: &Stack) -> u64 {
    stack.sandbox().usage().await.map_or(0, |usage| usage.memory_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Forecast = Forecast { workers: 1, waiting: 200, total: 600.0, longest: 3.0, start: 0.1 };
    const WAITING: Load = Load { busy: 0.05, cores: 2.0, room: 100 };

    #[test]
    fn tests_that_wait_get_more_stacks_than_there_are_cores() {
        assert_eq!(LONG.worthwhile(WAITING), MOST_WORKERS - 1);
        assert_eq!(Forecast { total: 20.0, longest: 0.1, start: 0.01, ..LONG }.worthwhile(WAITING), 2);
    }

    #[test]
    fn no_stack_is_added_that_would_not_pay() {
        assert_eq!(
            Forecast { total: 3.0, longest: 0.1, waiting: 5, ..LONG }.worthwhile(Load::NONE),
            0,
            "a short run"
        );
        assert_eq!(Forecast { start: 60.0, ..LONG }.worthwhile(WAITING), 0, "starts fill the cores");
        assert_eq!(Forecast { longest: 600.0, ..LONG }.worthwhile(Load::NONE), 0, "one long test");
        assert_eq!(Forecast { waiting: 0, ..LONG }.worthwhile(Load::NONE), 0, "all are taken");
    }

    #[test]
    fn cores_and_memory_bound_the_number() {
        assert_eq!(LONG.worthwhile(Load { busy: 1.0, ..WAITING }), 1);
        assert_eq!(LONG.worthwhile(Load { busy: 1.0, cores: 1.0, ..WAITING }), 0);
        assert_eq!(LONG.worthwhile(Load { room: 2, ..WAITING }), 2);
    }
}
