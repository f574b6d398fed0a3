//! Recordings: what real hosts answered under `--record`, for `replay` stubs to answer again.

mod compare;
mod credentials;
mod fields;
mod file;
mod player;
mod recorder;
mod save;
mod take;

use std::io;
use std::path::PathBuf;

pub(crate) use self::player::Player;
pub(crate) use self::recorder::{Recorder, Tape};
pub use self::save::save_recordings;
pub use self::take::Take;

/// Stands where a credential was. In a recorded request it matches anything.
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
        /// What was tried.
        verb: &'static str,
        /// The file.
        path: PathBuf,
        /// What the system said.
        error: io::Error,
    },
    /// The file is something else, or of another version.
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
    /// An answer was too large to keep.
    #[error("the response from {0} is over 64 MiB, which is too large to record")]
    TooLarge(String),
}
