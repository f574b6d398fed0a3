use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::error::{During, if_present};
use crate::{Error, Key, Store, inventory, lock, remove_tree};

pub(crate) const DATA: &str = "data";
pub(crate) const NOTE: &str = "note.json";
const PINS: &str = "pins";
/// How many replaced builds of a key [`Store::builds`] returns.
const EARLIER_BUILDS: usize = 16;

/// A published folder. `prune` spares it while any clone of this value lives.
#[derive(Clone, Debug)]
pub struct Entry(Arc<Held>);

#[derive(Debug)]
struct Held {
    build: PathBuf,
    data: PathBuf,
    _lock: File,
}

impl Entry {
    pub(crate) fn new(build: PathBuf, lock: File) -> Self {
        Self(Arc::new(Held { data: build.join(DATA), build, _lock: lock }))
    }

    fn open(build: PathBuf) -> Result<Option<Self>, Error> {
        let Some(lock) = lock::shared(&build).during("lock", &build)? else { return Ok(None) };
        let is_whole = inventory::ensure_whole(&build).during("repair", &build)?;
        Ok(is_whole.then(|| Self::new(build, lock)))
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.0.data
    }

    /// Identifies this very build. Two builds of one key can differ, so an entry that is built on
    /// top of this one takes the id into its key.
    pub fn id(&self) -> Key {
        Key::builder("entry").add_path(&self.0.build).finish()
    }

    /// What the builder gave to [`Staging::write_note`](crate::Staging::write_note).
    pub fn note<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let path = self.0.build.join(NOTE);
        serde_json::from_slice(&fs::read(&path).during("read", &path)?).during("read", &path)
    }

    /// Protects the entry from `prune` with no process running, until the folder `holder` (a stopped
    /// sandbox's state, say) is removed or passed to [`Store::unpin`].
    pub fn pin(&self, holder: &Path) -> Result<(), Error> {
        // The pin is a link to a marker in the holder, so it dangles once the holder is gone.
        let markers = std::path::absolute(holder.join(PINS)).during("pin for", holder)?;
        let marker = markers.join(self.id().to_string());
        fs::create_dir_all(&markers).and_then(|()| File::create(&marker)).during("create", &marker)?;

        let pins = self.0.build.join(PINS);
        let pin = pins.join(Key::builder("pin").add_path(&marker).finish().to_string());
        match fs::create_dir_all(&pins).and_then(|()| symlink(&marker, &pin)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result.during("create", &pin),
        }
    }
}

impl Store {
    /// The entry for `key`, if it has been built.
    pub fn get(&self, kind: &str, key: Key) -> Result<Option<Entry>, Error> {
        current(&self.link_path(kind, key))
    }

    /// The builds of `key`, newest first, for a caller who judges them by their [notes](Entry::note).
    pub fn builds(&self, kind: &str, key: Key) -> impl Iterator<Item = Result<Entry, Error>> + use<> {
        let link = self.link_path(kind, key);
        let latest = current(&link);
        let earlier = std::iter::once_with(move || replaced_builds(&link)).flatten().map(Entry::open);
        std::iter::once(latest).chain(earlier).filter_map(Result::transpose)
    }

    /// The entry whose [`path`](Entry::path) is `path`, if it is still there, even if its key has
    /// been rebuilt since.
    pub fn reopen(&self, path: &Path) -> Result<Option<Entry>, Error> {
        match path.parent() {
            Some(build) if build.starts_with(self.entries_dir()) => Entry::open(build.to_owned()),
            _ => Ok(None),
        }
    }

    /// Releases every entry that was [pinned](Entry::pin) for `holder`.
    pub fn unpin(&self, holder: &Path) -> Result<(), Error> {
        let markers = holder.join(PINS);
        remove_tree(&markers).map(drop).during("remove", &markers)
    }
}

/// The build that `link` points to.
pub(crate) fn current(link: &Path) -> Result<Option<Entry>, Error> {
    let Some(build) = if_present(fs::read_link(link)).during("read", link)? else { return Ok(None) };
    Entry::open(link.with_file_name(build))
}

/// The builds that `link` used to point to, newest first. Errors are ignored, since a missed build only costs
/// a rebuild.
fn replaced_builds(link: &Path) -> Vec<PathBuf> {
    let latest = fs::read_link(link).ok().map(|name| link.with_file_name(name));
    let mut builds: Vec<_> = (link.parent().into_iter().flat_map(fs::read_dir).flatten().flatten())
        .map(|entry| entry.path())
        .filter(|path| path != link && path.with_extension("") == link && Some(path) != latest.as_ref())
        .filter_map(|build| Some((build.join(NOTE).metadata().ok()?.modified().ok()?, build)))
        .collect();
    builds.sort_unstable();
    builds.into_iter().rev().take(EARLIER_BUILDS).map(|(_, build)| build).collect()
}

/// Whether any of a build's pins still has its holder. A pin that cannot be checked counts as held.
pub(crate) fn is_pinned(build: &Path) -> io::Result<bool> {
    for pin in if_present(fs::read_dir(build.join(PINS)))?.into_iter().flatten() {
        if pin?.path().try_exists().unwrap_or(true) {
            return Ok(true);
        }
    }
    Ok(false)
}
