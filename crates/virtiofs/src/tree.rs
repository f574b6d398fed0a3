//! The files that the guest knows, each under a number.
//!
//! A node is known by its names, not by the host's inode number, which changes when an overlay copies
//! a file up. So its descriptor can be closed and found again, and a guest may know more files than
//! we may have open.

use std::collections::{HashMap, VecDeque};
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Statx, StatxFlags};
use rustix::io::{Errno, Result};

use crate::Export;
use crate::fuse::Attributes;

/// The folder that holds the exports. It exists only here.
pub(crate) const TOP: u64 = 1;
/// Far more than fit in a guest's memory.
const MAX_NODES: usize = 1 << 22;
const MAX_DEPTH: usize = 1024;
const CACHE_LIFETIME: Duration = Duration::from_secs(1);
/// Just long enough for the guest to check its permission on a folder with the attributes from the look-up.
const LIVE_FOLDER_LIFETIME: Duration = Duration::from_millis(10);

pub(crate) type Descriptor = Arc<OwnedFd>;
/// A folder's node, and a name in it.
pub(crate) type Link = (u64, CString);

pub(crate) struct Node {
    /// The node of the export that it is in.
    export: u64,
    pub live: bool,
    pub kind: FileType,
    links: Vec<Link>,
    /// FUSE's lookup count: how often the node was given to the guest, less what the guest has forgotten.
    lookups: u64,
    /// Opened with `O_PATH`, while it is among the recently used.
    path: Option<Descriptor>,
    /// All of the guest's open handles on a file share these descriptors.
    pub reader: Option<Descriptor>,
    pub writer: Option<Descriptor>,
    pub open_count: u64,
    /// A descriptor for each open handle on a folder.
    pub listings: HashMap<u64, OwnedFd>,
}

impl Node {
    fn held(&self) -> Option<&Descriptor> {
        self.path.as_ref().or(self.reader.as_ref()).or(self.writer.as_ref())
    }

    /// How long the guest may cache a name in or of this node.
    pub fn name_lifetime(&self) -> Duration {
        if self.live { Duration::ZERO } else { CACHE_LIFETIME }
    }
}

pub(crate) struct Tree {
    nodes: HashMap<u64, Node>,
    named: HashMap<Link, u64>,
    /// The nodes that have a `path`, oldest first, apart from the exports themselves.
    recent: VecDeque<u64>,
    max_recent: usize,
    /// A number for each device of each export, to keep their inode numbers apart.
    devices: HashMap<(u64, u32, u32), u64>,
    /// No number is given twice, so one that outlives its export leads nowhere.
    last_number: u64,
}

impl Tree {
    /// It keeps up to `descriptors` open for files that the guest does not have open.
    pub fn new(descriptors: usize) -> Self {
        let (nodes, named, recent, devices) = Default::default();
        Self { nodes, named, recent, max_recent: descriptors, devices, last_number: TOP }
    }

    pub fn fresh_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn export(&mut self, Export { name, path, live }: &Export) -> Result<()> {
        let link = (TOP, CString::new(name.as_str()).or(Err(Errno::INVAL))?);
        let path = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let id = self.add(None, *live, kind(&status(&path)?))?;
        self.node(id)?.path = Some(Arc::new(path));
        self.name(id, link);
        Ok(())
    }

    pub fn withdraw(&mut self, names: &[String]) {
        let export = |name: &String| self.named.get(&(TOP, CString::new(name.as_str()).ok()?)).copied();
        let exports: Vec<u64> = names.iter().filter_map(export).collect();
        self.nodes.retain(|_, node| !exports.contains(&node.export));
        self.named.retain(|_, id| self.nodes.contains_key(id));
    }

    pub fn node(&mut self, id: u64) -> Result<&mut Node> {
        self.nodes.get_mut(&id).ok_or(Errno::STALE)
    }

    /// A descriptor that stands for the node, whether or not it can be read.
    pub fn descriptor(&mut self, id: u64) -> Result<Descriptor> {
        let mut unopened = Vec::new();
        let mut above = id;
        let mut descriptor = loop {
            if unopened.len() >= MAX_DEPTH {
                return Err(Errno::STALE);
            }
            let node = self.nodes.get(&above).ok_or(Errno::STALE)?;
            if let Some(held) = node.held() {
                break Arc::clone(held);
            }
            let link = node.links.iter().find(|(folder, _)| self.nodes.contains_key(folder));
            let (folder, name) = link.ok_or(Errno::STALE)?;
            unopened.push((above, node.kind, name.clone()));
            above = *folder;
        };
        for (id, expected, name) in unopened.into_iter().rev() {
            let found = open_path(&descriptor, &name)?;
            if kind(&status(&found)?) != expected {
                return Err(Errno::STALE);
            }
            descriptor = self.keep(id, found)?;
        }
        Ok(descriptor)
    }

