//! The launcher's own failures.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

/// sandtest's code for wrong usage.
const USAGE: u8 = 2;
/// sandtest's code for a failure of its own, which no test result and hardly any command shares.
const FAILED: u8 = 125;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(
        "sandtest runs in a Linux container here, and found neither `docker` nor `podman` on PATH\n\
         install one of these, and start it:\n  \
         OrbStack        brew install --cask orbstack\n  \
         Docker Desktop  brew install --cask docker-desktop\n  \
         Colima          brew install colima docker && colima start\n  \
         podman          brew install podman && podman machine init --now"
    )]
    NoEngine,
    #[error(
        "no container engine answers; start Docker Desktop or OrbStack, or run `colima start` or \
         `podman machine start`\n{0}"
    )]
    EngineStopped(String),
    #[error("the Linux binary is missing from {}; install sandtest again", .0.display())]
    NoBinary(PathBuf),
    #[error("cannot tell where your home folder is: set HOME")]
    NoHome,
    #[error("cannot build the helper's image; the engine's output is above")]
    Build,
    #[error("cannot start the helper container: {0}")]
    Helper(String),
    #[error("cannot enter {}: {cause}", directory.display())]
    Directory { directory: PathBuf, cause: io::Error },
    #[error(
        "to reach {}, the helper container would have to see your whole home folder; use a path in another folder",
        .0.display()
    )]
    HoldsHome(PathBuf),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
}

impl Error {
    pub fn report(&self) -> ExitCode {
        // With standard error gone, the exit code is all that is left to say.
        writeln!(io::stderr(), "error: {self}").unwrap_or_default();
        if matches!(self, Self::Directory { .. } | Self::HoldsHome(_)) { USAGE } else { FAILED }.into()
    }
}

/// Says what an I/O error was about.
pub(crate) trait During<T> {
    /// `action` follows "cannot".
    fn during(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for std::result::Result<T, E> {
    fn during(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Io { action: action.to_string(), cause: cause.into() })
    }
}
