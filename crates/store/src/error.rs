use std::io;
use std::path::{Path, PathBuf};

/// A failure of the store itself.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The environment names no place for the store.
    #[error("cannot tell where to keep caches: set HOME or SANDTEST_HOME")]
    NoHome,
    /// Another user could change what we would run.
    #[error("{path} belongs to another user (uid {owner}); set SANDTEST_HOME to a folder of your own")]
    NotOurs {
        /// The folder.
        path: PathBuf,
        /// Its owner's uid.
        owner: u32,
    },
    /// Another process holds an entry's build lock and does not finish.
    #[error("gave up waiting for another sandtest to build {path}; end that process and try again")]
    Busy {
        /// The entry.
        path: PathBuf,
    },
    /// A file operation failed.
    #[error("cannot {action} {path}: {cause}{}", advice(cause))]
    Io {
        /// What was tried, as a verb.
        action: &'static str,
        /// What it was tried on.
        path: PathBuf,
        /// Why it failed.
        cause: io::Error,
    },
}

/// Advice to append to the message of an I/O error in the store. It is empty if there is none.
pub fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "; free some space (`sandtest prune`) or set SANDTEST_HOME to a larger disk"
        }
        _ => "",
    }
}

/// Says what an I/O error was about.
pub trait During<T> {
    /// `action` is a verb that takes `path` as its object.
    fn during(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
