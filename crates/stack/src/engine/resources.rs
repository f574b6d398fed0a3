//! Operations on all the resources of one stack.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use sandtest_resource::trace::{Mark, Tally, Uncounted};
use sandtest_resource::{Commands, Ended, Factory, Options, Resource, Sources};
use sandtest_sandbox::Sandbox;
use tracing::{Instrument, debug_span};

use crate::log::Log;
use crate::state_dir::StateDir;
use crate::{Error, Plan, Result, ServiceExit};

#[derive(Default)]
pub(super) struct Resources {
    pub list: Vec<Box<dyn Resource>>,
    /// Whether a full restore failed part-way, so that the next reset must be a full restore too.
    pub is_half_restored: bool,
    /// Whether a test has moved the clock or applied a fault. The app may remember a later time or have broken
    /// connections, so the next reset of the data is a full restore, which restarts it.
    pub is_disturbed: bool,
}

/// Starts the resources of one stack.
pub(super) struct ResourceStarter<'a> {
    pub plan: &'a Plan,
    pub sandbox: &'a Sandbox,
    /// Where migrations run, if not in `sandbox`.
    pub build_sandbox: Option<&'a Sandbox>,
    pub state_dir: Option<&'a StateDir>,
    pub log: &'a Log,
}

impl ResourceStarter<'_> {
    /// The host folder in which the stack's files and data outlive its sandbox, if they do.
    pub fn persistent_dir(&self) -> Option<&Path> {
        if self.plan.capabilities().mounts_host_files { Some(&self.state_dir?.dir) } else { None }
    }

    pub async fn start(&self, factory: &dyn Factory, commands: &dyn Commands) -> Result<Box<dyn Resource>> {
        let (name, log, wanted) = (factory.name(), self.log.clone(), &self.plan.options);
        let options = Options {
            keep_in: self.persistent_dir().map(|folder| folder.join(name)),
            snapshots: self.state_dir.is_some() || wanted.data_snapshots,
            seed_reuse: wanted.seed_reuse.clone(),
            no_quick_reset: wanted.no_quick_reset,
            reuse: self.plan.reuse(),
            trace: !wanted.skip_baseline,
            log: Some(Arc::new(move |line: &str| log.append_text(name, line))),
            build_sandbox: self.build_sandbox.cloned(),
        };
        Ok(factory
            .start(self.sandbox, commands, options)
            .instrument(debug_span!("start resource", name))
            .await?)
    }
}

impl Resources {
    /// The resource of type `T`, for a feature that only that type has.
    pub fn find<T: Resource>(&self) -> Option<&T> {
        self.list.iter().find_map(|resource| (&**resource as &dyn Any).downcast_ref())
    }

    /// The exits of the resources that are known to have ended.
    pub fn exits(&self) -> Vec<ServiceExit> {
        self.list.iter().filter_map(|resource| Some(exit_of(resource.name(), resource.ended()?))).collect()
    }

    pub async fn await_crashes(&self) -> Result<()> {
        Ok(try_join_all(self.list.iter().map(|resource| resource.await_crash())).await.map(drop)?)
    }

    /// Brings the log up to date, and returns a mark for each resource that is traced.
    pub async fn catch_up(&self) -> Result<BTreeMap<String, Mark>> {
        let marks = try_join_all(self.list.iter().map(|resource| resource.catch_up())).await?;
        Ok(self
            .list
            .iter()
            .zip(marks)
            .filter_map(|(resource, mark)| Some((resource.name().into(), mark?)))
            .collect())
    }

    pub async fn read_output(&self) -> Result<()> {
        Ok(try_join_all(self.list.iter().map(|resource| resource.read_output())).await.map(drop)?)
    }

    pub async fn warm_up(&self) {
        join_all(self.list.iter().map(|resource| resource.warm_up())).await;
    }

    pub async fn seed_came_too_early(&self) -> Result<bool> {
        Ok(try_join_all(self.list.iter().map(|resource| resource.seed_came_too_early()))
            .await?
            .contains(&true))
    }

    pub async fn are_busy(&self) -> Result<bool> {
        Ok(try_join_all(self.list.iter().map(|resource| resource.is_busy())).await?.contains(&true))
    }

    pub async fn are_unchanged(&self) -> bool {
        !join_all(self.list.iter().map(|resource| resource.is_unchanged())).await.contains(&false)
    }

    pub async fn warnings(&self) -> Result<Vec<String>> {
        Ok(try_join_all(self.list.iter().map(|resource| resource.warnings())).await?.concat())
    }

    pub async fn tally(&self) -> Result<Result<Tally, Uncounted>> {
        let mut total = Tally::default();
        for resource in &self.list {
            match resource.tally().await? {
                Ok(tally) => total.add(tally),
                uncounted => return Ok(uncounted),
            }
        }
        Ok(Ok(total))
    }

    pub fn sources(&self) -> Result<Vec<Sources>> {
        Ok(self
            .list
            .iter()
            .filter_map(|resource| resource.sources().transpose())
            .collect::<Result<_, _>>()?)
    }

    pub async fn sources_on_disk(&self, commands: &dyn Commands) -> Result<Vec<Sources>> {
        let each = try_join_all(self.list.iter().map(|resource| resource.sources_on_disk(commands))).await?;
        Ok(each.into_iter().flatten().collect())
    }

    pub async fn snapshot(&mut self, name: &str) -> Result<()> {
        if self.list.is_empty() {
            return Err(Error::NoDatabase);
        }
        for resource in &mut self.list {
            resource.snapshot(name).await?;
        }
        Ok(())
    }

    /// Fails unless some resource has a snapshot of that name.
    pub fn check_snapshot(&self, name: &str) -> Result<()> {
        let names: BTreeSet<_> = self.list.iter().flat_map(|resource| resource.snapshots()).collect();
        if self.list.is_empty() {
            Err(Error::NoDatabase)
        } else if names.contains(name) {
            Ok(())
        } else {
            Err(Error::NoSnapshot { name: name.to_owned(), others: names.into_iter().collect() })
        }
    }

    /// Stops every resource. Each gets to write out its data, even if another fails to.
    pub async fn stop(&mut self) -> Result<()> {
        let stopped = join_all(self.list.drain(..).map(|resource| resource.stop())).await;
        Ok(stopped.into_iter().collect::<Result<(), _>>()?)
    }
}

pub(super) fn exit_of(name: &str, Ended { exit, tail }: Ended) -> ServiceExit {
    ServiceExit { service: name.to_owned(), how: exit.to_string(), tail }
}
