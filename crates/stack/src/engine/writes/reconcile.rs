//! Takes out of a layer each write that would hide a later change to the files beneath it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sandtest_store::if_present;
use sandtest_store::unpack::{Found, Merged, OPAQUE, is_opaque};

use super::baseline::{Baseline, MAX_HASHED_BYTES};
use super::link::{changed, is_whiteout, white_out, written};

/// One overlay's part of a layer. Paths are relative to the overlay's top.
pub(super) struct Reconciler<'a> {
    /// The part as the sandbox wrote it, which has the times of the writes.
    pub original: &'a Path,
    /// Its copy, which nothing has mounted yet.
    pub copy: &'a Path,
    /// Receives the files that are taken out.
    pub backup: &'a Path,
    pub before: &'a Baseline,
    pub now: &'a Baseline,
    /// No change to these can show.
    pub hidden: &'a [PathBuf],
    /// The paths at which a write has given way.
    pub overridden: Vec<PathBuf>,
}

impl Reconciler<'_> {
    /// `below` is what the overlay has at `folder` without this layer, and `touched` when its names last changed.
    pub fn folder(&mut self, folder: &Path, below: &Merged, touched: SystemTime) -> io::Result<()> {
        for name in names(&self.copy.join(folder))? {
            let path = folder.join(&name);
            self.entry(&path, readable(below.find(&name))?.flatten(), touched)?;
        }
        Ok(())
    }

    fn entry(&mut self, path: &Path, below: Option<Found>, touched: SystemTime) -> io::Result<()> {
        let copy = self.copy.join(path);
        let own = copy.symlink_metadata()?;
        let since = written(self.original.join(path).symlink_metadata().as_ref().unwrap_or(&own));
        let is_deleted = touched >= since && self.before.holds(path) && !self.now.holds(path);
        match below {
            None if is_whiteout(&own) => fs::remove_file(copy),
            None if own.is_dir() => {
                self.folder(path, &Merged::default(), touched)?;
                if is_deleted && names(&copy)?.is_empty() { fs::remove_dir(copy) } else { Ok(()) }
            }
            None if is_deleted => self.give_way(path),
            None => Ok(()),
            Some(below) if own.is_dir() && below.metadata.is_dir() => {
                if is_opaque(&copy)? {
                    if !self.has_changed(path, &below, since)? {
                        return Ok(());
                    }
                    rustix::fs::lremovexattr(&copy, OPAQUE.0)?;
                    self.delete_unchanged(path, &below.contents, since)?;
                }
                self.folder(path, &below.contents, changed(&below.metadata))
            }
            Some(below) if !self.has_changed(path, &below, since)? => Ok(()),
            Some(below) if is_whiteout(&own) && below.metadata.is_dir() => {
                fs::remove_file(&copy)?;
                fs::create_dir(&copy)?;
                self.delete_unchanged(path, &below.contents, since)
            }
            // It was copied out, so nothing is lost.
            Some(below) if has_same_contents(&copy, &own, &below) => fs::remove_file(copy),
            Some(_) => self.give_way(path),
        }
    }

    /// Turns the deletion of a whole folder into that of its files, and spares those that changed after it.
    fn delete_unchanged(&mut self, folder: &Path, below: &Merged, since: SystemTime) -> io::Result<()> {
        for (name, found) in children(below)? {
            let path = folder.join(name);
            let copy = self.copy.join(&path);
            match if_present(copy.symlink_metadata())? {
                None if !self.has_changed(&path, &found, since)? => white_out(&copy)?,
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

    /// Whether a file at or beneath `path` has changed from `since` on. One that was only touched has not.
    fn has_changed(&self, path: &Path, below: &Found, since: SystemTime) -> io::Result<bool> {
        if self.hidden.iter().any(|hidden| hidden == path) {
            return Ok(false);
        }
        if !below.metadata.is_dir() {
            return Ok(changed(&below.metadata) >= since && !self.before.agrees_with(self.now, path));
        }
        for (name, found) in children(&below.contents)? {
            if self.has_changed(&path.join(name), &found, since)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn give_way(&mut self, path: &Path) -> io::Result<()> {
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

/// What the caller may not look at does not show in the sandbox either.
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
