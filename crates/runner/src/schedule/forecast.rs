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
    /// The time that one worker would need for it all.
    pub total: f64,
    /// The longest job, which no number of workers shortens.
    pub longest: f64,
    /// What starting a stack takes.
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
        // A start keeps one worker from the tests, and is taken to keep one core busy.
        let starting = self.start * more as f64;
        let by_workers = (self.total + starting) / (self.workers + more) as f64;
        let by_cores = (self.total * load.busy + starting) / load.cores;
        by_workers.max(by_cores).max(self.longest)
    }
}

impl Load {
    /// The best that a measurement could find, to tell whether one is worth taking.
    pub const NONE: Self = Self { busy: 0.0, cores: f64::INFINITY, room: usize::MAX };

    /// Watches `stack`, which is one of `workers` at work. `None` if the figures are not to be had.
    pub async fn measure(stack: &Stack, workers: usize) -> Option<Self> {
        let sample = async || {
            let usage = stack.sandbox().usage().await.ok()?;
            let cpu = usage.cpu.as_secs_f64() + machine::own_cpu()?.as_secs_f64() / workers as f64;
            Some((Instant::now(), cpu, usage.memory_bytes))
        };
        let (from, cpu_before, _) = sample().await?;
        tokio::time::sleep(WINDOW).await;
        let (until, cpu_after, memory) = sample().await?;
        // Half is left for stacks that grow, and for everything else.
        let room = machine::spare_memory()? / 2 / memory.max(LEAST_MEMORY);
        Some(Self {
            busy: (cpu_after - cpu_before).max(0.0) / (until - from).as_secs_f64(),
            cores: std::thread::available_parallelism().ok()?.get() as f64,
            room: room.try_into().unwrap_or(usize::MAX),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Forecast = Forecast { workers: 1, waiting: 200, total: 600.0, longest: 3.0, start: 1.0 };
    const WAITING: Load = Load { busy: 0.05, cores: 2.0, room: 100 };

    #[test]
    fn tests_that_wait_get_more_stacks_than_there_are_cores() {
        assert_eq!(LONG.worthwhile(WAITING), MOST_WORKERS - 1);
        assert_eq!(Forecast { total: 20.0, longest: 0.1, ..LONG }.worthwhile(WAITING), 2);
    }

    #[test]
    fn no_stack_is_added_that_would_not_pay() {
        assert_eq!(Forecast { total: 4.0, longest: 0.1, ..LONG }.worthwhile(Load::NONE), 0, "a short run");
        assert_eq!(Forecast { start: 600.0, ..LONG }.worthwhile(Load::NONE), 0, "a slow start");
        assert_eq!(Forecast { longest: 590.0, ..LONG }.worthwhile(Load::NONE), 0, "one long test");
        assert_eq!(Forecast { waiting: 0, ..LONG }.worthwhile(Load::NONE), 0, "all are taken");
    }

    #[test]
    fn cores_and_memory_bound_the_number() {
        assert_eq!(LONG.worthwhile(Load { busy: 1.0, ..WAITING }), 1);
        assert_eq!(LONG.worthwhile(Load { busy: 1.0, cores: 1.0, ..WAITING }), 0);
        assert_eq!(LONG.worthwhile(Load { room: 2, ..WAITING }), 2);
    }
}
