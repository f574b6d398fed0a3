//! The folder of one long-lived stack, with its locks and its socket.
//!
//! ```text
//! state.json   the record
//! alive        locked by the keeper for as long as it lives
//! *.socket     where the keeper listens
//! keeper.log   the keeper's standard error: its own log and any panic
//! exit-reason  why the sandbox ended by itself, for the calls that were under way
//! log*.jsonl   the stack's log
//! history.json the routes and cookies of `sandtest request`
//! files/       what the sandbox wrote
//! RESOURCE/    what each resource wrote, such as `postgres/`
//! ```
//!
//! A process that starts or removes the stack locks the folder itself.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::Duration;

use sandtest_store::{Progress, Store, if_present};
use tokio::net::{UnixListener, UnixStream};

use crate::wait::poll;
use crate::{Error, Name, Result};

/// Longer than any start's own deadlines.
const LOCK_DEADLINE: Duration = Duration::from_hours(2);

/// One of a keeper's two sockets.
#[derive(Clone, Copy)]
pub(crate) enum Socket {
    /// For the requests of a stack.
    Stack,
    /// For requests that are passed on to the sandbox's agent.
    Agent,
}

#[derive(Clone, Debug)]
pub(crate) struct StateDir {
    pub name: Name,
    pub dir: PathBuf,
}

impl StateDir {
    pub fn new(store: &Store, name: &Name) -> Self {
        Self { name: name.clone(), dir: Self::parent(store).join(name.as_str()) }
    }

    /// The folder that holds the state folders of all stacks.
    pub fn parent(store: &Store) -> PathBuf {
        store.state_dir().join("sandboxes")
    }

    /// Creates the folder if need be, and waits until nobody else is starting or removing the stack.
    pub async fn lock(&self, progress: &Progress) -> Result<File> {
        let mut waiting = None;
        let lock = poll(LOCK_DEADLINE, || {
            let lock = self.try_lock().map_err(Error::io("lock", &self.dir))?;
            if lock.is_none() {
                let label = || format!("Waiting for another sandtest that is working on {}", self.name);
                waiting.get_or_insert_with(|| progress.spinner(label()));
            }
            Ok(lock)
        });
        lock.await?.ok_or_else(|| self.error("is kept busy by another sandtest; end that process"))
    }

    pub fn try_lock(&self) -> io::Result<Option<File>> {
        fs::create_dir_all(&self.dir)?;
        let Some(folder) = if_present(File::open(&self.dir))? else { return Ok(None) };
        if !acquired(folder.try_lock())? {
            return Ok(None);
        }
        // The lock's previous holder may have removed the folder that we opened.
        let locked = folder.metadata()?.ino();
        match if_present(fs::metadata(&self.dir))? {
            Some(current) if current.ino() == locked => Ok(Some(folder)),
            _ => Ok(None),
        }
    }

    /// Marks the stack as alive until the result is dropped or this process ends.
    pub async fn hold_alive_lock(&self) -> Result<File> {
        let path = self.dir.join("alive");
        let file = File::create(&path).map_err(Error::io("create", &path))?;
        // `is_alive` in another process holds a shared lock for a moment, so this retries.
        let lock = || Ok(acquired(file.try_lock()).map_err(Error::io("lock", &path))?.then_some(()));
        poll(Duration::from_secs(10), lock).await?.ok_or_else(|| self.error("already has a keeper"))?;
        Ok(file)
    }

    pub fn is_alive(&self) -> Result<bool> {
        let path = self.dir.join("alive");
        let is_locked = || match if_present(File::open(&path))? {
            Some(file) => Ok(!acquired(file.try_lock_shared())?),
            None => Ok(false),
        };
        is_locked().map_err(Error::io("lock", &path))
    }

    pub fn listen(&self, socket: Socket) -> Result<UnixListener> {
        let listen = || {
            let (_folder, socket) = self.socket(socket)?;
            if_present(fs::remove_file(&socket))?;
            let listener = UnixListener::bind(&socket)?;
            fs::set_permissions(&socket, Permissions::from_mode(0o600))?;
            Ok(listener)
        };
        listen().map_err(Error::io("listen in", &self.dir))
    }

    /// Returns `None` if no keeper listens.
    pub async fn connect(&self, socket: Socket) -> Result<Option<UnixStream>> {
        let connect = async {
            let (_folder, socket) = self.socket(socket)?;
            UnixStream::connect(socket).await
        };
        match connect.await {
            Ok(stream) if is_same_user(&stream) => Ok(Some(stream)),
            Ok(_) => Err(self.error("is kept by another user")),
            // `ConnectionReset` means that the keeper exited during the attempt.
            Err(error) if matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset) => Ok(None),
            Err(error) => Err(Error::io("reach the keeper in", &self.dir)(error)),
        }
    }

    /// A socket's path is limited to 107 bytes, so this one goes through an open descriptor of the folder.
    fn socket(&self, socket: Socket) -> io::Result<(File, PathBuf)> {
        let folder = File::open(&self.dir)?;
        let name = match socket {
            Socket::Stack => "stack",
            Socket::Agent => "agent",
        };
        let path = format!("/proc/self/fd/{}/{name}.socket", folder.as_raw_fd());
        Ok((folder, path.into()))
    }

    pub fn exit_reason_file(&self) -> PathBuf {
        self.dir.join("exit-reason")
    }

    /// Replaces the exit reason, or with `None` removes that of an earlier run.
    pub fn save_exit_reason(&self, reason: Option<&str>) -> Result<()> {
        let file = self.exit_reason_file();
        match reason {
            Some(reason) => sandtest_store::replace_file(&file, reason).map_err(Error::io("write", &file)),
            None => if_present(fs::remove_file(&file)).map(drop).map_err(Error::io("remove", &file)),
        }
    }

    pub fn error(&self, problem: impl Into<String>) -> Error {
        Error::Keeper { name: self.name.clone(), problem: problem.into() }
    }
}

/// Whether the other end belongs to our own user.
pub(crate) fn is_same_user(stream: &UnixStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
}

fn acquired(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
