use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{During, if_present};
use crate::{Error, Key, Progress, place};

/// Caches of different formats live side by side, so two releases can share a machine.
const FORMAT: &str = "v1";

/// The user's caches and state. Cheap to clone.
///
/// ```text
/// cache/v1/entries/KIND/KEY              a link to the current build; making it is what publishes
/// cache/v1/entries/KIND/KEY.BUILD/data   the entry; its users hold a shared lock on the parent
/// cache/v1/entries/KIND/KEY.BUILD/*      its note, its pins, and the inventory that repairs a copy
/// cache/v1/entries/KIND/KEY.lock         held while building
/// cache/v1/scratch/NAME                  locked by its owner; removed by whoever finds it unlocked
/// ```
#[derive(Clone, Debug)]
pub struct Store {
    cache: Arc<Path>,
    state: Arc<Path>,
    pub(crate) progress: Progress,
}

impl Store {
    /// Opens the store under `SANDTEST_HOME`, or else in the XDG folders, and removes what killed
    /// processes left in it. Where those folders cannot hold layers, it looks for a volume that can.
    pub fn open() -> Result<Self, Error> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        if let Some(home) = variable("SANDTEST_HOME") {
            return Self::at(&home);
        }
        let xdg = |name, default| {
            let base = variable(name).filter(|path| path.is_absolute());
            let base = base.or_else(|| Some(std::env::home_dir()?.join(default)));
            base.map(|base| base.join("sandtest"))
        };
        let (cache, state) = (xdg("XDG_CACHE_HOME", ".cache"), xdg("XDG_STATE_HOME", ".local/state"));
        match place::substitute(cache.as_deref(), state.as_deref()) {
            // Other users may write beside it.
            Some(home) => Self::at(&private_folder(&home)?),
            None => Self::new(&cache.ok_or(Error::NoHome)?, &state.ok_or(Error::NoHome)?),
        }
    }

    /// Like [`open`](Self::open), with `home` in place of `SANDTEST_HOME`.
    pub fn at(home: &Path) -> Result<Self, Error> {
        Self::new(&home.join("cache"), &home.join("state"))
    }

    fn new(cache: &Path, state: &Path) -> Result<Self, Error> {
        let store = Self {
            cache: private_folder(&cache.join(FORMAT))?.into(),
            state: private_folder(state)?.into(),
            progress: Progress::silent(),
        };
        store.sweep();
        Ok(store)
    }

    /// The same store, which says on `progress` when it waits for another process's build.
    #[must_use]
    pub fn reporting_to(&self, progress: &Progress) -> Self {
        Self { progress: progress.clone(), ..self.clone() }
    }

    /// The private folder that holds all entries and scratch folders. Absolute, with no links in it.
    pub fn cache_dir(&self) -> &Path {
        &self.cache
    }

    /// The private folder for what cannot be rebuilt, such as named sandboxes. `prune` leaves it alone.
    pub fn state_dir(&self) -> &Path {
        &self.state
    }

    pub(crate) fn entries_dir(&self) -> PathBuf {
        self.cache.join("entries")
    }

    pub(crate) fn link_path(&self, kind: &str, key: Key) -> PathBuf {
        self.entries_dir().join(kind).join(key.to_string())
    }
}

/// Makes sure that `path` is a folder that only we can enter, and returns its real path.
fn private_folder(path: &Path) -> Result<PathBuf, Error> {
    let metadata = match if_present(fs::metadata(path)).during("open", path)? {
        Some(metadata) => metadata,
        None => {
            DirBuilder::new().recursive(true).mode(0o700).create(path).during("create", path)?;
            fs::metadata(path).during("open", path)?
        }
    };
    if metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(Error::NotOurs { path: path.to_owned(), owner: metadata.uid() });
    }
    // An inherited setgid bit would give files a group that sandboxes do not map.
    if metadata.mode() & 0o7077 != 0 {
        fs::set_permissions(path, Permissions::from_mode(0o700)).during("protect", path)?;
    }
    fs::canonicalize(path).during("open", path)
}
