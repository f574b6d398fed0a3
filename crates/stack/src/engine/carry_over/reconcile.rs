//! Removes from a layer each write that would hide a later change to the files beneath the layer.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sandtest_store::if_present;
use sandtest_store::unpack::{Found, Merged, OPAQUE, is_opaque};

use super::checkout::{CheckoutHashes, MAX_HASHED_BYTES};
use super::hard_link::{changed_at, create_whiteout, is_whiteout, written_at};

/// One overlay's part of a layer. Paths are relative to the overlay's top.
pub(super) struct Reconciler<'a> {
    /// The part as the sandbox wrote it, which has the times of the writes.
    pub original: &'a Path,
    /// The copy of that part, which is not mounted yet.
    pub copy: &'a Path,
    /// The folder that receives the removed files.
    pub backup: &'a Path,
    pub before: &'a CheckoutHashes,
    pub now: &'a CheckoutHashes,
    /// The hidden paths, whose changes the sandbox cannot see.
    pub hidden: &'a [PathBuf],
    /// The paths at which a later change has replaced a write.
    pub overridden: Vec<PathBuf>,
}

impl Reconciler<'_> {
    /// Reconciles the entries of `folder`. `below` is what the overlay has there without this layer, and
    /// `parent_changed` is when the list of entries in `below` last changed.
    pub fn folder(&mut self, folder: &Path, below: &Merged, parent_changed: SystemTime) -> io::Result<()> {
        for name in names(&self.copy.join(folder))? {
            let path = folder.join(&name);
            self.entry(&path, readable(below.find(&name))?.flatten(), parent_changed)?;
        }
        Ok(())
    }

    fn entry(&mut self, path: &Path, below: Option<Found>, parent_changed: SystemTime) -> io::Result<()> {
        let copy = self.copy.join(path);
        let own = copy.symlink_metadata()?;
        let since = written_at(self.original.join(path).symlink_metadata().as_ref().unwrap_or(&own));
        let is_deleted = parent_changed >= since && self.before.contains(path) && !self.now.contains(path);
        match below {
            None if is_whiteout(&own) => fs::remove_file(copy),
            None if own.is_dir() => {
                self.folder(path, &Merged::default(), parent_changed)?;
                if is_deleted && names(&copy)?.is_empty() { fs::remove_dir(copy) } else { Ok(()) }
            }
            None if is_deleted => self.back_up_and_remove(path),
            None => Ok(()),
            Some(below) if own.is_dir() && below.metadata.is_dir() => {
                if is_opaque(&copy)? {
                    if !self.has_changed(path, &below, since)? {
                        return Ok(());
                    }
                    rustix::fs::lremovexattr(&copy, OPAQUE.0)?;
                    self.delete_unchanged(path, &below.contents, since)?;
                }
                self.folder(path, &below.contents, changed_at(&below.metadata))
            }
            Some(below) if !self.has_changed(path, &below, since)? => Ok(()),
            Some(below) if is_whiteout(&own) && below.metadata.is_dir() => {
                fs::remove_file(&copy)?;
                fs::create_dir(&copy)?;
                self.delete_unchanged(path, &below.contents, since)
            }
            // The checkout has the same contents, as after a copy out of the sandbox, so nothing is lost.
            Some(below) if has_same_contents(&copy, &own, &below) => fs::remove_file(copy),
            Some(_) => self.back_up_and_remove(path),
        }
    }

    /// Replaces the deletion of a whole folder by deletions of its files, except for those that changed
    /// afterwards.
    fn delete_unchanged(&mut self, folder: &Path, below: &Merged, since: SystemTime) -> io::Result<()> {
        for (name, found) in children(below)? {
            let path = folder.join(name);
            let copy = self.copy.join(&path);
            match if_present(copy.symlink_metadata())? {
                None if !self.has_changed(&path, &found, since)? => create_whiteout(&copy)?,
                None if found.metadata.is_dir() => {
                    fs::create_dir(&copy)?;
                    self.delete_unchanged(&path, &found.contents, since)?;
                }
                None => self.overridden.push(path),
                Some(own) if own.is_dir() && found.metadata.is_dir() && !is_opaque(&copy)? => {
                    self.delete_unchanged(&path, &found.contents, since)?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Whether a file at or beneath `path` has changed from `since` on. A new time with the same hash is no
    /// change.
    fn has_changed(&self, path: &Path, below: &Found, since: SystemTime) -> io::Result<bool> {
        if self.hidden.iter().any(|hidden| hidden == path) {
            return Ok(false);
        }
        if !below.metadata.is_dir() {
            return Ok(changed_at(&below.metadata) >= since && !self.before.agrees_with(self.now, path));
        }
        for (name, found) in children(&below.contents)? {
            if self.has_changed(&path.join(name), &found, since)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn back_up_and_remove(&mut self, path: &Path) -> io::Result<()> {
        let (copy, backup) = (self.copy.join(path), self.backup.join(path));
        self.overridden.push(path.to_owned());
        if is_whiteout(&copy.symlink_metadata()?) {
            return fs::remove_file(copy);
        }
        fs::create_dir_all(backup.parent().unwrap_or(self.backup))?;
        fs::rename(copy, backup)
    }
}

fn names(folder: &Path) -> io::Result<BTreeSet<OsString>> {
    Merged::root([folder]).names()
}

fn children(folder: &Merged) -> io::Result<Vec<(OsString, Found)>> {
    let mut children = Vec::new();
    for name in readable(folder.names())?.unwrap_or_default() {
        children.extend(readable(folder.find(&name))?.flatten().map(|found| (name, found)));
    }
    Ok(children)
}

/// Treats an unreadable path as missing, since the sandbox cannot see it either.
fn readable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        other => if_present(other),
    }
}

/// A large file counts as different, which costs only a warning.
fn has_same_contents(file: &Path, own: &Metadata, other: &Found) -> bool {
    let is_comparable = |file: &Metadata| file.is_file() && file.len() <= MAX_HASHED_BYTES;
    is_comparable(own)
        && is_comparable(&other.metadata)
        && fs::read(file).is_ok_and(|own| fs::read(&other.path).is_ok_and(|other| own == other))
}
