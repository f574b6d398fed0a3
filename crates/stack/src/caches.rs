//! Folders inside that are kept between runs.

use std::fs;
use std::path::PathBuf;

use sandtest_spec::config::Config;
use sandtest_store::{Entry, Key, Progress, Pruned, Store};

use crate::{Error, Record, Result, state_file};

/// Where Python keeps bytecode inside, so that it needs no writable `__pycache__`.
pub(crate) const BYTECODE: &str = "/var/cache/sandtest/python";

const KIND: &str = "cache";

/// One project's cache folders, which all of its sandboxes on one image share.
pub(crate) struct Caches {
    entry: Entry,
    /// Pairs of a path inside and its folder on the host. The bytecode comes first.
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

    /// A key that stays the same only while step `index` keeps being asked for with `key`.
    ///
    /// What a step writes to a cache folder is not in its layer. Going back to an earlier version of
    /// the project must therefore not find the earlier layer, since `target` has moved on.
    pub fn tie(&self, index: usize, key: Key) -> Result<Key> {
        if self.folders.len() == 1 {
            return Ok(key);
        }
        let path = self.entry.path().join(format!("step-{index}.json"));
        match state_file::read::<(Key, Key)>(&path) {
            Ok(Some((last, tied))) if last == key => Ok(tied),
            _ => {
                let tied = Key::builder("tied").add_key(key).add(uuid::Uuid::new_v4()).finish();
                state_file::write(&path, &(key, tied)).map(|()| tied)
            }
        }
    }
}

/// Removes what no stack needs. The cache folders of a stopped one stay, since it may have written there. It blocks.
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
