//! Making a copy equal to its original, by reading only the files that may have changed.
//!
//! The original may belong to another user, so it is read through descriptors and no link is followed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File, FileTimes, Permissions};
use std::io::{self, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Statx, StatxFlags, openat, readlinkat, statx};
use serde::{Deserialize, Serialize};

use crate::error::{During, if_present};
use crate::{Error, remove_tree};

/// A file can change again within one tick of its clock, so a more recent time of change proves nothing.
const SETTLED_AFTER: Duration = Duration::from_secs(3);
/// After a crash, the index may have reached the disk without the files.
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const READ: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);

/// The inode, the size, the mode, and the times of the last write and the last change.
type Stamp = (u64, u64, u16, (i64, u32), (i64, u32));

#[derive(Default, Serialize, Deserialize)]
struct Index {
    boot: String,
    /// A file whose name is not UTF-8 has no stamp, and is compared every time.
    stamps: BTreeMap<String, Stamp>,
}

struct Refresh<'a> {
    source: &'a Path,
    copy: &'a Path,
    is_covered: &'a dyn Fn(&Path) -> bool,
    stamps: BTreeMap<String, Stamp>,
    /// Seconds since the epoch.
    settled_before: i64,
    has_new_stamps: bool,
}

pub(super) fn run(source: &Path, copy: &Path, is_covered: &dyn Fn(&Path) -> bool) -> Result<(), Error> {
    let (file, boot) = (copy.with_file_name("index"), fs::read_to_string(BOOT_ID).unwrap_or_default());
    let index: Option<Index> = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let stamps = index.filter(|index| index.boot == boot).unwrap_or_default().stamps;
    let settled = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(SETTLED_AFTER);
    let settled_before = settled.as_secs().cast_signed();
    let mut refresh = Refresh { source, copy, is_covered, stamps, settled_before, has_new_stamps: false };
    refresh.folder(&File::open(source).during("open", source)?, Path::new(""))?;
    if refresh.has_new_stamps {
        // Half an index does not parse, and then every file is compared.
        let json = serde_json::to_vec(&Index { boot, stamps: refresh.stamps }).during("write", &file)?;
        fs::write(&file, json).during("write", &file)?;
    }
    Ok(())
}

