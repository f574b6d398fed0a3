//! Named snapshots. Each is a base backup of the whole server, so it has the schema and the roles too.

use std::collections::HashSet;

use sandtest_resource::QuickReset;

use super::Postgres;
use super::baseline::Baseline;
use super::launch::{COPY_SECONDS, in_snapshot_folder};
use crate::Error;
use crate::error::within;
use crate::kept::Named;
use crate::reset::{MARK_PREFIX, ResetError, SNAPSHOT_FOLDER, Snapshot, unlogged};

impl Postgres {
    /// Saves the database under `name`, in place of any snapshot that had it. No connection ends.
    pub async fn snapshot(&mut self, name: &str) -> Result<(), Error> {
        let generation = self.snapshots.next_generation();
        let taken = async {
            let folder = self.launcher.back_up(&self.server.view, generation).await?;
            let saving = unlogged::save(self.connect().await?, generation);
            Ok((folder, within(COPY_SECONDS, "taking a snapshot", saving).await?.map_err(failed(name))?))
        };
        let (folder, unlogged) = match taken.await {
            Ok(taken) => taken,
            Err(error) => {
                self.remove_unused_files().await?;
                return Err(error);
            }
        };
        let rows = self.copy_rows().await?;
        self.snapshots.named.insert(name.into(), Named::Backup { folder, unlogged, rows });
        self.save(None).await?;
        self.remove_unused_files().await
    }

    /// The rows and sequences, if nothing else has changed since the baseline.
    async fn copy_rows(&mut self) -> Result<Option<Snapshot>, Error> {
        let Ok(mut tracker) = self.baseline.take() else { return Ok(None) };
        let copied =
            within(COPY_SECONDS, "taking a snapshot", tracker.snapshot(self.snapshots.next_generation()))
                .await?;
        self.baseline = Baseline::Tracked(Box::new(tracker));
        // If the rows could not be copied, the snapshot still works through its base backup.
        Ok(copied.ok())
    }

    pub(crate) fn snapshot_names(&self) -> Vec<String> {
        self.snapshots.named.keys().cloned().collect()
    }

    pub(super) fn find_snapshot(&self, name: &str) -> Result<&Named, Error> {
        self.snapshots.named.get(name).ok_or_else(|| {
            let names: Vec<_> = self.snapshots.named.keys().map(|name| format!("`{name}`")).collect();
            let problem = match names.as_slice() {
                [] => "there is none of that name".into(),
                names => format!("there is none of that name, only {}", names.join(", ")),
            };
            Error::Snapshot { name: name.into(), problem }
        })
    }

    /// Completes a server that has started on the backup of snapshot `name`, which becomes its baseline.
    pub(super) async fn finish_recovery(&mut self, name: &str) -> Result<(), Error> {
        let Named::Backup { unlogged, .. } = self.find_snapshot(name)? else { return Ok(()) };
        let client = self.connect().await?;
        let loading = unlogged::load(&client, unlogged);
        within(COPY_SECONDS, "restoring a snapshot", loading).await?.map_err(failed(name))?;
        self.is_seeded = true;
        self.watch_rows(&client).await;
        self.track(client).await?;
        if let (Baseline::Tracked(tracker), Some(Named::Backup { rows, .. })) =
            (&self.baseline, self.snapshots.named.get_mut(name))
        {
            *rows = Some(tracker.baseline().clone());
        }
        Ok(())
    }

    /// The last step of a restore to snapshot `name`, once the services have started.
    pub(super) async fn finish_snapshot_restore(&mut self, name: &str) -> Result<(), Error> {
        let Named::Rows { rows, .. } = self.find_snapshot(name)?.clone() else {
            // This undoes the rows that the services wrote as they started. If they did more, such as
            // migrating the schema, they count on it, and it stays.
            if let QuickReset::NeedsRestore(reason) = self.reset(Some(name), false).await? {
                self.notify(&format!(
                    "What the services did to snapshot `{name}` as they started is kept: {reason}"
                ));
            }
            return Ok(());
        };
        if matches!(&self.baseline, Baseline::Tracked(tracker) if !rows.fits(tracker.baseline())) {
            let problem = "it holds only rows, and was taken with other tables or columns".into();
            return Err(Error::Snapshot { name: name.into(), problem });
        }
        match self.rewind(Some(&rows), false).await? {
            QuickReset::Done => Ok(()),
            QuickReset::NeedsRestore(reason) => Err(failed(name)(ResetError::Unsafe(reason))),
        }
    }

    pub(super) async fn remove_unused_files(&self) -> Result<(), Error> {
        if self.snapshots.generation <= 1 {
            return Ok(());
        }
        let mut used: HashSet<_> = self.snapshots.named.values().flat_map(Named::files).collect();
        let previous = self.restoring.iter().map(|restoring| &restoring.previous);
        used.extend(previous.chain([&self.data]).filter_map(|data| data.folder.as_deref()));
        if let Baseline::Tracked(tracker) = &self.baseline {
            used.extend(tracker.snapshots().into_iter().flat_map(Snapshot::files));
        }
        let files = self.server.view.files();
        for file in files.list(SNAPSHOT_FOLDER).await? {
            if !used.contains(file.name.as_str()) && !file.name.starts_with(MARK_PREFIX) {
                files.remove_all(in_snapshot_folder(&file.name)).await?;
            }
        }
        Ok(())
    }
}

fn failed(name: &str) -> impl FnOnce(ResetError) -> Error {
    move |error| match error {
        ResetError::Database(error) => error.into(),
        other => Error::Snapshot { name: name.into(), problem: other.to_string() },
    }
}
