//! The ways in which a stack can be out of date.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// An input that a stack reads only at its start, and that has changed since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// `sandtest.toml`, or the options.
    Configuration,
    /// The file that `[network] stubs` names.
    Stubs,
    /// A migration, or a file that a migration command read.
    Migrations,
    /// A file of the seed.
    Seed,
}

/// What a long-lived stack's saved files belong to, when a new plan names something else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mismatch {
    /// The project in this folder.
    Project(PathBuf),
    /// This image.
    Image(String),
    /// This machine, while the new plan's backend cannot mount host folders. The field describes that
    /// backend: `a pod`.
    Machine(String),
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = match self {
            Self::Configuration => "sandtest.toml has",
            Self::Stubs => "the stubs have",
            Self::Migrations => "the migrations have",
            Self::Seed => "the seed has",
        };
        write!(f, "{subject} changed since this stack started")
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Project(folder) => write!(f, "the project in {}", folder.display()),
            Self::Image(image) => write!(f, "the image {image}"),
            Self::Machine(other) => write!(f, "this machine, and not to {other}"),
        }
    }
}
