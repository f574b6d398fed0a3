//! Finding the paths that an inotify instance watches. The kernel shows only their inodes.

use std::collections::{HashMap, HashSet};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use walkdir::WalkDir;

use crate::error::{Context, refuse};
use crate::image::InotifyWatch;
use crate::{Confinement, Result, proc};

/// Searched in order, after the process's working directory.
const FOLDERS: [&str; 4] = ["/workspace", "/tmp", "/etc", "/"];
const NOT_SEARCHED: [&str; 2] = ["proc", "sys"];
/// The search takes about a second for this many.
const MAX_ENTRIES: usize = 300_000;

/// The watches that `info`, the instance's entry in `fdinfo`, lists.
pub(super) fn watches(info: &str, pid: i32, confinement: &Confinement) -> Result<Vec<InotifyWatch>> {
    let mut wanted: HashMap<_, _> =
        parse(info)?.into_iter().map(|(inode, number, mask)| (inode, (number, mask))).collect();
    let probe = inotify::init(CreateFlags::CLOEXEC).context("make an inotify instance")?;
    // An inode's number is unique only within its file system, so the kernel is asked what it would show.
    let identify = |path: &Path| {
        let watch =
            inotify::add_watch(&probe, path, WatchFlags::DELETE_SELF | WatchFlags::DONT_FOLLOW).ok()?;
        let shown =
            proc::text(format_args!("self/fdinfo/{}", probe.as_raw_fd())).and_then(|info| parse(&info));
        inotify::remove_watch(&probe, watch).ok()?;
        Some(shown.ok()?.first()?.0)
    };
    let numbers: HashSet<_> = wanted.keys().map(|&(_, number)| number).collect();
    let (root, mut watches) = (confinement.root_path(), Vec::new());
    let folders = [proc::link(format_args!("{pid}/cwd"))?].into_iter().chain(FOLDERS.map(PathBuf::from));
    let folders = folders.filter_map(|folder| resolve(confinement, &folder));
    let mut entries = folders.flat_map(|folder| walk(&root, &folder)).take(MAX_ENTRIES);
    while !wanted.is_empty() {
        let Some(entry) = entries.next() else { refuse!("watches a file with inotify that cannot be found") };
        if entry.symlink_metadata().is_ok_and(|found| numbers.contains(&found.ino()))
            && let Some((number, mask)) = identify(&entry).and_then(|inode| wanted.remove(&inode))
            && let Ok(path) = entry.strip_prefix(&root)
        {
            watches.push(InotifyWatch { number, path: Path::new("/").join(path).into(), mask });
        }
    }
    watches.sort_by_key(|watch| watch.number);
    Ok(watches)
}

/// The path of `folder` in the confinement without symbolic links, relative to its root.
fn resolve(confinement: &Confinement, folder: &Path) -> Option<PathBuf> {
    let resolved = std::fs::read_link(proc::path_of(&confinement.follow(folder).ok()?)).ok()?;
    Some(resolved.strip_prefix("/").ok()?.to_owned())
}

fn walk(root: &Path, folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let skipped = NOT_SEARCHED.map(|name| root.join(name));
    let entries = WalkDir::new(root.join(folder)).into_iter();
    entries
        .filter_entry(move |entry| skipped.iter().all(|path| path != entry.path()))
        .flatten()
        .map(walkdir::DirEntry::into_path)
}

/// A device and the number of an inode on it.
type Inode = (u64, u64);

/// Each watch's inode, number and mask.
fn parse(info: &str) -> Result<Vec<(Inode, u32, u32)>> {
    let watch = |line| {
        let inode = (proc::number_after(line, " sdev:", 16)?, proc::number_after(line, " ino:", 16)?);
        Ok((inode, proc::number_after(line, " wd:", 16)?, proc::number_after(line, " mask:", 16)?))
    };
    info.lines().filter(|line| line.starts_with("inotify ")).map(watch).collect()
}
