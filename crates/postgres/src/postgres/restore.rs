//! The full restore: a new server, on the migrated cluster or on a named snapshot.
//!
//! Data that somebody may want stays as it is until the restore has succeeded.

use sandtest_resource::Ended;
use sandtest_sandbox::Writes;

use super::Postgres;
use super::baseline::Baseline;
use super::launch::in_snapshot_folder;
use crate::Error;
use crate::kept::{Data, Named};
use crate::server::DATA_FOLDER;

/// A restore that has begun. [`Postgres::take_baseline`] ends it.
pub(super) struct Restoring {
    /// What to go back to if it fails.
    pub previous: Data,
    /// The snapshot being restored, or `None` for the seed.
    pub snapshot: Option<String>,
}

impl Postgres {
    /// Starts a new server on a snapshot, or else on the migrated cluster. That ends every connection.
    ///
    /// If the old server had ended by itself, returns how.
    pub async fn restore(&mut self, snapshot: Option<&str>) -> Result<Option<Ended>, Error> {
        let named = snapshot.map(|name| self.find_snapshot(name).cloned()).transpose()?;
        let ended = self.death().await?;
        self.forget_baseline("the last restore was not finished");
        self.app_connected_earlier = self.app_connected();
        (self.is_seeded, self.seed_reuse) = (false, None);
        if self.launcher.kept.is_none() && named.is_none() {
            self.server.abandon().await?;
            (self.restoring, self.cached_seed) = (None, None);
            // A new view has none of the old server's writes, and closing the old one gave back their memory.
            self.server.view = self.launcher.open_view(self.cluster.mount(Writes::Discard)).await?;
            self.run_on(Data::seeded_on(&self.cluster, self.definition(), None)).await?;
            return Ok(ended);
        }

        let previous = self.restoring.take().map_or_else(|| self.data.clone(), |earlier| earlier.previous);
        self.restoring = Some(Restoring { previous, snapshot: snapshot.map(Into::into) });
        self.server.stop_keeping_view().await?;
        let (launcher, view, generation) =
            (&self.launcher, &self.server.view, self.snapshots.next_generation());
        let folder = match &named {
            None => launcher.copy_data(view, DATA_FOLDER, generation).await?,
            Some(Named::Backup { folder, .. }) => {
                launcher.copy_data(view, &in_snapshot_folder(folder), generation).await?
            }
            Some(Named::Rows { cluster, .. }) => {
                launcher.copy_earlier_data(cluster, Writes::Discard, generation).await?
            }
        };
        let data = match named {
            Some(_) => Data::of_unknown_seed(folder),
            None => Data::seeded_on(&self.cluster, self.definition(), Some(folder)),
        };
        self.run_on(data).await?;
        if let Some(name) = snapshot {
            self.finish_recovery(name).await?;
        }
        Ok(ended)
    }

    /// Whether a restore is unfinished, and the data from before it is still there.
    pub fn can_roll_back(&self) -> bool {
        self.restoring.is_some()
    }

    /// Goes back to the data from before a [`restore`](Self::restore) that has failed, or whose services or
    /// seed have.
    pub async fn roll_back(&mut self) -> Result<(), Error> {
        let Some(Restoring { previous, .. }) = &self.restoring else { return Ok(()) };
        let previous = previous.clone();
        self.forget_baseline("the last restore failed");
        self.server.stop_keeping_view().await?;
        // Remove the failed restore's files first, since the disk may be full.
        self.data = previous.clone();
        self.remove_unused_files().await?;
        self.run_on(previous).await?;
        (self.restoring, self.is_seeded) = (None, true);
        self.watch_rows(&*self.connect().await?).await;
        Ok(())
    }

    async fn run_on(&mut self, data: Data) -> Result<(), Error> {
        self.server = self.launcher.launch(&self.server.view, &data, || self.tracing.recorder()).await?;
        self.data = data;
        Ok(())
    }

    fn forget_baseline(&mut self, reason: &str) {
        (self.baseline, self.at_baseline) = (Baseline::Missing(reason.into()), None);
        self.idle.take();
    }
}
