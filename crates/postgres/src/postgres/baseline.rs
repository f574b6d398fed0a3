//! The baseline, named snapshots, and going back to them.

use std::collections::HashSet;
use std::mem;

use super::Postgres;
use crate::Error;
use crate::error::within;
use crate::reset::{Obstacle, SNAPSHOT_FOLDER, Snapshot, Tracker};

/// For copying or refilling every table of a large fixture.
const COPY_SECONDS: u64 = 600;

/// How a reset went.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Reset {
    /// The database is back, and the app's connections are still open.
    Done,
    /// The quick way is not safe, for this reason. It takes [`Postgres::restore`].
    NeedsRestore(String),
}

pub(super) enum Baseline {
    Tracked(Box<Tracker>),
    /// With the reason why a reset takes a full restore.
    Missing(String),
}

impl Baseline {
    /// Whoever is cancelled while holding the tracker thereby drops its connection, and the transaction on it.
    pub fn take(&mut self) -> Result<Tracker, String> {
        match mem::replace(self, Self::Missing("an earlier reset was interrupted".into())) {
            Self::Tracked(tracker) => Ok(*tracker),
            Self::Missing(reason) => {
                *self = Self::Missing(reason.clone());
                Err(reason)
            }
        }
    }
}

impl From<Result<Tracker, Obstacle>> for Baseline {
    fn from(tracker: Result<Tracker, Obstacle>) -> Self {
        match tracker {
            Ok(tracker) => Self::Tracked(Box::new(tracker)),
            Err(obstacle) => Self::Missing(format!("no baseline could be taken: {obstacle}")),
        }
    }
}

impl Postgres {
    /// Uses the time in which the services start to make the seed and the baseline quicker.
    pub async fn warm_up(&self) {
        // An app may end our connection as it migrates. Any lasting fault shows again in the baseline.
        if !self.resumed
            && let Ok(client) = self.admin().await
            && let Ok(Ok(())) = within(COPY_SECONDS, "warming up", Tracker::rehearse(&client)).await
        {
            self.spare.keep(client);
        }
    }

    /// Makes the database as it is now the one that [`reset`](Self::reset) goes back to. A resumed
    /// database keeps the baseline that it had.
    pub async fn take_baseline(&mut self) -> Result<(), Error> {
        if self.resumed {
            self.watch_rows().await;
            return Ok(());
        }
        self.snapshots.generation += 1;
        let client = match self.spare.take().await {
            Some(warm) => warm,
            None => self.admin().await?,
        };
        let installing = Tracker::install(client, self.snapshots.generation);
        self.baseline = within(COPY_SECONDS, "taking the baseline", installing).await?.into();
        if let Baseline::Tracked(tracker) = &self.baseline {
            self.advisory_locks = tracker.advisory_locks().await?;
        }
        self.watch_rows().await;
        self.save(None)?;
        self.remove_unused_files().await
    }

    /// Puts the database back to a snapshot, or else to the baseline. With `verify`, every table and
    /// sequence is then compared with what it should be.
    pub async fn reset(&mut self, snapshot: Option<&str>, verify: bool) -> Result<Reset, Error> {
        let find =
            |name: &str| self.snapshots.named.get(name).cloned().ok_or_else(|| self.unknown_snapshot(name));
        let target = snapshot.map(find).transpose()?;
        if let Some((exit, _)) = self.exited() {
            return Ok(Reset::NeedsRestore(format!("Postgres {exit}")));
        }
        if let (Some(name), Some(target), Baseline::Tracked(tracker)) = (snapshot, &target, &self.baseline)
            && !target.fits(tracker.baseline())
        {
            let problem = "it was taken with other tables or columns; take it again".into();
            return Err(Error::Snapshot { name: name.into(), problem });
        }
        let mut tracker = match self.baseline.take() {
            Ok(tracker) => tracker,
            Err(reason) => return Ok(Reset::NeedsRestore(reason)),
        };
        match within(COPY_SECONDS, "resetting the database", tracker.reset(target.as_ref(), verify)).await? {
            Ok(locks) => {
                self.baseline = Baseline::Tracked(Box::new(tracker));
                self.report_advisory_locks(locks);
                self.forget_rows_now_and_then().await;
                Ok(Reset::Done)
            }
            Err(obstacle) => {
                self.baseline = Baseline::Missing(obstacle.to_string());
                match obstacle {
                    Obstacle::Differences(differences) => Err(Error::Verification(differences)),
                    other => Ok(Reset::NeedsRestore(other.to_string())),
                }
            }
        }
    }

    /// Saves the rows and sequences under `name`, in place of any snapshot that had it.
    pub async fn snapshot(&mut self, name: &str) -> Result<(), Error> {
        let refuse = |reason: String| {
            let problem =
                format!("cannot be taken, since {reason}; a snapshot holds only rows and sequences");
            Error::Snapshot { name: name.into(), problem: problem + ", so reset the database first" }
        };
        let mut tracker = self.baseline.take().map_err(refuse)?;
        self.snapshots.generation += 1;
        let taken =
            within(COPY_SECONDS, "taking a snapshot", tracker.snapshot(self.snapshots.generation)).await?;
        self.baseline = Baseline::Tracked(Box::new(tracker));
        self.snapshots.named.insert(name.into(), taken.map_err(|obstacle| refuse(obstacle.to_string()))?);
        self.save(None)?;
        self.remove_unused_files().await
    }

    fn unknown_snapshot(&self, name: &str) -> Error {
        let names: Vec<_> = self.snapshots.named.keys().map(|name| format!("`{name}`")).collect();
        let problem = match names.as_slice() {
            [] => "there is none of that name; take one with `sandtest snapshot`".into(),
            names => format!("there is none of that name, only {}", names.join(", ")),
        };
        Error::Snapshot { name: name.into(), problem }
    }

    fn report_advisory_locks(&mut self, held: Vec<i64>) {
        for key in held.iter().filter(|key| !self.advisory_locks.contains(key)) {
            self.tell(&format!(
                "A connection still holds advisory lock {key}; `reset = \"restart\"` would release it"
            ));
        }
        self.advisory_locks = held;
    }

    async fn remove_unused_files(&self) -> Result<(), Error> {
        if self.snapshots.generation == 1 {
            return Ok(());
        }
        let mut snapshots: Vec<_> = self.snapshots.named.values().collect();
        if let Baseline::Tracked(tracker) = &self.baseline {
            snapshots.extend(tracker.snapshots());
        }
        let used: HashSet<_> = snapshots.into_iter().flat_map(Snapshot::files).collect();
        let files = self.server.view.files();
        for file in files.list(SNAPSHOT_FOLDER).await? {
            if !used.contains(file.name.as_str()) {
                files.remove(format!("{SNAPSHOT_FOLDER}/{}", file.name)).await?;
            }
        }
        Ok(())
    }
}