impl Refresh<'_> {
    fn folder(&mut self, original: &File, relative: &Path) -> Result<(), Error> {
        let (source, copy) = (self.source.join(relative), self.copy.join(relative));
        let mode = original.metadata().during("read", &source)?.permissions().mode();
        // The next refresh must be able to change what is in it.
        fs::set_permissions(&copy, Permissions::from_mode(mode & 0o777 | 0o700)).during("change", &copy)?;
        let mut present = BTreeSet::new();
        for entry in Dir::read_from(original).during("list", &source)? {
            let entry = entry.during("list", &source)?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let path = relative.join(name);
            if name != "."
                && name != ".."
                && ((self.is_covered)(&path) || self.entry(original, name, &path)?)
            {
                present.insert(name.to_owned());
            }
        }
        for entry in fs::read_dir(&copy).during("list", &copy)? {
            let entry = entry.during("list", &copy)?;
            if !present.contains(&entry.file_name()) {
                self.remove(&relative.join(entry.file_name())).during("remove", &entry.path())?;
            }
        }
        Ok(())
    }

    /// Returns whether the copy should have something at `path`.
    fn entry(&mut self, parent: &File, name: &OsStr, path: &Path) -> Result<bool, Error> {
        let source = self.source.join(path);
        // A file server's client otherwise answers from its cache, and misses the last edit.
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC;
        let found = readable(statx(parent, name, flags, StatxFlags::BASIC_STATS)).during("read", &source)?;
        let Some(found) = found else { return Ok(false) };
        match FileType::from_raw_mode(found.stx_mode.into()) {
            FileType::Directory => {
                let opened = openat(parent, name, READ | OFlags::DIRECTORY, Mode::empty());
                let Some(folder) = readable(opened).during("open", &source)? else { return Ok(false) };
                self.make_folder(path).during("copy", &source)?;
                self.folder(&folder.into(), path).map(|()| true)
            }
            FileType::RegularFile => self.file(parent.as_fd(), name, path, &found).during("copy", &source),
            FileType::Symlink => self.link(parent.as_fd(), name, path).during("copy", &source),
            // An overlay would not connect a socket or a pipe to the host's either.
            _ => Ok(false),
        }
    }

    fn make_folder(&mut self, path: &Path) -> io::Result<()> {
        if !self.copied(path)?.is_some_and(|copied| copied.is_dir()) {
            self.remove(path)?;
            fs::create_dir(self.copy.join(path))?;
        }
        Ok(())
    }

    fn link(&mut self, parent: BorrowedFd<'_>, name: &OsStr, path: &Path) -> io::Result<bool> {
        let Some(target) = readable(readlinkat(parent, name, Vec::new()))? else { return Ok(false) };
        let (target, copy) = (OsStr::from_bytes(target.as_bytes()), self.copy.join(path));
        if !fs::read_link(&copy).is_ok_and(|copied| copied.as_os_str() == target) {
            self.remove(path)?;
            symlink(target, copy)?;
        }
        Ok(true)
    }

    fn file(&mut self, parent: BorrowedFd<'_>, name: &OsStr, path: &Path, found: &Statx) -> io::Result<bool> {
        let [written, changed] = [found.stx_mtime, found.stx_ctime].map(|time| (time.tv_sec, time.tv_nsec));
        let stamp = (found.stx_ino, found.stx_size, found.stx_mode, written, changed);
        let copied = self.copied(path)?.filter(fs::Metadata::is_file);
        if copied.is_some() && path.to_str().and_then(|path| self.stamps.get(path)) == Some(&stamp) {
            return Ok(true);
        }
        let Some(original) = readable(openat(parent, name, READ, Mode::empty()))? else { return Ok(false) };
        let (mut original, copy) = (File::from(original), self.copy.join(path));
        let metadata = original.metadata()?;
        let finish = |file: &File| {
            file.set_times(FileTimes::new().set_modified(metadata.modified()?))?;
            file.set_permissions(Permissions::from_mode(metadata.permissions().mode() & 0o777 | 0o400))
        };
        // A running sandbox may have the copy open, so it is replaced only if it differs.
        if copied.is_some_and(|copied| copied.len() == metadata.len())
            && hash(&original)? == hash(&File::open(&copy)?)?
        {
            finish(&File::open(&copy)?)?;
        } else {
            let draft = self.draft()?;
            let mut file = File::create_new(&draft)?;
            original.rewind()?;
            io::copy(&mut original, &mut file)?;
            finish(&file)?;
            if copy.is_dir() {
                self.remove(path)?;
            }
            fs::rename(draft, copy)?;
        }
        if let Some(path) = path.to_str()
            && changed.0 < self.settled_before
        {
            self.stamps.insert(path.to_owned(), stamp);
            self.has_new_stamps = true;
        }
        Ok(true)
    }

    /// A free name beside the copy.
    fn draft(&self) -> io::Result<PathBuf> {
        let draft = self.copy.with_file_name("draft");
        if_present(fs::remove_file(&draft)).map(|_| draft)
    }

    fn copied(&self, path: &Path) -> io::Result<Option<fs::Metadata>> {
        if_present(fs::symlink_metadata(self.copy.join(path)))
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        if let Some(path) = path.to_str() {
            let beneath = self.stamps.extract_if(format!("{path}/")..format!("{path}0"), |_, _| true).count();
            self.has_new_stamps |= self.stamps.remove(path).is_some() || beneath > 0;
        }
        remove_tree(&self.copy.join(path)).map(drop)
    }
}

/// `None` for what has just been removed or is closed to this user, since a sandbox could not read that either.
fn readable<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(rustix::io::Errno::ACCESS) => Ok(None),
        result => if_present(result),
    }
}

fn hash(file: &File) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(file)?.finalize())
}
