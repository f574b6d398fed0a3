//! Cache folders: paths in the sandbox whose contents persist between runs.

use std::fs;
use std::path::PathBuf;

use sandtest_spec::config::Config;
use sandtest_store::{Entry, Key, Progress, Pruned, Store};

use crate::{Error, Record, Result, state_file};

/// Where Python keeps bytecode in the sandbox, so that it needs no writable `__pycache__`.
pub(crate) const BYTECODE: &str = "/var/cache/sandtest/python";

const KIND: &str = "cache";

/// One project's cache folders, which all of its sandboxes on one image share.
pub(crate) struct Caches {
    entry: Entry,
    /// Each path in the sandbox, with its folder on the host. The bytecode folder comes first.
    pub folders: Vec<(PathBuf, PathBuf)>,
}

impl Caches {
    pub async fn open(store: &Store, config: &Config) -> Result<Self> {
        let entry = store.mutable_folder(KIND, key(config)).await?;
        let mut folders = Vec::new();
        for guest in [PathBuf::from(BYTECODE)].iter().chain(&config.sandbox.cache) {
            let host = entry.path().join(Key::builder("folder").add_path(guest).finish().to_string());
            fs::create_dir_all(&host).map_err(Error::io("create", &host))?;
            folders.push((guest.clone(), host));
        }
        Ok(Self { entry, folders })
    }

    /// Returns the store key for set-up step `index`. It is a new one whenever `key` differs from the last
    /// call's, even if `key` was used before that.
    ///
    /// A step's writes to a cache folder, such as `target`, are not in its layer. After a return to an
    /// earlier version of the project, the earlier layer would not match the folder, so it must not be
    /// reused.
    pub fn step_key(&self, index: usize, key: Key) -> Result<Key> {
        if self.folders.len() == 1 {
            return Ok(key);
        }
        let path = self.entry.path().join(format!("step-{index}.json"));
        match state_file::read::<(Key, Key)>(&path) {
            Ok(Some((last, versioned))) if last == key => Ok(versioned),
            _ => {
                let versioned = Key::builder("tied").add_key(key).add(uuid::Uuid::new_v4()).finish();
                state_file::write(&path, &(key, versioned))?;
                Ok(versioned)
            }
        }
    }
}

/// Removes the store entries that no stack needs. A stopped stack's cache folders stay, since it may have
/// written to them. It blocks.
pub fn prune(store: &Store, progress: &Progress) -> Result<Pruned> {
    let mut held = Vec::new();
    // A stack whose record cannot be read cannot be resumed either.
    for record in Record::list(store)?.into_iter().filter_map(|(_, record)| record.ok()) {
        held.push(store.get(KIND, key(&record.plan.config))?);
    }
    Ok(store.reporting_to(progress).prune()?)
}

fn key(config: &Config) -> Key {
    Key::builder("cache folders 1").add_path(&config.dir).add(config.sandbox.image.to_string()).finish()
}