    /// The node at a name. This increases its lookup count.
    pub fn look_up(&mut self, folder: u64, name: &CStr) -> Result<u64> {
        let link = (folder, name.to_owned());
        let known = self.named.get(&link).copied();
        if folder == TOP {
            return known.ok_or(Errno::NOENT);
        }
        let found = open_path(self.descriptor(folder)?, name).inspect_err(|&errno| {
            if errno == Errno::NOENT {
                self.unname(&link);
            }
        })?;
        let now = status(&found)?;
        let is_it = |id: &u64| {
            self.nodes.get(id).is_some_and(|node| match node.held() {
                Some(held) => status(held).is_ok_and(|held| identity(&held) == identity(&now)),
                None => node.kind == kind(&now),
            })
        };
        let id = match known.filter(is_it) {
            Some(id) => id,
            None => {
                let &mut Node { export, live, .. } = self.node(folder)?;
                self.add(Some(export), live, kind(&now))?
            }
        };
        self.keep(id, found)?;
        self.count_lookup(id, link).map(|()| id)
    }

    /// Counts a lookup of a node, which the guest is about to get under `link`.
    pub fn count_lookup(&mut self, id: u64, link: Link) -> Result<()> {
        self.node(id)?.lookups += 1;
        self.name(id, link);
        Ok(())
    }

    pub fn forget(&mut self, id: u64, lookups: u64) {
        let Some(node) = self.nodes.get_mut(&id).filter(|node| node.export != id) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0 {
            for link in std::mem::take(&mut node.links) {
                self.named.remove(&link);
            }
            self.nodes.remove(&id);
        }
    }

    /// Gives a node one more name, and takes that name from any node that had it.
    pub fn name(&mut self, id: u64, link: Link) {
        self.unname(&link);
        if let Some(node) = self.nodes.get_mut(&id) {
            node.links.push(link.clone());
            self.named.insert(link, id);
        }
    }

    /// Takes a name from the node that has it, and returns that node.
    pub fn unname(&mut self, link: &Link) -> Option<u64> {
        let id = self.named.remove(link)?;
        self.nodes.get_mut(&id)?.links.retain(|other| other != link);
        Some(id)
    }

    pub fn attributes(&mut self, id: u64) -> Result<Attributes> {
        if id == TOP {
            return top_attributes();
        }
        let status = status(self.descriptor(id)?)?;
        let &mut Node { export, live, kind, .. } = self.node(id)?;
        let lifetime = match (live, kind) {
            (false, _) => CACHE_LIFETIME,
            (true, FileType::Directory) => LIVE_FOLDER_LIFETIME,
            (true, _) => Duration::ZERO,
        };
        let next = self.devices.len() as u64 + 1;
        let device = self.devices.entry((export, status.stx_dev_major, status.stx_dev_minor)).or_insert(next);
        Ok(Attributes { status, inode: status.stx_ino ^ (*device << 40), lifetime })
    }

    /// Adds a node. Without an `export`, the node is itself an export.
    fn add(&mut self, export: Option<u64>, live: bool, kind: FileType) -> Result<u64> {
        if self.nodes.len() >= MAX_NODES {
            return Err(Errno::NFILE);
        }
        let id = self.fresh_number();
        let (links, lookups, path, reader, writer, open_count, listings) = Default::default();
        let export = export.unwrap_or(id);
        self.nodes.insert(
            id,
            Node { export, live, kind, links, lookups, path, reader, writer, open_count, listings },
        );
        Ok(id)
    }

    fn keep(&mut self, id: u64, path: OwnedFd) -> Result<Descriptor> {
        let path = Arc::new(path);
        if self.node(id)?.path.replace(Arc::clone(&path)).is_none() {
            self.recent.push_back(id);
        }
        if self.recent.len() > self.max_recent
            && let Some(oldest) = self.recent.pop_front().and_then(|oldest| self.nodes.get_mut(&oldest))
        {
            oldest.path = None;
        }
        Ok(path)
    }
}

/// The top folder's time is always the host's present, which is how the guest sets its clock.
fn top_attributes() -> Result<Attributes> {
    let mut status = status(CWD)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec) = (now.as_secs().cast_signed(), now.subsec_nanos());
    (status.stx_mode, status.stx_uid, status.stx_gid) = (0o040_555, 0, 0);
    Ok(Attributes { status, inode: TOP, lifetime: Duration::ZERO })
}

fn open_path(folder: impl AsFd, name: &CStr) -> Result<OwnedFd> {
    rustix::fs::openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

fn status(file: impl AsFd) -> Result<Statx> {
    rustix::fs::statx(file, c"", AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BASIC_STATS)
}

fn identity(status: &Statx) -> (u32, u32, u64) {
    (status.stx_dev_major, status.stx_dev_minor, status.stx_ino)
}

fn kind(status: &Statx) -> FileType {
    FileType::from_raw_mode(status.stx_mode.into())
}
