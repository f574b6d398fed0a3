//! Reading and replacing a view's files from the host, through a descriptor of its top folder.
//!
//! This only ever succeeds where the agent would. Whatever it cannot open is left to the agent, which
//! has the last word and the error message.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::process::{getegid, geteuid, getgroups};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use sandtest_wire::agent::{Context, Fault};

/// Moving more than this takes longer than waking another thread.
const SMALL_BYTES: u64 = 64 << 10;

#[derive(Debug)]
pub(crate) struct Shortcut {
    root: OwnedFd,
}

impl Shortcut {
    /// There is none for a root who is in groups, since its agent has left them.
    pub(crate) fn new(root: OwnedFd) -> Option<Self> {
        let has_no_more_groups = getgroups().ok()?.iter().all(|&group| group == getegid());
        (!geteuid().is_root() || has_no_more_groups).then_some(Self { root })
    }

    pub(crate) async fn read(&self, path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
        let (file, size) = self.open(path, OFlags::RDONLY).filter(|&(_, size)| size <= max_bytes)?;
        let mut contents = Vec::with_capacity(size.try_into().ok()?);
        let read = move || file.take(size).read_to_end(&mut contents).map(|_| contents);
        transfer(size, read).await.ok().filter(|contents| contents.len() as u64 == size)
    }

    /// Only for a file that exists: a new one would get our umask.
    pub(crate) async fn replace(&self, path: &Path, contents: &[u8]) -> Option<Result<(), Fault>> {
        let (mut file, _) = self.open(path, OFlags::WRONLY | OFlags::TRUNC)?;
        let contents = contents.to_vec();
        let written = transfer(contents.len() as u64, move || file.write_all(&contents)).await;
        Some(written.context(format_args!("write {}", path.display())))
    }

    /// A regular file and its size.
    fn open(&self, path: &Path, flags: OFlags) -> Option<(File, u64)> {
        let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let open = || rustix::fs::openat2(&self.root, path, flags, Mode::empty(), within);
        let file = File::from(without_capabilities(open).ok()?);
        let size = file.metadata().ok().filter(std::fs::Metadata::is_file)?.len();
        Some((file, size))
    }
}

/// Root's capabilities open other users' files, which the agent's do not.
fn without_capabilities<T>(work: impl FnOnce() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
    let before = capabilities(None)?;
    set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..before })?;
    let outcome = work();
    set_capabilities(None, before).and(outcome)
}

async fn transfer<T: Send + 'static>(
    bytes: u64,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    if bytes <= SMALL_BYTES { work() } else { tokio::task::spawn_blocking(work).await? }
}
