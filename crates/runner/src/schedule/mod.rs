//! Spreading a suite's jobs over stacks.
//!
//! The [dispatcher](dispatcher) hands jobs from the [queue](queue) to [workers](worker), each with a stack of
//! its own, and adds workers as it is told to or as the [forecast](forecast) advises.

mod closing;
mod dispatcher;
mod forecast;
mod queue;
mod timings;
mod worker;

use std::collections::HashSet;

use parking_lot::Mutex;
use sandtest_store::Key;
use tokio_util::sync::CancellationToken;

use self::dispatcher::{Crew, Dispatcher};
use self::queue::Queue;
use self::timings::Timings;
use crate::contract::Contract;
use crate::job::Job;
use crate::{Error, Event, Options, Result, Run, Stacks, Suite, Supply, TestId};

/// What someone who watches over a run can ask of it.
#[derive(Default)]
pub(crate) struct Steering {
    /// The items to run before all others.
    pub first: HashSet<Key>,
    /// Once this is cancelled, no other test starts.
    pub stop: CancellationToken,
}

/// What the workers of one run share.
struct Shift<'a, 'report> {
    run: Mutex<&'a mut Run<'report>>,
    timings: Mutex<Timings>,
    stacks: &'a Stacks,
    contract: Option<&'a Contract>,
    options: &'a Options,
    steering: &'a Steering,
}

impl Shift<'_, '_> {
    fn is_stopping(&self) -> bool {
        self.steering.stop.is_cancelled() || (self.options.fail_fast && self.run.lock().has_failed())
    }

    async fn report_loss(&self, worker: usize, test: Option<TestId>, reason: String) -> Result<()> {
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
    steering: &Steering,
) -> Result<()> {
    let crew = crew(run, stacks, suite, options)?;
    // With no database to reset, a test finds all that the one before it left, and may count on that.
    let keeps_files_whole = crew == Crew::AsNeeded
        && stacks.plan.config.postgres.is_none()
        && options.shuffle.is_none()
        && steering.first.is_empty();
    let whole_files = keeps_files_whole.then(|| Job::by_file(&suite.jobs));
    let queue = Queue::new(whole_files.as_ref().unwrap_or(&suite.jobs), options, &steering.first);
    if let Some(seed) = options.shuffle {
        // A run that is killed has no closing report to give it in.
        stacks.progress_of(1).message(format!("Shuffling with seed {seed}"));
        run.emit(&Event::Shuffled { seed })?;
    }
    let (store, dir) = (&stacks.store, &stacks.plan.config.dir);
    let timings = if suite.is_stored { Timings::load(store, dir).await } else { Timings::default() };
    let contract = suite.contract.as_ref();
    let shift = Shift { run: run.into(), timings: timings.into(), stacks, contract, options, steering };

    let workers = Dispatcher::new(&shift, queue, crew).run().await?;
    shift.run.lock().covered(contract.and_then(Contract::take_coverage));
    closing::report(&workers, &shift).await?;

    let Shift { run, timings, .. } = shift;
    if suite.is_stored
        && let Err(error) = timings.into_inner().save(store, dir).await
    {
        run.into_inner().warn(format!("cannot save the tests' timings: {error}"))?;
    }
    Ok(())
}

/// Decides on the number of workers.
fn crew(run: &mut Run<'_>, stacks: &Stacks, suite: &Suite, options: &Options) -> Result<Crew> {
    let only_one = match stacks.supply {
        Supply::Running(_) => Some("a running stack is only one"),
        _ if options.record => Some("each stack would save its recordings over the others'"),
        _ => None,
    };
    let Some(wanted) = options.jobs.map(|jobs| usize::from(jobs.get())) else {
        let may_grow =
            only_one.is_none() && matches!(stacks.supply, Supply::Throwaway) && stacks.are_independent();
        return Ok(if may_grow { Crew::AsNeeded } else { Crew::Fixed(1) });
    };
    if let Some(why) = only_one.filter(|_| wanted > 1) {
        return Err(Error::Usage(format!("cannot run {wanted} jobs at once: {why}; ask for 1")));
    }
    let tickets = suite.jobs.len() * options.rounds() as usize;
    if tickets < wanted && suite.jobs.iter().any(|job| job.running().count() > 1) {
        let stacks = crate::report::counted(tickets, "stack");
        run.warn(format!(
            "tests with no `reset` between them stay together, so this run takes only {stacks}"
        ))?;
    }
    let workers = wanted.min(tickets);
    if let Some(folders) = stacks.shared_folders().filter(|_| workers > 1) {
        run.warn(format!("all {workers} stacks write to {folders}, so their tests may disturb each other"))?;
    }
    Ok(Crew::Fixed(workers))
}

#[cfg(test)]
mod tests {
    use sandtest_spec::Loader;
    use sandtest_stack::Plan;
    use sandtest_store::{Progress, Store};

    use super::*;

    fn may_grow(config: &str, supply: Supply, options: &Options) -> bool {
        let [home, project] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let loader = Loader::new(project.path(), |_| Ok(config.as_bytes()));
        let plan = Plan::new(loader.config("sandtest.toml".as_ref()).unwrap());
        let suite =
            Suite::inline(&plan, "tests: [{ name: a, steps: [run: x] }]", &|path| std::fs::File::open(path));
        let stacks = Stacks::new(supply, plan, &Store::at(home.path()).unwrap(), &Progress::silent());
        crew(&mut Run::new(&mut Vec::<Event>::new()), &stacks, &suite.unwrap(), options).unwrap()
            == Crew::AsNeeded
    }

    #[test]
    fn no_stack_is_added_unasked_where_stacks_could_meet() {
        let usual = &Options::default();
        assert!(may_grow("sandbox.mounts = ['a:/a:ro']", Supply::Throwaway, usual));
        for config in [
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
