//! The baseline, and the quick reset to it or to a named snapshot.

use std::mem;
use std::sync::Arc;

use sandtest_resource::{Ended, QuickReset};
use tokio_postgres::Client;

use super::Postgres;
use super::launch::COPY_SECONDS;
use crate::Error;
use crate::error::within;
use crate::kept::Named;
use crate::reset::{ResetError, Snapshot, Tracker};

pub(super) enum Baseline {
    Tracked(Box<Tracker>),
    /// With the reason why a reset takes a full restore.
    Missing(String),
}

impl Baseline {
    /// Moves the tracker out, so that a caller who is cancelled drops its connection and any open transaction.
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

impl From<Result<Tracker, ResetError>> for Baseline {
    fn from(tracker: Result<Tracker, ResetError>) -> Self {
        match tracker {
            Ok(tracker) => Self::Tracked(Box::new(tracker)),
            Err(error) => Self::Missing(format!("no baseline could be taken: {error}")),
        }
    }
}

impl Postgres {
    /// Uses the time in which the services start to make the seed and the baseline quicker.
    pub async fn warm_up(&self) {
        // An app may end our connection as it migrates. Any lasting fault shows again in the baseline.
        if self.is_seeded {
            return;
        }
        let Ok(client) = self.connect().await else { return };
        if self.no_quick_reset
            || matches!(within(COPY_SECONDS, "warming up", Tracker::warm_up(&client)).await, Ok(Ok(())))
        {
            self.idle.keep(client);
        }
    }

    /// Makes the database as it is now the one that [`reset`](Self::reset) goes back to, and ends a
    /// [`restore`](Self::restore). A resumed database keeps the baseline that it had.
    pub async fn take_baseline(&mut self) -> Result<(), Error> {
        let client = self.warm_connection().await?;
        self.watch_rows(&client).await;
        if !mem::replace(&mut self.is_seeded, true) {
            self.track(client).await?;
            self.at_baseline = self.fingerprint().await;
        }
        if let Some(name) = self.restoring.as_ref().and_then(|restoring| restoring.snapshot.clone()) {
            self.finish_snapshot_restore(&name).await?;
        }
        self.save(None).await?;
        self.restoring = None;
        self.remove_unused_files().await
    }

    /// Starts to follow changes, if there are to be quick resets.
    pub(super) async fn track(&mut self, client: Arc<Client>) -> Result<(), Error> {
        if self.no_quick_reset {
            self.baseline = Baseline::Missing("this stack was started without the quick reset".into());
            self.idle.keep(client);
            return Ok(());
        }
        let installing = Tracker::install(client, self.snapshots.next_generation());
        self.baseline = within(COPY_SECONDS, "taking the baseline", installing).await?.into();
        if let Baseline::Tracked(tracker) = &self.baseline {
            self.advisory_locks = tracker.advisory_locks().await?;
        }
        Ok(())
    }

    /// Puts the database back to a snapshot, or else to the baseline. With `verify`, every table and
    /// sequence is then compared with what it should be.
    pub async fn reset(&mut self, snapshot: Option<&str>, verify: bool) -> Result<QuickReset, Error> {
        let named = snapshot.map(|name| self.find_snapshot(name).cloned()).transpose()?;
        if let Some(Ended { exit, .. }) = self.exited() {
            return Ok(QuickReset::NeedsRestore(format!("Postgres {exit}")));
        }
        match (named, &self.baseline) {
            (None, Baseline::Missing(_)) if self.is_unchanged().await => Ok(QuickReset::Done),
            (_, Baseline::Missing(reason)) => Ok(QuickReset::NeedsRestore(reason.clone())),
            (None, _) if self.data.cluster.is_none() => {
                Ok(QuickReset::NeedsRestore("the database came from a snapshot".into()))
            }
            (None, _) => self.rewind(None, verify).await,
            (Some(Named::Backup { rows: Some(rows), .. }), Baseline::Tracked(tracker))
                if rows.shares_baseline(tracker.baseline()) =>
            {
                self.rewind(Some(&rows), verify).await
            }
            (Some(_), _) => {
                Ok(QuickReset::NeedsRestore("the snapshot may differ in more than its rows".into()))
            }
        }
    }

    /// The quick reset itself.
    pub(super) async fn rewind(
        &mut self,
        target: Option<&Snapshot>,
        verify: bool,
    ) -> Result<QuickReset, Error> {
        let mut tracker = match self.baseline.take() {
            Ok(tracker) => tracker,
            Err(reason) => return Ok(QuickReset::NeedsRestore(reason)),
        };
        match within(COPY_SECONDS, "resetting the database", tracker.reset(target, verify)).await? {
            Ok(locks) => {
                self.baseline = Baseline::Tracked(Box::new(tracker));
                self.report_advisory_locks(locks);
                self.forget_rows_if_due().await;
                Ok(QuickReset::Done)
            }
            Err(error) => {
                self.baseline = Baseline::Missing(error.to_string());
                match error {
                    ResetError::Differences(differences) => Err(Error::Verification(differences)),
                    other => Ok(QuickReset::NeedsRestore(other.to_string())),
                }
            }
        }
    }

    fn report_advisory_locks(&mut self, held: Vec<i64>) {
        for key in held.iter().filter(|key| !self.advisory_locks.contains(key)) {
            self.notify(&format!(
                "A connection still holds advisory lock {key}; `reset = \"restart\"` would release it"
            ));
        }
        self.advisory_locks = held;
    }
}
