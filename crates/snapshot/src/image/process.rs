//! A saved process. Fields that are arrays of words have the layout that the kernel's calls use.

use serde::{Deserialize, Serialize};

use super::{Extent, PAGE};
use crate::arch::{RegisterSets, Registers};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub pid: i32,
    pub name: String,
    pub family: Family,
    /// An index into [`Sandbox::confinements`](crate::Sandbox::confinements).
    pub confinement: usize,
    pub attributes: Attributes,
    pub timers: Timers,
    /// The leader comes first.
    pub threads: Vec<Thread>,
    pub mappings: Vec<Mapping>,
    pub descriptors: Vec<Descriptor>,
    /// These two are indexes into the image's open files.
    pub program: usize,
    pub working_directory: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Family {
    pub parent: i32,
    pub group: i32,
    pub session: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attributes {
    pub umask: u64,
    pub groups: String,
    pub dumpable: u64,
    pub subreaper: u64,
    pub no_huge_pages: u64,
    pub oom_score_adj: String,
    /// A bit for each kind of `membarrier` that it has registered for.
    pub barriers: u64,
    /// A bit for each protection key that it has allocated.
    pub protection_keys: u64,
    /// Effective, permitted, inheritable and bounding.
    pub capabilities: [u64; 4],
    pub limits: Vec<[u64; 2]>,
    /// Those that are not the default.
    pub signal_actions: Vec<(i32, [u64; 4])>,
    /// The addresses at the start of `prctl_mm_map`.
    pub layout: [u64; 11],
    pub auxiliary_vector: Vec<u8>,
}

/// Each has its interval, and the time that is left.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timers {
    pub interval: [[u64; 4]; 3],
    pub posix: Vec<PosixTimer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PosixTimer {
    pub id: u64,
    pub clock: i32,
    /// The start of its `sigevent`.
    pub event: [u64; 3],
    pub setting: [u64; 4],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Thread {
    pub tid: i32,
    pub name: [u64; 2],
    pub registers: Registers,
    pub extended_state: RegisterSets,
    pub signal_mask: u64,
    pub signal_stack: [u64; 3],
    pub death_signal: u64,
    pub clear_tid_address: u64,
    pub robust_list: [u64; 2],
    pub rseq: Rseq,
    pub affinity: [u64; 16],
    /// The policy, with the priority 0 that an ordinary user is limited to.
    pub scheduler: u64,
    pub nice: i64,
}

/// A thread's registration for restartable sequences. Its address is 0 if it has none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rseq {
    pub address: u64,
    pub size: u64,
    pub signature: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mapping {
    pub start: u64,
    pub size: u64,
    pub backing: Backing,
    pub protection: i32,
    pub protection_key: u64,
    /// For `mmap`.
    pub flags: i32,
    /// For `madvise`.
    pub advice: Vec<i32>,
    /// The pages that differ from what the backing has.
    pub pages: Vec<Extent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Backing {
    Anonymous,
    /// Anonymous memory that a fork has left mostly the same as this mapping of the parent's.
    Parent {
        mapping: usize,
    },
    File {
        open_file: usize,
        offset: u64,
    },
    Shared {
        memory: usize,
        offset: u64,
    },
    /// The vDSO, or its data.
    Kernel,
}

impl Mapping {
    pub fn end(&self) -> u64 {
        self.start + self.size
    }

    /// Whether a restore moves its pages into place, and does not copy them. Only `mmap` can make a stack that
    /// grows.
    pub fn is_movable(&self) -> bool {
        /// A move splits the mapping that holds the copies, which takes longer than copying a few pages.
        const WORTH_MOVING: u64 = 8 * PAGE;
        let saved: u64 = self.pages.iter().map(|extent| extent.size).sum();
        self.backing == Backing::Anonymous && saved > WORTH_MOVING && self.flags & libc::MAP_GROWSDOWN == 0
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Descriptor {
    pub number: i32,
    pub open_file: usize,
    pub close_on_exec: bool,
    pub locks: Vec<Lock>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lock {
    /// For `fcntl`, or `None` for `flock`.
    pub command: Option<i32>,
    pub is_exclusive: bool,
    pub start: u64,
    /// 0 means up to the end.
    pub length: u64,
}
