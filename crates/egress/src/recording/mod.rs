//! Recordings: responses of real hosts that are saved under `--record` and served by `replay` stubs.

mod compare;
mod credentials;
mod fields;
mod file;
mod player;
mod raw;
mod recorder;
mod save;

use std::io;
use std::path::PathBuf;

pub(crate) use self::player::Player;
pub use self::raw::RawExchange;
pub(crate) use self::recorder::{PendingExchange, Recorder};
pub use self::save::save_recordings;

/// Replaces a credential. In a recorded request it matches any text.
const REMOVED: &str = "<removed>";
const REMOVED_IN_XML: &str = "&lt;removed&gt;";

/// A recording cannot be read, written or used.
#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    /// There is no such file.
    #[error("there is no recording at {}; make it with `sandtest test --record`", .0.display())]
    Missing(PathBuf),
    /// The file cannot be read or written.
    #[error("cannot {verb} the recording {}: {error}", path.display())]
    Io {
        /// The operation that failed.
        verb: &'static str,
        /// The file.
        path: PathBuf,
        /// The I/O error.
        error: io::Error,
    },
    /// The file is not a recording, or has another format version.
    #[error("{} is not a recording that this sandtest can use: {reason}; mend it, or delete it and record again", path.display())]
    Invalid {
        /// The file.
        path: PathBuf,
        /// What is wrong, and where.
        reason: String,
    },
    /// The file does not have a request.
    #[error("{} does not have this request; record it with `sandtest test --record`{nearest}", path.display())]
    NoMatch {
        /// The file.
        path: PathBuf,
        /// Further lines: the nearest request that it has, and the differences.
        nearest: String,
    },
    /// A response was too large to record.
    #[error("the response from {0} is over 64 MiB, which is too large to record")]
    TooLarge(String),
}
