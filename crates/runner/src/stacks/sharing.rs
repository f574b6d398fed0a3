//! Where one stack could meet what another has done.

use std::path::PathBuf;

use sandtest_spec::config::Writes;

use super::Stacks;

impl Stacks {
    /// The user's folders that a test can write to.
    pub(crate) fn writable_folders(&self) -> Vec<PathBuf> {
        let sandbox = &self.plan.config.sandbox;
        let mounts = sandbox.mounts.iter().filter(|mount| !mount.read_only);
        let mounts = mounts.map(|mount| mount.host.canonicalize().unwrap_or_else(|_| mount.host.clone()));
        // A project whose root is wrong does not start.
        let root = || self.plan.root(&self.store).ok().flatten();
        mounts.chain((sandbox.writes == Some(Writes::Shared)).then(root).flatten()).collect()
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

    /// Whether nothing that a test does on one stack could be seen from another.
    pub(crate) fn are_independent(&self) -> bool {
        let config = &self.plan.config;
        self.shared_folders().is_none() && config.network.allow.is_empty() && config.secrets.is_empty()
    }
}
