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
/// Past this many files, the index keeps only those that this run asked about.
const MAX_REMEMBERED: usize = 100_000;

/// Hashes files, trusting an earlier run's hash while size, mtime, ctime and inode are the same.
///
/// It blocks. Call [`save`](Self::save) to let the next run profit.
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
        // Judged before reading: any write from here on moves the ctime.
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

    /// Writes the index, if it has learnt anything.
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

/// Changes when the file does.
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
