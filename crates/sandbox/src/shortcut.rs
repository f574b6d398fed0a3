//! Reading and replacing a view's files from the host, through a descriptor of its top folder.
//!
//! This only ever succeeds where the agent would. Whatever it cannot open is left to the agent, which then
//! does the work or reports the error.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::OFlags;
use rustix::process::{getegid, geteuid, getgroups};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use sandtest_wire::agent::{Context, Fault};

/// How much is moved before other tasks get a turn. Waking a thread would take longer.
const BLOCK_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(crate) struct Shortcut {
    root: OwnedFd,
}

impl Shortcut {
    /// Returns `None` for root with supplementary groups: the agent has dropped those, so its access differs.
    pub(crate) fn new(root: OwnedFd) -> Option<Self> {
        let has_no_more_groups = getgroups().ok()?.iter().all(|&group| group == getegid());
        (!geteuid().is_root() || has_no_more_groups).then_some(Self { root })
    }

    pub(crate) async fn read(&self, path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
        let (mut file, size) = self.open(path, OFlags::RDONLY).filter(|&(_, size)| size <= max_bytes)?;
        let mut contents = vec![0; size.try_into().ok()?];
        for block in contents.chunks_mut(BLOCK_BYTES) {
            file.read_exact(block).ok()?;
            yield_after_full_block(block).await;
        }
        Some(contents)
    }

    /// Only for a file that exists: a new one would get our umask.
    pub(crate) async fn replace(&self, path: &Path, contents: &[u8]) -> Option<Result<(), Fault>> {
        let (mut file, _) = self.open(path, OFlags::WRONLY | OFlags::TRUNC)?;
        let write = async {
            for block in contents.chunks(BLOCK_BYTES) {
                file.write_all(block)?;
                yield_after_full_block(block).await;
            }
            io::Result::Ok(())
        };
        Some(write.await.context(format_args!("write {}", path.display())))
    }

    /// A regular file and its size.
    fn open(&self, path: &Path, access: OFlags) -> Option<(File, u64)> {
        without_capabilities(|| sandtest_agent::open_in_view(&self.root, path, access)).ok()?
    }
}

/// Runs `work` without capabilities. Root's would open other users' files, which the agent cannot.
fn without_capabilities<T>(work: impl FnOnce() -> T) -> rustix::io::Result<T> {
    let before = capabilities(None)?;
    set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..before })?;
    let outcome = work();
    set_capabilities(None, before).map(|()| outcome)
}

async fn yield_after_full_block(moved: &[u8]) {
    if moved.len() == BLOCK_BYTES {
        tokio::task::yield_now().await;
    }
}
