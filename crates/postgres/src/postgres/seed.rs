//! The seed, and starting from a cached copy of its result where the app cannot tell the difference.
//!
//! Normally the services start first, and then the seed is applied. A cached copy has the seed before the
//! services start, so it suits only an app that reads no data while it starts.

use std::time::{Duration, Instant, SystemTime};

use sandtest_resource::SeedReuse;
use sandtest_sandbox::{Layer, MountSource, Writes};
use sandtest_store::{Claim, Entry, Key, Reuse, remove_tree};

use super::Postgres;
use super::launch::{COPY_SECONDS, Launcher};
use crate::client::connect_as_admin;
use crate::cluster::{Cluster, clock};
use crate::error::within;
use crate::migrations::Step;
use crate::server::{self, CLUSTER_FOLDER, OnCrash, Server};
use crate::{Commands, Definition, Error, NoCommands, psql, settings};

const KIND: &str = "postgres-seed";

/// A quicker seed is not worth a copy in the store.
const SLOW: Duration = Duration::from_millis(200);

/// The layer that the seed adds to `cluster`, if an earlier stack has shown that it may be used.
pub(super) async fn layer(
    reuse: &SeedReuse,
    launcher: &Launcher,
    cluster: &Cluster,
) -> Result<Option<Entry>, Error> {
    let Some(key) = cache_key(&launcher.definition, cluster).filter(|&key| reuse.allows(key)) else {
        return Ok(None);
    };
    let entry = match launcher.definition.store.claim(KIND, key, Reuse::IfPresent).await? {
        Claim::Ready(entry) => entry,
        Claim::Vacant(staging) => {
            let layer = Layer::at(staging.path());
            let is_reusable = Box::pin(build(launcher, cluster, &layer)).await?;
            let mut unwanted = vec![layer.work()];
            if !is_reusable {
                unwanted.push(layer.mounted_at(CLUSTER_FOLDER.as_ref()));
            }
            for path in unwanted {
                remove_tree(&path).map_err(|error| Error::Folder { path, error })?;
            }
            staging.write_note(&is_reusable)?;
            staging.publish().await?
        }
    };
    Ok(entry.note::<bool>()?.then_some(entry))
}

impl Postgres {
    /// Applies `seed`, unless the data has it.
    pub async fn seed(&mut self, commands: &dyn Commands) -> Result<(), Error> {
        if self.is_seeded || self.cached_seed.is_some() {
            return Ok(());
        }
        let started = Instant::now();
        psql::apply(self.definition(), &self.server.view, &self.definition().seed, commands).await?;
        if let Some((reuse, key)) = self.seed_reuse.take().zip(cache_key(self.definition(), &self.cluster)) {
            let is_worthwhile = started.elapsed() > SLOW && !self.app_may_have_queried().await?;
            if is_worthwhile { reuse.approve(key) } else { reuse.refuse() }
        }
        Ok(())
    }

    /// Whether the services, as they started, may have seen a seed that should have come after them.
    /// If so this stack is of no use, and the next will keep the real order.
    pub async fn seed_came_too_early(&self) -> Result<bool, Error> {
        let (Some(_), Some(reuse)) = (&self.cached_seed, &self.seed_reuse) else { return Ok(false) };
        let is_too_early = self.app_may_have_queried().await?;
        if is_too_early {
            reuse.refuse();
        }
        Ok(is_too_early)
    }
}

/// The data folder of `cluster` with the seed's `layer` over it.
pub(super) fn mount(cluster: &Cluster, layer: Option<&Entry>) -> MountSource {
    let mut source = cluster.mount(Writes::Discard);
    if let (MountSource::Private(folders, _), Some(layer)) = (&mut source, layer) {
        folders.push(Layer::at(layer.path()).mounted_at(CLUSTER_FOLDER.as_ref()));
    }
    source
}

/// `None` if the seed must always run: a command may do anything, a reader of the write-ahead log sees
/// when rows come, and a server on another machine cannot fill this one's store.
fn cache_key(definition: &Definition, cluster: &Cluster) -> Option<Key> {
    if definition.is_portable || settings::sets_replication(&definition.config) {
        return None;
    }
    let mut key = Key::builder("seed 1");
    key.add_key(cluster.migrated.id());
    for step in &definition.seed {
        let Step::Sql(script) = step else { return None };
        script.add_to(&mut key, &definition.project.dir);
    }
    Some(key.finish())
}

/// Applies the seed over `cluster`. Returns whether the result is the same whenever that happens, and
/// leaves alone what a session gets as it connects.
async fn build(launcher: &Launcher, cluster: &Cluster, layer: &Layer) -> Result<bool, Error> {
    let Launcher { definition, sandbox, .. } = launcher;
    let view =
        server::open_view(definition, sandbox, cluster.mount(Writes::Keep(layer.clone())), None).await?;
    let mut server = Server::start(definition, view, OnCrash::Exit, None, None).await?;
    let what_sessions_get = async || -> Result<String, Error> {
        let admin = connect_as_admin(sandbox, &definition.config.database).await?;
        Ok(admin.query_typed_one(include_str!("sql/session_state.sql"), &[]).await?.try_get(0)?)
    };
    let applied = async {
        let (started, before) = (SystemTime::now(), what_sessions_get().await?);
        psql::apply(definition, &server.view, &definition.seed, &NoCommands).await?;
        let validity = clock::validity(definition, sandbox, &definition.seed, started);
        Ok(what_sessions_get().await? == before
            && within(COPY_SECONDS, "searching the database for dates", validity).await??.is_none())
    };
    let is_reusable = applied.await;
    server.shut_down().await?;
    is_reusable
}
