//! Folders inside that are kept between runs.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandtest_spec::config::Config;
use sandtest_store::{Entry, Key, Progress, Pruned, Store};

use crate::project::Project;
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

    /// Removes the bytecode of project files that changed after it was written. Python compares only
    /// sizes and whole seconds, so it would miss a quick edit. It blocks.
    pub fn drop_stale_bytecode(&self, project: &Project) -> Result<()> {
        let Some((_, bytecode)) = self.folders.first() else { return Ok(()) };
        let mirror = bytecode.join(project.root.strip_prefix("/").unwrap_or(&project.root));
        let sources =
            project.listing.files.iter().filter(|file| file.extension().is_some_and(|kind| kind == "py"));
        for folder in sources.filter_map(|file| file.parent()).collect::<BTreeSet<_>>() {
            let compiled = mirror.join(folder);
            // A sandbox writes here, so a link could lead anywhere on the host.
            if fs::canonicalize(&compiled).is_ok_and(|real| real == compiled && real.is_dir()) {
                drop_stale(&compiled, &project.root.join(folder)).map_err(Error::io("clean", &compiled))?;
            }
        }
        Ok(())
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

fn drop_stale(compiled: &Path, sources: &Path) -> io::Result<()> {
    for entry in fs::read_dir(compiled)? {
        let entry = entry?;
        let name = entry.file_name();
        let Some((module, _)) =
            name.to_str().filter(|name| name.ends_with(".pyc")).and_then(|name| name.split_once('.'))
        else {
            continue;
        };
        if let (Ok(source), Ok(bytecode)) =
            (sources.join(module).with_extension("py").metadata(), entry.metadata())
            && (source.ctime(), source.ctime_nsec()) >= (bytecode.mtime(), bytecode.mtime_nsec())
            && let Err(error) = fs::remove_file(entry.path())
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error);
        }
    }
    Ok(())
}
