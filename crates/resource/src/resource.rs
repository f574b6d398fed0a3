//! A resource that is running.

use std::any::Any;

use async_trait::async_trait;
use sandtest_store::Key;

use crate::trace::{Mark, Tally, Trace, Uncounted};
use crate::{Commands, Ended, FirstExpiry, Result, SavedResource};

/// A server that holds the app's state. It ends with its sandbox, or with [`stop`](Self::stop).
///
/// Each default is right for any server, though perhaps slow. So a new resource starts with the required
/// methods alone.
#[async_trait]
pub trait Resource: Any + Send + Sync {
    /// The name of its table.
    fn name(&self) -> &'static str;

    /// How the server ended, if that is known already.
    fn ended(&self) -> Option<Ended>;

    /// Waits until all that the server has written is in the log, and [`ended`](Self::ended) is up to date.
    /// If it is traced, returns this moment as the start of a trace.
    async fn catch_up(&self) -> Result<Option<Mark>>;

    /// If any of the server's processes was killed before this call, waits until the server has exited.
    async fn await_crash(&self) -> Result<()> {
        Ok(())
    }

    /// Uses the time in which the services start to make the seed and the baseline quicker.
    async fn warm_up(&self) {}

    /// Whether the services may have seen a cached seed, which should have come after them.
    async fn seed_came_too_early(&self) -> Result<bool> {
        Ok(false)
    }

    /// Applies the seed, unless the data has it.
    async fn seed(&mut self, _commands: &dyn Commands) -> Result<()> {
        Ok(())
    }

    /// Makes the data as it is now the baseline, and ends a [`restore`](Self::restore). Resumed data keeps the
    /// baseline that it had.
    async fn take_baseline(&mut self) -> Result<()>;

    /// Puts the data back to a snapshot, or else to the baseline, and keeps the app's connections. With
    /// `verify`, it then fails unless the data is as it should be.
    async fn reset(&mut self, _snapshot: Option<&str>, _verify: bool) -> Result<QuickReset> {
        Ok(QuickReset::NeedsRestore(format!("`{}` has no quicker way", self.name())))
    }

    /// Starts a new server on a snapshot, or else on the migrated data. That ends every connection.
    /// Returns how the old server ended, if it had ended by itself.
    async fn restore(&mut self, snapshot: Option<&str>) -> Result<Option<Ended>>;

    /// Whether a restore is unfinished, and the data from before it is still there.
    fn can_roll_back(&self) -> bool;

    /// Goes back to the data from before an unfinished restore.
    async fn roll_back(&mut self) -> Result<()>;

    /// Saves the data under `name`, in place of any snapshot that had it.
    async fn snapshot(&mut self, name: &str) -> Result<()>;

    /// The names of its snapshots.
    fn snapshots(&self) -> Vec<String>;

    /// Whether the app is waiting for a query that uses no processor time, such as one that waits for a lock.
    async fn is_busy(&self) -> Result<bool>;

    /// Whether the server is provably as it was at the baseline, but for the state of each connection.
    async fn is_unchanged(&self) -> bool {
        false
    }

    /// What its data was built from, if it has migrations or a seed.
    fn sources(&self) -> Result<Option<Sources>> {
        Ok(None)
    }

    /// What its data would be built from now. They equal [`sources`](Self::sources) unless something has changed.
    async fn sources_on_disk(&self, _commands: &dyn Commands) -> Result<Option<Sources>> {
        Ok(None)
    }

    /// What the user should know about how the services have used it.
    async fn warnings(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Whether it records what the app does.
    fn is_traced(&self) -> bool {
        false
    }

    /// Whether the app may have sent anything since `mark`, not counting what is on its way through the log.
    fn may_have_run_since(&self, _mark: &Mark) -> bool {
        true
    }

    /// The totals of all SQL statements that have begun to run before this call.
    async fn tally(&self) -> Result<Result<Tally, Uncounted>> {
        Ok(Ok(Tally::default()))
    }

    /// What the app has done since `start`.
    async fn trace(&self, _start: &Mark) -> Result<Trace> {
        Ok(Trace::default())
    }

    /// How long it is until some of its data expires by the wall clock.
    async fn first_expiry(&self) -> Result<FirstExpiry> {
        Ok(None)
    }

    /// Closes our own connections to the server, before its processes are saved.
    async fn prepare_to_save(&mut self) {}

    /// Like [`catch_up`](Self::catch_up) for a server whose processes are frozen, and so cannot be asked anything.
    async fn read_output(&self) -> Result<()> {
        self.catch_up().await.map(drop)
    }

    /// Copies what is known of the server, once its processes are frozen and its log has been read. With `None`,
    /// every fresh stack is a real start.
    fn save(&self) -> Option<Box<dyn SavedResource>> {
        None
    }

    /// Ends the server. Data that is kept is written out first.
    async fn stop(self: Box<Self>) -> Result<()>;
}

/// How a [`Resource::reset`] went.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum QuickReset {
    /// The data is back, and the app's connections are still open.
    Done,
    /// A quick reset is not safe, for this reason. It takes a [`Resource::restore`].
    NeedsRestore(String),
}

/// Hashes of the files from which a resource's data is built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sources {
    /// Its migrations, with all that their commands read.
    pub migrations: Key,
    /// Its seed.
    pub seed: Key,
}
