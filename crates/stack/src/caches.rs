//! Cache folders: paths in the sandbox whose contents persist between runs.

use std::fs;
use std::path::PathBuf;

use sandtest_spec::config::Config;
use sandtest_store::{Entry, Key, Progress, Pruned, Store};

use crate::{Error, Record, Result, state_file};

/// Where compiled code is kept in the sandbox.
const COMPILED: &str = "/var/cache/sandtest";
/// The folder in it for Python's bytecode, so that Python needs no writable `__pycache__`.
pub(crate) const PYTHON: &str = "python";
/// The script in it that has Node keep its compile cache there.
const NODE_SCRIPT: &str = include_str!("compile_cache.cjs");

const KIND: &str = "cache";

/// One project's cache folders, which all of its sandboxes on one image share.
pub(crate) struct Caches {
    entry: Entry,
    /// Each path in the sandbox, with its folder on the host. The folder for compiled code comes first.
    pub folders: Vec<(PathBuf, PathBuf)>,
}

impl Caches {
    pub async fn open(store: &Store, config: &Config) -> Result<Self> {
        let entry = store.mutable_folder(KIND, key(config)).await?;
        let mut folders = Vec::new();
        for guest in [PathBuf::from(COMPILED)].iter().chain(&config.sandbox.cache) {
            let host = entry.path().join(Key::builder("folder").add_path(guest).finish().to_string());
            fs::create_dir_all(&host).map_err(Error::io("create", &host))?;
            folders.push((guest.clone(), host));
        }
        let script = folders[0].1.join(node_script_name());
        // A sandbox can put a link in the script's place, so the script is never opened there.
        if script.symlink_metadata().is_err() {
            let new = entry.path().join(uuid::Uuid::new_v4().to_string());
            let written = fs::write(&new, NODE_SCRIPT).and_then(|()| fs::rename(&new, &script));
            written.map_err(Error::io("write", &script))?;
        }
        Ok(Self { entry, folders })
    }

    /// The value of `PYTHONPYCACHEPREFIX`.
    pub fn python_prefix() -> String {
        format!("{COMPILED}/{PYTHON}")
    }

    /// What to add to a service's `NODE_OPTIONS`.
    pub fn node_option() -> String {
        format!("--require={COMPILED}/{}", node_script_name())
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
    crate::snapshot::catalog(store).sweep();
    Ok(store.reporting_to(progress).prune()?)
}

fn node_script_name() -> String {
    format!("compile-cache-{:.8}.cjs", Key::builder("script").add(NODE_SCRIPT).finish().to_string())
}

fn key(config: &Config) -> Key {
    Key::builder("cache folders 1").add_path(&config.dir).add(config.sandbox.image.to_string()).finish()
}
