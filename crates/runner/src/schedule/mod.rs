//! Spreading a suite's jobs over stacks.
//!
//! The [dispatcher](dispatcher) hands jobs from the [queue](queue) to [workers](worker), each with a stack of
//! its own, and adds workers as it is told to or as the [forecast](forecast) advises.

mod dispatcher;
mod final_checks;
mod forecast;
mod queue;
mod restart_cost;
mod timings;
mod worker;

use std::collections::HashSet;

use parking_lot::Mutex;
use sandtest_spec::config::Reset;
use sandtest_store::Key;
use tokio_util::sync::CancellationToken;

use self::dispatcher::{Concurrency, Dispatcher};
use self::final_checks::Findings;
use self::queue::Queue;
use self::restart_cost::RestartCost;
use self::timings::Timings;
use crate::contract::Contract;
use crate::{Event, Options, Result, Run, Stacks, Suite, TestId, artifacts};

/// How watch mode controls a run.
#[derive(Default)]
pub(crate) struct Control {
    /// The items to run before all others.
    pub first: HashSet<Key>,
    /// Once this is cancelled, no other test starts.
    pub stop: CancellationToken,
}

/// What the workers of one run share.
struct RunContext<'a, 'report> {
    run: Mutex<&'a mut Run<'report>>,
    timings: Mutex<Timings>,
    findings: Mutex<Findings>,
    restart_cost: Mutex<RestartCost>,
    stacks: &'a Stacks,
    contract: Option<&'a Contract>,
    options: &'a Options,
    control: &'a Control,
}

impl RunContext<'_, '_> {
    fn is_stopping(&self) -> bool {
        self.control.stop.is_cancelled() || (self.options.fail_fast && self.run.lock().has_failed())
    }

    async fn report_eviction(&self, worker: usize, test: Option<TestId>, reason: String) -> Result<()> {
        self.stacks.discard(worker).await;
        let mut run = self.run.lock();
        let at = run.elapsed();
        run.emit(&Event::StackLost { worker, at, test, reason })
    }
}

pub(crate) async fn execute(
    run: &mut Run<'_>,
    stacks: &Stacks,
    suite: &Suite,
    options: &Options,
    control: &Control,
) -> Result<()> {
    artifacts::prepare(&stacks.plan)?;
    let concurrency = concurrency(run, stacks, suite, options)?;
    let queue = Queue::new(&suite.jobs, options, &control.first);
    let resets_database = suite.modes().any(|mode| mode == Reset::Database);
    if options.verify_reset && !resets_database {
        run.warn("no test has `reset = \"database\"`, so `--verify-reset` has nothing to compare")?;
    }
    stacks.prepare_for(resets_database, uses_snapshots(stacks, suite, options)).await;
    if let Some(seed) = options.shuffle {
        // The seed is shown at once too, because a run that is killed never prints its summary.
        stacks.progress_of(1).message(format!("Shuffling with seed {seed}"));
        run.emit(&Event::Shuffled { seed })?;
    }
    let (store, dir) = (&stacks.store, &stacks.plan.config.dir);
    let timings = if suite.is_from_files { Timings::load(store, dir).await } else { Timings::default() };
    let contract = suite.contract.as_ref();
    let (findings, restart_cost) = Default::default();
    let context = RunContext {
        run: run.into(),
        timings: timings.into(),
        findings,
        restart_cost,
        stacks,
        contract,
        options,
        control,
    };

    // Remote sandboxes do not run on this machine's idle cores, so none is started as a spare.
    let uses_spares = may_add_stacks(stacks, suite, options) && stacks.plan.capabilities().is_local;
    let workers = Dispatcher::new(&context, queue, concurrency, uses_spares).run().await?;
    stacks.discard_spares().await;
    context.run.lock().set_coverage(contract.and_then(Contract::take_coverage));
    for worker in &workers {
        final_checks::collect(worker, &context).await?;
    }
    final_checks::report(&context)?;
    for warning in artifacts::missing(&stacks.plan).into_iter().chain(suite.warnings()) {
        context.run.lock().warn(warning)?;
    }
    if let Some(advice) = context.restart_cost.lock().advice(workers.len(), stacks.could_use_snapshots()) {
        stacks.advise(advice);
    }

    let RunContext { run, timings, .. } = context;
    if suite.is_from_files
        && let Err(error) = timings.into_inner().save(store, dir).await
    {
        run.into_inner().warn(format!("cannot save the tests' timings: {error}"))?;
    }
    Ok(())
}

