//! Hashing files without reading those that have not changed.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::{During, if_present};
use crate::{Error, Key, Store};

/// A file changed this recently could change again within the same timestamp, so its hash is not
/// remembered. Two seconds is the coarsest tick of a common file system.
const SETTLING: Duration = Duration::from_secs(2);
/// Past this many files, the index keeps only those that this hasher was asked about. Each step has a
/// hasher of its own, so in a project with more files, steps would make each other read them all again.
const MAX_REMEMBERED: usize = 1_000_000;

/// Hashes files, trusting an earlier run's hash while size, mtime, ctime and inode are the same.
///
/// It blocks. Call [`save`](Self::save) so that the next run can reuse the hashes.
#[derive(Debug)]
pub struct FileHasher {
    store: Store,
    index: PathBuf,
    /// By the key of the file's path.
    files: HashMap<Key, Known>,
    settling: Duration,
    changed: bool,
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
struct Known {
    stamp: Key,
    hash: Key,
    #[serde(skip)]
    used: bool,
}

impl Store {
    /// A hasher with the index that belongs to `scope`, usually the project's folder.
    pub fn file_hasher(&self, scope: &Path) -> FileHasher {
        let index = self.hashes_dir().join(Key::builder("index").add_path(scope).finish().to_string());
        // A lost or damaged index only costs time.
        let files = fs::read(&index).ok().and_then(|json| serde_json::from_slice(&json).ok());
        FileHasher {
            store: self.clone(),
            index,
            files: files.unwrap_or_default(),
            settling: SETTLING,
            changed: false,
        }
    }

    pub(crate) fn hashes_dir(&self) -> PathBuf {
        self.cache_dir().join("hashes")
    }
}

impl FileHasher {
    /// A hash of what is at `path`, but not of its name: a file's contents and whether it is
    /// executable; a link's target and what is there; or just that it is a folder, special or missing.
    pub fn hash(&mut self, path: &Path) -> Result<Key, Error> {
        let mut key = Key::builder("file");
        let mut found = existing(fs::symlink_metadata(path)).during("read", path)?;
        if found.as_ref().is_some_and(Metadata::is_symlink) {
            key.add("link").add_path(fs::read_link(path).during("read", path)?);
            found = existing(fs::metadata(path)).during("read", path)?;
        }
        match found {
            None => key.add("missing"),
            Some(metadata) if metadata.is_dir() => key.add("folder"),
            Some(metadata) if !metadata.is_file() => key.add("special"),
            Some(metadata) => key
                .add(if metadata.mode() & 0o100 == 0 { "plain" } else { "executable" })
                .add_key(self.contents(path, &metadata).during("read", path)?),
        };
        Ok(key.finish())
    }

    fn contents(&mut self, path: &Path, metadata: &Metadata) -> io::Result<Key> {
        let name = Key::builder("path").add_path(path).finish();
        let stamp = stamp(metadata);
        if let Some(known) = self.files.get_mut(&name).filter(|known| known.stamp == stamp) {
            known.used = true;
            return Ok(known.hash);
        }
        // The file's age is checked before it is read, so that any write from here on changes the ctime.
        let changed = Duration::new(
            metadata.ctime().try_into().unwrap_or(0),
            metadata.ctime_nsec().try_into().unwrap_or(0),
        );
        let settled = (SystemTime::UNIX_EPOCH + changed).elapsed().is_ok_and(|age| age >= self.settling);
        let hash = Key::builder("contents").add_reader(File::open(path)?)?.finish();
        if settled {
            self.files.insert(name, Known { stamp, hash, used: true });
            self.changed = true;
        }
        Ok(hash)
    }

    /// Writes the index, if it has changed.
    pub fn save(mut self) -> Result<(), Error> {
        if !self.changed {
            return Ok(());
        }
        if self.files.len() > MAX_REMEMBERED {
            self.files.retain(|_, known| known.used);
        }
        let scratch = self.store.scratch()?;
        let write = || {
            let new = scratch.path().join("index");
            File::create(&new)?.write_all(&serde_json::to_vec(&self.files)?)?;
            fs::create_dir_all(self.store.hashes_dir())?;
            // `prune` may have taken the folder meanwhile.
            if_present(fs::rename(new, &self.index)).map(drop)
        };
        write().during("write", &self.index)
    }
}

/// A hash of a file's inode, size and times, which changes when the file does.
pub(crate) fn stamp(file: &Metadata) -> Key {
    let identity = [file.dev(), file.ino(), file.size()].map(u64::to_le_bytes);
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()].map(i64::to_le_bytes);
    Key::builder("stamp").add(identity.as_flattened()).add(times.as_flattened()).finish()
}

/// `None` where the path leads nowhere, as a dangling or circular link does.
fn existing(metadata: io::Result<Metadata>) -> io::Result<Option<Metadata>> {
    use rustix::io::Errno;
    match metadata {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::LOOP | Errno::NOTDIR)) => Ok(None),
        other => if_present(other),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;
    use crate::tests::new_store;

    #[test]
    fn a_saved_hash_serves_until_the_file_changes_in_any_way() {
        let (home, store) = new_store();
        let path = home.path().join("file");
        fs::write(&path, "one").unwrap();
        let mut hasher = FileHasher { settling: Duration::ZERO, ..store.file_hasher(home.path()) };
        let real = hasher.hash(&path).unwrap();
        // A planted hash shows whether the file is read again.
        hasher.files.values_mut().for_each(|known| known.hash = Key::builder("planted").finish());
        let planted = hasher.hash(&path).unwrap();
        assert_ne!(planted, real);
        hasher.save().unwrap();
        assert_eq!(store.file_hasher(home.path()).hash(&path).unwrap(), planted);

        // The same size and mtime, as after `cp -p`: only the ctime tells.
        let before = path.metadata().unwrap();
        while stamp(&path.metadata().unwrap()) == stamp(&before) {
            fs::write(&path, "two").unwrap();
            File::open(&path).unwrap().set_modified(before.modified().unwrap()).unwrap();
        }
        assert!(![real, planted].contains(&store.file_hasher(home.path()).hash(&path).unwrap()));
    }

    #[test]
    fn a_file_that_has_just_changed_is_not_remembered() {
        let (home, store) = new_store();
        fs::write(home.path().join("file"), "").unwrap();
        let mut hasher = FileHasher { settling: Duration::from_secs(3600), ..store.file_hasher(home.path()) };
        hasher.hash(&home.path().join("file")).unwrap();
        assert!(hasher.files.is_empty());
    }

    #[test]
    fn kinds_modes_and_link_targets_count_but_names_do_not() {
        let (home, store) = new_store();
        let at = |name| home.path().join(name);
        for name in ["plain", "twin", "executable"] {
            fs::write(at(name), "same").unwrap();
        }
        fs::set_permissions(at("executable"), fs::Permissions::from_mode(0o755)).unwrap();
        symlink("twin", at("link")).unwrap();
        symlink("loop", at("loop")).unwrap();
        let mut hasher = store.file_hasher(home.path());
        let mut hash = |name| hasher.hash(&at(name)).unwrap();

        assert_eq!(hash("plain"), hash("twin"));
        let mut all = ["plain", "executable", "link", "loop", "missing", "cache"].map(&mut hash).to_vec();
        fs::write(at("twin"), "edited").unwrap();
        all.push(hash("link"));
        assert_eq!(all.iter().collect::<std::collections::HashSet<_>>().len(), all.len());
    }
}
