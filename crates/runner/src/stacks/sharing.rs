//! What the stacks of a run share, through which their tests could affect each other.

use std::path::PathBuf;

use sandtest_spec::config::Writes;

use super::{Stacks, Supply};

impl Stacks {
    /// The user's folders that a test can write to.
    pub(crate) fn writable_folders(&self) -> Vec<PathBuf> {
        let sandbox = &self.plan.config.sandbox;
        let mounts = sandbox.mounts.iter().filter(|mount| !mount.read_only);
        let mounts = mounts.map(|mount| mount.host.canonicalize().unwrap_or_else(|_| mount.host.clone()));
        // An invalid root can be ignored here, because such a project does not start.
        let root = match sandbox.writes {
            Some(Writes::Shared) => self.plan.root(&self.store).ok().flatten(),
            _ => None,
        };
        mounts.chain(root).collect()
    }

    /// What several stacks would all write to on the host, if anything.
    pub(crate) fn shared_folders(&self) -> Option<&'static str> {
        let sandbox = &self.plan.config.sandbox;
        if !self.writable_folders().is_empty() {
            Some("the same host folders")
        } else if !sandbox.cache.is_empty() && self.plan.capabilities().mounts_host_files {
            Some("the same `cache` folders")
        } else {
            None
        }
    }

    /// Whether process snapshots are off, though nothing in the configuration rules them out.
    pub(crate) fn could_use_snapshots(&self) -> bool {
        !self.plan.config.tests.snapshot && self.plan.obstacle_to_saving().is_none()
    }

    /// Whether the configuration asks for process snapshots, and has anything for them to save.
    pub(crate) fn can_restore_processes(&self) -> bool {
        let config = &self.plan.config;
        config.tests.snapshot
            && (!config.services.is_empty() || config.resources().next().is_some())
            && matches!(self.supply, Supply::Throwaway)
    }

    /// Whether a stack may start while another is in use, without being asked for.
    pub(crate) fn may_overlap(&self) -> bool {
        matches!(self.supply, Supply::Throwaway) && self.are_independent()
    }

    /// Whether a stack may be started after the run, to wait for the next one.
    pub(super) fn may_stand_by(&self) -> bool {
        let config = &self.plan.config;
        self.state.lock().has_started
            && (!config.services.is_empty() || config.resources().next().is_some())
            && (config.tests.snapshot || self.warm.as_ref().is_some_and(|warm| warm.is_requested))
            && self.may_overlap()
            && self.plan.capabilities().is_local
    }

    /// Whether nothing that a test does on one stack could be seen from another.
    pub(crate) fn are_independent(&self) -> bool {
        let config = &self.plan.config;
        let takes_host_port =
            config.network.publish.iter().any(|it| self.plan.publishes_from_command_line(it.port));
        self.shared_folders().is_none()
            && config.network.allow.is_empty()
            && config.secrets.is_empty()
            && !takes_host_port
    }
}
