//! Decides what is needed to bring a running stack up to date.

use std::fs;

use sandtest_resource::Sources;
use sandtest_store::Key;
use serde::{Deserialize, Serialize};

use crate::change::{Change, Mismatch};
use crate::plan::{Options, Plan};

/// The inputs of a stack, as far as they are known.
#[derive(Clone)]
pub(crate) struct Fingerprint {
    pub plan: Plan,
    /// A hash of the configuration's stubs file, which a stack reads only at its start.
    pub stubs: Option<Key>,
    /// The hashes of each resource that has migrations or a seed.
    pub sources: Vec<Sources>,
    /// The stamp of the project's files and the `env_file`s. `None` if it is unknown.
    pub files: Option<Key>,
}

impl Fingerprint {
    /// The part of a fingerprint that needs neither a running stack nor a walk of the project.
    pub fn of_plan(plan: Plan) -> Self {
        // An unreadable file counts as a change, and the next start reports the error.
        let stubs = plan.config.network.stubs.as_ref().and_then(|file| fs::read(file).ok());
        let stubs = stubs.map(|bytes| Key::builder("stubs").add(bytes).finish());
        Self { plan, stubs, sources: Vec::new(), files: None }
    }
}

/// What is needed to bring a stack up to date.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Staleness {
    /// The stack is up to date.
    Reuse,
    /// The services must restart, after any set-up step whose files have changed.
    RestartServices,
    /// A new sandbox is needed. A long-lived stack keeps its files and data.
    Rebuild(Change),
    /// A different stack is needed, because this stack's saved files do not fit the new plan.
    Replace(Mismatch),
}

/// Compares what a stack was made from with what it would be made from now.
pub(crate) fn diff(running: &Fingerprint, on_disk: &Fingerprint) -> Staleness {
    let mut sources = running.sources.iter().zip(&on_disk.sources);
    if let Some(mismatch) = mismatch(&running.plan, &on_disk.plan) {
        Staleness::Replace(mismatch)
    } else if on_disk.plan.options.no_cache || !starts_the_same(&running.plan, &on_disk.plan) {
        Staleness::Rebuild(Change::Configuration)
    } else if running.stubs != on_disk.stubs {
        Staleness::Rebuild(Change::Stubs)
    } else if sources.clone().any(|(old, new)| old.migrations != new.migrations) {
        Staleness::Rebuild(Change::Migrations)
    } else if sources.any(|(old, new)| old.seed != new.seed) {
        Staleness::Rebuild(Change::Seed)
    } else if running.files.is_none() || running.files != on_disk.files {
        Staleness::RestartServices
    } else {
        Staleness::Reuse
    }
}

fn mismatch(old: &Plan, new: &Plan) -> Option<Mismatch> {
    // Where the backend mounts none of the host's folders, a stack keeps no files.
    if !old.capabilities().mounts_host_files {
        None
    } else if !new.capabilities().mounts_host_files {
        Some(Mismatch::Machine(new.capabilities().noun.to_owned()))
    } else if old.config.sandbox.image != new.config.sandbox.image {
        Some(Mismatch::Image(old.config.sandbox.image.to_string()))
    } else if old.config.dir != new.config.dir {
        Some(Mismatch::Project(old.config.dir.clone()))
    } else {
        None
    }
}

/// Ignores the options that only choose which caches a start uses, since they do not affect the running
/// stack.
fn starts_the_same(old: &Plan, new: &Plan) -> bool {
    let lasting = |plan: &Plan| Options { no_cache: false, seed_reuse: None, ..plan.options.clone() };
    old.config == new.config && old.file == new.file && lasting(old) == lasting(new)
}

#[cfg(test)]
mod tests {
    use sandtest_resource::SeedReuse;
    use sandtest_spec::config::{Backend, Config, Image, Postgres};

    use super::*;

    fn key(name: &str) -> Key {
        Key::builder(name).finish()
    }

    fn running() -> Fingerprint {
        let sources = vec![Sources { migrations: key("migrations"), seed: key("seed") }];
        Fingerprint {
            sources,
            files: Some(key("files")),
            ..Fingerprint::of_plan(Plan::new(Config::new("/p")))
        }
    }

    #[test]
    fn each_change_asks_for_more_than_those_before_it() {
        let mut on_disk = running();
        let mut after = |edit: fn(&mut Fingerprint)| {
            edit(&mut on_disk);
            diff(&running(), &on_disk)
        };
        assert_eq!(after(|it| it.plan.options.seed_reuse = Some(SeedReuse::default())), Staleness::Reuse);
        assert_eq!(after(|it| it.files = Some(key("edited"))), Staleness::RestartServices);
        assert_eq!(after(|it| it.sources[0].seed = key("edited")), Staleness::Rebuild(Change::Seed));
        assert_eq!(
            after(|it| it.sources[0].migrations = key("edited")),
            Staleness::Rebuild(Change::Migrations)
        );
        assert_eq!(after(|it| it.stubs = Some(key("edited"))), Staleness::Rebuild(Change::Stubs));
        assert_eq!(
            after(|it| it.plan.config.postgres = Some(Postgres::default())),
            Staleness::Rebuild(Change::Configuration)
        );
        assert_eq!(
            after(|it| it.plan.config.dir = "/q".into()),
            Staleness::Replace(Mismatch::Project("/p".into()))
        );
        assert_eq!(
            after(|it| it.plan.config.sandbox.image = Image::Registry("alpine".into())),
            Staleness::Replace(Mismatch::Image("host".into()))
        );
        assert_eq!(
            after(|it| it.plan.config.sandbox.backend = Backend::Kubernetes),
            Staleness::Replace(Mismatch::Machine("a pod".into()))
        );
    }

    #[test]
    fn files_that_were_not_looked_at_count_as_changed() {
        let unknown = Fingerprint { files: None, ..running() };
        assert_eq!(diff(&unknown, &unknown), Staleness::RestartServices);
    }

    #[test]
    fn a_start_without_caches_is_repeated_only_on_request() {
        let mut uncached = running();
        uncached.plan.options.no_cache = true;
        assert_eq!(diff(&uncached, &running()), Staleness::Reuse);
        assert_eq!(diff(&uncached, &uncached), Staleness::Rebuild(Change::Configuration));
    }
}
