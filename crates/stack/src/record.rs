//! What is stored about a long-lived stack.

use std::fmt;
use std::path::PathBuf;

use jiff::Timestamp;
use sandtest_sandbox::Limits;
use sandtest_store::Store;

use crate::log::Log;
use crate::naming::names_in;
use crate::state_dir::StateDir;
use crate::write_layers::WriteLayers;
use crate::{Error, LogPage, LogQuery, Name, Options, Plan, Published, Result, state_file};

const FILE: &str = "state.json";

/// A long-lived stack, whether or not it runs. All of its methods block briefly.
#[derive(Clone, Debug)]
pub struct Record {
    /// Its name.
    pub name: Name,
    /// Whether it runs. A record whose keeper no longer holds its lock is read as stopped.
    pub status: Status,
    /// Why it last stopped.
    pub ending: Option<Ending>,
    /// What it was last started from.
    pub plan: Plan,
    /// When it was first started.
    pub created: Timestamp,
    /// When `status` last changed.
    pub updated: Timestamp,
    /// The ports that are published on the host while it runs.
    pub published: Vec<Published>,
    /// The resource limits in force while it runs.
    pub limits: Limits,
}

/// Whether a long-lived stack runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Its keeper is running, but its services are not ready yet.
    Starting,
    /// It is ready.
    Running,
    /// It has files and no processes.
    Stopped,
}

/// Why a long-lived stack stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It was stopped on request.
    Requested,
    /// It reached [`Options::max_duration`].
    MaxDuration,
    /// It reached [`Options::idle_timeout`].
    Idle,
    /// It could not be resumed.
    FailedToStart,
    /// Its keeper or its sandbox was killed, the machine was restarted, or it could not stop cleanly.
    Crashed,
}

impl Record {
    /// Reads one stack's record.
    pub fn get(store: &Store, name: &Name) -> Result<Self> {
        Self::read(&StateDir::new(store, name))?.ok_or_else(|| Error::NotFound(name.clone()))
    }

    /// Every stack, sorted by name. An unreadable record is an error for that stack only.
    pub fn list(store: &Store) -> Result<Vec<(Name, Result<Self>)>> {
        let read =
            |name: Name| Self::read(&StateDir::new(store, &name)).transpose().map(|record| (name, record));
        Ok(names_in(&StateDir::parent(store))?.into_iter().filter_map(read).collect())
    }

    /// Reads the part of the log that is saved on disk. It works for a stopped stack too.
    pub fn logs(&self, store: &Store, query: &LogQuery) -> Result<LogPage> {
        self.plan.check_log_source(query)?;
        let dir = StateDir::new(store, &self.name).dir;
        Ok(Log::load(&dir).map_err(Error::io("read the log in", &dir))?.read(query))
    }

    /// The folder of the [`Layer`](sandtest_sandbox::Layer) with what the sandbox wrote outside the project.
    pub fn files(&self, store: &Store) -> Result<PathBuf> {
        WriteLayers::saved_root(&StateDir::new(store, &self.name).dir)
    }

    /// Fails if stopping the stack would lose its files.
    pub fn check_keeps_files(&self) -> Result<()> {
        let capabilities = self.plan.capabilities();
        if capabilities.mounts_host_files {
            Ok(())
        } else {
            Err(Error::KeepsNoFiles { name: self.name.clone(), place: capabilities.noun })
        }
    }

    pub(crate) fn new(name: Name, plan: Plan) -> Self {
        let now = Timestamp::now();
        let (published, limits) = Default::default();
        Self {
            name,
            status: Status::Starting,
            ending: None,
            plan,
            created: now,
            updated: now,
            published,
            limits,
        }
    }

    pub(crate) fn read(state_dir: &StateDir) -> Result<Option<Self>> {
        // A keeper saves its final record before it releases the lock. The lock is therefore checked before
        // the read, so that a clean exit is not mistaken for a crash.
        let was_alive = state_dir.is_alive()?;
        let Some(mut record) = state_file::read::<Self>(&state_dir.dir.join(FILE))? else { return Ok(None) };
        if record.status != Status::Stopped && !was_alive && !state_dir.is_alive()? {
            record.stop(Ending::Crashed);
        }
        Ok(Some(record))
    }

    pub(crate) fn exists(state_dir: &StateDir) -> bool {
        state_dir.dir.join(FILE).exists()
    }

    pub(crate) fn stop(&mut self, ending: Ending) {
        (self.status, self.ending) = (Status::Stopped, Some(ending));
        (self.published, self.limits) = Default::default();
    }

    pub(crate) fn save(&mut self, state_dir: &StateDir) -> Result<()> {
        self.updated = Timestamp::now();
        state_file::write(&state_dir.dir.join(FILE), self)
    }
}

/// Finds a long-lived stack, running or not, whose options match. An unreadable record is an error, since
/// it might be a match.
pub(crate) fn find_stack(store: &Store, matches: impl Fn(&Options) -> bool) -> Result<Option<Name>> {
    for (name, record) in Record::list(store)? {
        if matches(&record?.plan.options) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Stopped => "stopped",
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_damaged_record_is_not_taken_for_one_that_uses_nothing() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::at(home.path()).unwrap();
        assert_eq!(find_stack(&store, |_| true).unwrap(), None);
        let folder = store.state_dir().join("sandboxes/box");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("state.json"), "{").unwrap();
        assert!(find_stack(&store, |_| true).unwrap_err().to_string().contains("box/state.json"));
    }
}