/// Whether fresh stacks are to come from a snapshot. A round needs a second stack to gain from one.
fn uses_snapshots(stacks: &Stacks, suite: &Suite, options: &Options) -> bool {
    stacks.can_restore_processes()
        && suite.jobs.iter().filter(|job| job.running().next().is_some()).count() > 1
        && suite.modes().all(|mode| mode != Reset::Database)
        && !options.record
}

/// Whether stacks can be added without `--jobs`, because doing so could change no test's result.
fn may_add_stacks(stacks: &Stacks, suite: &Suite, options: &Options) -> bool {
    suite.modes().all(|mode| mode == Reset::Restart) && stacks.may_overlap() && !options.record
}

/// Decides on the number of workers.
fn concurrency(run: &mut Run<'_>, stacks: &Stacks, suite: &Suite, options: &Options) -> Result<Concurrency> {
    let Some(wanted) = options.jobs.map(|jobs| usize::from(jobs.get())) else {
        return Ok(if may_add_stacks(stacks, suite, options) {
            Concurrency::AsNeeded
        } else {
            Concurrency::Fixed(1)
        });
    };
    let job_runs = suite.jobs.len() * options.rounds() as usize;
    if job_runs < wanted && suite.jobs.iter().any(|job| job.running().count() > 1) {
        let stacks = crate::report::counted(job_runs, "stack");
        run.warn(format!(
            "tests with no `reset` between them stay together, so this run takes only {stacks}"
        ))?;
    }
    let workers = wanted.min(job_runs);
    if workers > 1
        && let Some(folders) = stacks.shared_folders()
    {
        run.warn(format!("all {workers} stacks write to {folders}, so their tests may disturb each other"))?;
    }
    Ok(Concurrency::Fixed(workers))
}

#[cfg(test)]
mod tests {
    use sandtest_spec::Loader;
    use sandtest_stack::Plan;
    use sandtest_store::{Progress, Store};

    use super::*;
    use crate::Supply;

    fn may_grow(config: &str, supply: Supply, options: &Options) -> bool {
        let [home, project] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let loader = Loader::new(project.path(), |_| Ok(config.as_bytes()));
        let plan = Plan::new(loader.config("sandtest.toml".as_ref()).unwrap());
        let suite =
            Suite::inline(&plan, "tests: [{ name: a, steps: [run: x] }]", &|path| std::fs::File::open(path));
        let stacks = Stacks::new(supply, plan, &Store::at(home.path()).unwrap(), &Progress::silent());
        concurrency(&mut Run::new(&mut Vec::<Event>::new()), &stacks, &suite.unwrap(), options).unwrap()
            == Concurrency::AsNeeded
    }

    #[test]
    fn no_stack_is_added_unasked_where_stacks_could_meet() {
        let usual = &Options::default();
        assert!(may_grow("sandbox.mounts = ['a:/a:ro']", Supply::Throwaway, usual));
        for config in [
            "tests.reset = 'database'",
            "tests.reset = 'none'",
            "sandbox.writes = 'shared'",
            "sandbox.mounts = ['a:/a']",
            "sandbox.cache = ['target']",
            "network.allow = ['host.sandtest.internal:6379']",
            "secrets.KEY.hosts = ['api.example.com']",
        ] {
            assert!(!may_grow(config, Supply::Throwaway, usual), "{config}");
        }
        assert!(!may_grow("", Supply::Kept, usual));
        assert!(!may_grow("", Supply::Throwaway, &Options { record: true, ..Options::default() }));
    }
}
