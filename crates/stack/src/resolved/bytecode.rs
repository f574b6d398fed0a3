//! Keeps Python from running the bytecode of an earlier version of a file. Every function here blocks.
//!
//! Python accepts bytecode whose header has the source's size and modification time in whole seconds, so it
//! misses a quick edit. It stores bytecode under the path that it imported, and links and mounts give a file
//! many paths. So stale bytecode is found by its header: it is deleted if the header matches a changed
//! source.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use sandtest_store::{Entry, Key, if_present};
use walkdir::WalkDir;

use super::Resolved;
use crate::project::Project;
use crate::{Error, Result, caches, state_file};

/// The last eight bytes of a `.pyc` file's header: its source's time and size (PEP 552).
type Signature = [u8; 8];

impl Resolved {
    /// Deletes the bytecode whose header matches a project file that has changed since the last call.
    pub(super) fn drop_bytecode_of_edits(&self, project: &Project) -> Result<()> {
        let Some(cache) = self.bytecode_cache() else { return Ok(()) };
        let (mut sources, mut links) = (Vec::new(), Key::builder("links"));
        let listed = || project.listing.files.iter().chain(&project.listing.ignored);
        for path in listed().filter(|path| is_source(path)) {
            sources.extend(project.root.join(path).metadata().ok().map(|found| (path, found)));
        }
        // A link with a new target gives existing files new paths, so every file then counts as changed.
        if !sources.is_empty() {
            for path in listed().filter(|path| !is_source(path)) {
                if let Ok(target) = fs::read_link(project.root.join(path)) {
                    links.add_path(path).add_path(target);
                }
            }
        }
        let version = |(path, file): &(&PathBuf, Metadata)| {
            let stamp = [file.ino().cast_signed(), file.ctime(), file.ctime_nsec()].map(i64::to_le_bytes);
            links.clone().add_path(path).add(stamp.as_flattened()).finish()
        };
        cache.update("project", sources.iter().map(version).collect(), |known| {
            let new = sources.iter().filter(|source| !known.contains(&version(source)));
            new.map(|(_, file)| signature(file)).collect()
        })
    }

    /// Deletes the bytecode whose header matches a file in one of `layers` that is new since the last call
    /// with this `role`.
    pub fn drop_bytecode_of_layers<'a>(
        &self,
        role: &str,
        layers: impl Iterator<Item = &'a Entry>,
    ) -> Result<()> {
        let Some(cache) = self.bytecode_cache() else { return Ok(()) };
        let layers: Vec<_> = layers.collect();
        cache.update(role, layers.iter().map(|layer| layer.id()).collect(), |known| {
            let new = layers.iter().filter(|layer| !known.contains(&layer.id()));
            let files = new.flat_map(|layer| WalkDir::new(layer.path())).flatten();
            let sources = files.filter(|file| is_source(file.path()));
            sources.filter_map(|file| file.metadata().ok()).map(|file| signature(&file)).collect()
        })
    }

    fn bytecode_cache(&self) -> Option<Cache<'_>> {
        self.caches.as_ref()?.folders.first().map(|(_, folder)| Cache(folder))
    }
}

/// The host folder that holds compiled code.
struct Cache<'a>(&'a Path);

impl Cache<'_> {
    /// Records `versions` under `name`. If they differ from the recorded ones, first deletes the bytecode
    /// with the signatures that `new_since` returns.
    fn update(
        &self,
        name: &str,
        versions: BTreeSet<Key>,
        new_since: impl FnOnce(&BTreeSet<Key>) -> HashSet<Signature>,
    ) -> Result<()> {
        let record_file = self.0.with_file_name(format!("bytecode-{name}.json"));
        // If the record is missing or unreadable, every source counts as new.
        let known = state_file::read(&record_file).ok().flatten().unwrap_or_default();
        if versions == known {
            return Ok(());
        }
        let stale = new_since(&known);
        if !stale.is_empty() {
            for file in WalkDir::new(self.0.join(caches::PYTHON))
                .follow_root_links(false)
                .into_iter()
                .flatten()
                .filter(|file| file.file_type().is_file())
            {
                if header(file.path()).is_some_and(|signature| stale.contains(&signature)) {
                    if_present(fs::remove_file(file.path())).map_err(Error::io("remove", file.path()))?;
                }
            }
        }
        state_file::write(&record_file, &versions)
    }
}

fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
}

fn signature(source: &Metadata) -> Signature {
    ((source.mtime().cast_unsigned() & 0xffff_ffff) | (source.size() << 32)).to_le_bytes()
}

fn header(bytecode: &Path) -> Option<Signature> {
    // A sandbox writes here, and could put a link or a pipe in the file's place.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut header = [0; 16];
    File::from(rustix::fs::open(bytecode, flags, Mode::empty()).ok()?).read_exact(&mut header).ok()?;
    header.last_chunk().copied()
}
