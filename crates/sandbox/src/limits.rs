use std::fmt;

use serde::{Deserialize, Serialize};

/// Limits on all of a sandbox's processes together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// Memory in bytes, files that are kept in memory included.
    pub memory: Option<u64>,
    /// Processor time, in cores.
    pub cpus: Option<f64>,
    /// Processes and threads.
    pub processes: Option<u32>,
}

/// What a limit restricts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LimitKind {
    /// See [`Limits::memory`].
    Memory,
    /// See [`Limits::cpus`].
    Cpus,
    /// See [`Limits::processes`].
    Processes,
}

impl fmt::Display for LimitKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "memory",
            Self::Cpus => "cpus",
            Self::Processes => "processes",
        })
    }
}

/// Whether a requested limit is in force.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    /// Which one.
    pub kind: LimitKind,
    /// Why it is not in force, if it is not.
    pub not_in_force: Option<String>,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.not_in_force {
            None => write!(f, "the {} limit is in force", self.kind),
            Some(reason) => write!(f, "the {} limit is not in force: {reason}", self.kind),
        }
    }
}
