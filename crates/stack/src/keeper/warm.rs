//! The folder of the background process that `test --warm` keeps for a project.
//!
//! It has the locks and the socket of a long-lived stack's folder, but lies apart from those, so no list shows it.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use sandtest_store::{Progress, Store, remove_tree};
use tokio::net::{UnixListener, UnixStream};

use super::end::{StopMode, end_keeper};
use crate::naming::names_in;
use crate::state_dir::{Socket, StateDir, is_same_user};
use crate::{Error, Name, Result};

/// How long the process gets to complete the reports of a run that is under way.
const GRACE: Duration = Duration::from_secs(10);

/// Where one project's warm process is found.
pub struct WarmFolder(StateDir);

/// The warm process's hold on its folder.
pub struct WarmListener {
    listener: UnixListener,
    _alive: File,
}

impl WarmFolder {
    /// `name` is that of the [project's stack](Name::for_project).
    pub fn new(store: &Store, name: &Name) -> Self {
        Self(StateDir { name: name.clone(), dir: parent(store).join(name.as_str()) })
    }

    /// The names that have a folder.
    pub fn names(store: &Store) -> Result<Vec<Name>> {
        names_in(&parent(store))
    }

    /// Waits until no other caller is using the process. It does not end by itself while the result lives.
    pub async fn lock(&self, progress: &Progress) -> Result<File> {
        self.0.lock(progress).await
    }

    /// Returns `None` if no process listens.
    pub async fn connect(&self) -> Result<Option<UnixStream>> {
        self.0.connect(Socket::Stack).await
    }

    /// Makes this process the warm one.
    pub async fn listen(&self) -> Result<WarmListener> {
        std::fs::create_dir_all(&self.0.dir).map_err(Error::io("create", &self.0.dir))?;
        Ok(WarmListener { _alive: self.0.hold_alive_lock().await?, listener: self.0.listen(Socket::Stack)? })
    }

    /// Ends the process, and returns whether there was one.
    pub async fn stop(&self) -> Result<bool> {
        end_keeper(&self.0, StopMode::Within(GRACE)).await
    }

    /// Like [`Self::stop`], and removes the folder.
    pub async fn remove(&self) -> Result<bool> {
        let was_running = self.stop().await?;
        self.remove_unless_locked()?;
        Ok(was_running)
    }

    /// Returns `false` if a caller has the [lock](Self::lock).
    pub fn remove_unless_locked(&self) -> Result<bool> {
        let remove = || self.0.try_lock()?.map(|_lock| remove_tree(&self.0.dir)).transpose();
        Ok(!self.0.dir.exists() || remove().map_err(Error::io("remove", &self.0.dir))?.is_some())
    }
}

impl WarmListener {
    /// The next connection from our own user.
    pub async fn accept(&self) -> std::io::Result<UnixStream> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            if is_same_user(&stream) {
                return Ok(stream);
            }
        }
    }
}

fn parent(store: &Store) -> PathBuf {
    store.state_dir().join("warm")
}
