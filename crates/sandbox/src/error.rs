use std::io;
use std::path::PathBuf;

use crate::Fault;

/// Why something could not be done in a sandbox.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This machine does not let us make a sandbox.
    #[error("this machine does not allow a sandbox: {0}\nrun `sandtest doctor` for the fix")]
    Unavailable(Fault),
    /// A backend could not start, or cannot do what was asked. The text says why and what to do.
    #[error("{0}")]
    Backend(String),
    /// The operation failed inside the sandbox.
    #[error(transparent)]
    Refused(#[from] Fault),
    /// The sandbox ended, or the connection to it did.
    #[error("lost the sandbox: {0}")]
    Lost(io::Error),
    /// The kernel cannot layer over an image's folder that has a mount inside.
    #[error("cannot use {} as an image, because {} is mounted inside it; unmount that", folder.display(), mount.display())]
    MountInside {
        /// The folder to layer over.
        folder: PathBuf,
        /// The mount point in it.
        mount: PathBuf,
    },
    /// A user or group name that the image does not know.
    #[error(transparent)]
    UnknownAccount(#[from] sandtest_store::images::UnknownAccount),
    /// The store could not give us a folder.
    #[error(transparent)]
    Store(#[from] sandtest_store::Error),
}

impl Error {
    /// The kind of the system error behind this one, such as `NotFound` or `ConnectionRefused`.
    pub fn kind(&self) -> io::ErrorKind {
        match self {
            Self::Refused(fault) => fault.kind(),
            Self::Lost(_) => io::ErrorKind::ConnectionAborted,
            _ => io::ErrorKind::Other,
        }
    }

    /// For a failed spawn, the code that a shell would give: 127 or 126 if the program itself is at fault.
    pub fn shell_code(&self) -> Option<i32> {
        match self {
            Self::Refused(fault) if fault.is_exec_failure => {
                Some(if fault.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
            }
            _ => None,
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error)
    }
}
