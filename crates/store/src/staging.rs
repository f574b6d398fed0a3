//! Building and publishing entries.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::entry::{DATA, NOTE};
use crate::error::During;
use crate::lock::KeyLock;
use crate::scratch::random_name;
use crate::{Entry, Error, Key, Scratch, Store, blocking, inventory};

/// Longer than any build's own deadline.
const LOCK_DEADLINE: Duration = Duration::from_secs(2 * 60 * 60);
/// File locks cannot be awaited, and a blocked thread could not be cancelled.
const LOCK_POLL: Duration = Duration::from_millis(20);

/// Whether an entry that exists will do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reuse {
    /// Build only what is missing.
    #[default]
    IfPresent,
    /// Build again, as for `--no-cache`. Whoever uses the old build keeps it.
    Never,
}

/// The result of [`Store::claim`].
#[derive(Debug)]
pub enum Claim {
    /// It has been built.
    Ready(Entry),
    /// It is ours to build. Others wait until we publish or drop this.
    Vacant(Staging),
}

impl Store {
    /// The entry for `key`. If there is none, `build` fills an empty folder, which is published
    /// only if it succeeds. `kind` is a plain word that groups entries, such as `"setup"`.
    pub async fn entry<E: From<Error>>(
        &self,
        kind: &str,
        key: Key,
        build: impl AsyncFnOnce(&Staging) -> Result<(), E>,
    ) -> Result<Entry, E> {
        match self.claim(kind, key, Reuse::IfPresent).await? {
            Claim::Ready(entry) => Ok(entry),
            Claim::Vacant(staging) => {
                build(&staging).await?;
                Ok(staging.publish().await?)
            }
        }
    }

    /// A folder that starts empty and that its users may change, such as a compiler's cache.
    pub async fn mutable_folder(&self, kind: &str, key: Key) -> Result<Entry, Error> {
        match self.claim(kind, key, Reuse::IfPresent).await? {
            Claim::Ready(entry) => Ok(entry),
            Claim::Vacant(staging) => {
                inventory::write_empty(&staging.build).during("write", &staging.build)?;
                staging.link()
            }
        }
    }

    /// [`entry`](Self::entry) in two steps, with a choice of [`Reuse`].
    pub async fn claim(&self, kind: &str, key: Key, reuse: Reuse) -> Result<Claim, Error> {
        let reusable = || if reuse == Reuse::IfPresent { self.get(kind, key) } else { Ok(None) };
        if let Some(entry) = reusable()? {
            return Ok(Claim::Ready(entry));
        }
        let link = self.link_path(kind, key);
        let lock = self.wait_for_lock(kind, &link).await?;
        match reusable()? {
            Some(entry) => Ok(Claim::Ready(entry)),
            None => Staging::new(self.scratch()?, link, lock).map(Claim::Vacant),
        }
    }

    /// Takes the right to build `key`, whether or not it has been built. Others wait meanwhile.
    pub async fn stage(&self, kind: &str, key: Key) -> Result<Staging, Error> {
        let link = self.link_path(kind, key);
        let lock = self.wait_for_lock(kind, &link).await?;
        Staging::new(self.scratch()?, link, lock)
    }

    async fn wait_for_lock(&self, kind: &str, link: &Path) -> Result<KeyLock, Error> {
        let folder = self.entries_dir().join(kind);
        fs::create_dir_all(&folder).during("create", &folder)?;
        let started = Instant::now();
        let mut announced = false;
        loop {
            if let Some(lock) = KeyLock::try_take(link).during("lock", link)? {
                return Ok(lock);
            }
            if started.elapsed() > LOCK_DEADLINE {
                return Err(Error::Busy { path: link.to_owned() });
            }
            if !announced && started.elapsed() > Duration::from_secs(1) {
                self.progress
                    .message(format!("Waiting for another sandtest to finish the same work ({kind})"));
                announced = true;
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
    }
}

/// An entry that is being built. Dropping it leaves nothing behind.
#[derive(Debug)]
pub struct Staging {
    build: PathBuf,
    data: PathBuf,
    work: PathBuf,
    link: PathBuf,
    destination: PathBuf,
    scratch: Scratch,
    _lock: KeyLock,
}

impl Staging {
    fn new(scratch: Scratch, link: PathBuf, lock: KeyLock) -> Result<Self, Error> {
        let build = scratch.path().join("build");
        let (data, work) = (build.join(DATA), scratch.path().join("work"));
        for folder in [&data, &work] {
            fs::create_dir_all(folder).during("create", folder)?;
        }
        // The mode is fixed, since the umask is not part of any key.
        fs::set_permissions(&data, fs::Permissions::from_mode(0o755)).during("create", &data)?;
        let destination = link.with_extension(random_name());
        Ok(Self { build, data, work, link, destination, scratch, _lock: lock })
    }

    /// The empty folder to fill.
    pub fn path(&self) -> &Path {
        &self.data
    }

    /// An empty folder on the same file system that is not published: for downloads, or overlayfs's `workdir`.
    pub fn work_dir(&self) -> &Path {
        &self.work
    }

    /// What [`Entry::path`] will be.
    pub fn final_path(&self) -> PathBuf {
        self.destination.join(DATA)
    }

    /// Stores facts about the entry beside its folder, for [`Entry::note`].
    pub fn write_note(&self, note: &impl Serialize) -> Result<(), Error> {
        let path = self.build.join(NOTE);
        fs::write(&path, serde_json::to_vec(note).during("write", &path)?).during("write", &path)
    }

    /// Makes the entry visible to everyone, all at once.
    pub async fn publish(self) -> Result<Entry, Error> {
        blocking(move || {
            crate::remove_tree(&self.work).during("remove", &self.work)?;
            inventory::write(&self.build).during("list", &self.data)?;
            // Otherwise a power cut could leave the link in place and the files empty.
            let build = File::open(&self.build).during("open", &self.build)?;
            rustix::fs::syncfs(build).during("write", &self.data)?;
            self.link()
        })
        .await
    }

    fn link(self) -> Result<Entry, Error> {
        let held = File::open(&self.build).during("open", &self.build)?;
        held.lock_shared().during("lock", &self.build)?;
        let new_link = self.scratch.path().join("link");
        symlink(self.destination.file_name().unwrap_or_default(), &new_link)
            .and_then(|()| fs::rename(&self.build, &self.destination))
            .and_then(|()| fs::rename(&new_link, &self.link))
            .during("publish", &self.link)?;
        Ok(Entry::new(self.destination, held))
    }
}
