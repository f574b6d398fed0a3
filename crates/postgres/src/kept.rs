//! The host folder in which a named stack's database outlives its server.
//!
//! ```text
//! snapshots/      the server's data folder, the base backups of named snapshots, and copies of rows
//! database.json   a [`Record`]; it is there once the database has been seeded
//! layer/          in format 1, the data: what the server wrote over the cached cluster
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use sandtest_sandbox::{Layer, MountSource, Writes};
use sandtest_store::{Key, Store, blocking, remove_tree, replace_file, sync_tree};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::cluster::Cluster;
use crate::reset::{Snapshot, State};
use crate::{Definition, Error};

pub(crate) const FORMAT: u32 = 2;

#[derive(Clone, Debug)]
pub(crate) struct KeptFolder(pub PathBuf);

/// The [paths](crate::cluster::Cluster::paths) of a cached cluster.
pub(crate) type ClusterPaths = [PathBuf; 2];

/// What a later start needs in order to resume.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub format: u32,
    /// A hash of the version and the credentials, which must match for the data to be usable.
    pub identity: Key,
    pub data: Data,
    pub snapshots: Snapshots,
    /// The quick reset's state. It is saved only after a clean stop, since a crash may lose the marks of
    /// written tables.
    pub tracker: Option<State>,
}

/// A data folder, and where its contents came from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Data {
    /// Its name in the snapshot folder, unless the server runs on the cluster's own.
    pub folder: Option<String>,
    /// The cluster that it was seeded on. Without one, its baseline is not the seed.
    pub cluster: Option<ClusterPaths>,
    /// A hash of that seed's SQL.
    pub seed: Option<Key>,
}

impl Data {
    pub fn seeded_on(cluster: &Cluster, definition: &Definition, folder: Option<String>) -> Self {
        Self { folder, cluster: Some(cluster.paths()), seed: Some(definition.seed_key(&definition.seed)) }
    }

    /// Data from a snapshot, or from an earlier format.
    pub fn of_unknown_seed(folder: String) -> Self {
        Self { folder: Some(folder), cluster: None, seed: None }
    }
}

/// The named snapshots.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Snapshots {
    pub named: BTreeMap<String, Named>,
    /// How many data folders, snapshots and baselines there have been, which names their files.
    pub generation: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Named {
    /// The whole server.
    Backup {
        /// The name of its base backup in the snapshot folder.
        folder: String,
        unlogged: Snapshot,
        /// Copies of the rows for a quick reset, which are usable while their baseline lasts.
        rows: Option<Snapshot>,
    },
    /// A snapshot of format 1. It has only rows, and takes its schema from a start on `cluster`.
    Rows { rows: Snapshot, cluster: ClusterPaths },
}

/// What format 1 has for a [`Record`].
#[derive(Debug, Deserialize)]
pub(crate) struct FirstRecord {
    pub identity: Key,
    /// What the layer lies over.
    pub cluster: ClusterPaths,
    snapshots: FirstSnapshots,
}

#[derive(Debug, Deserialize)]
struct FirstSnapshots {
    named: BTreeMap<String, Snapshot>,
    generation: u64,
}

/// A record of any format that can be read.
#[derive(Debug)]
pub(crate) enum Stored {
    Current(Box<Record>),
    First(FirstRecord),
}

impl FirstRecord {
    pub fn snapshots(&self) -> Snapshots {
        let named = self.snapshots.named.clone().into_iter();
        let named = named.map(|(name, rows)| (name, Named::Rows { rows, cluster: self.cluster.clone() }));
        Snapshots { named: named.collect(), generation: self.snapshots.generation }
    }
}

impl Snapshots {
    /// A generation that no file has yet.
    pub fn next_generation(&mut self) -> u64 {
        self.generation += 1;
        self.generation
    }
}

impl Named {
    /// Its files and folders in the snapshot folder.
    pub fn files(&self) -> Vec<&str> {
        match self {
            Self::Backup { folder, unlogged, rows } => {
                rows.iter().chain([unlogged]).flat_map(Snapshot::files).chain([folder.as_str()]).collect()
            }
            Self::Rows { rows, .. } => rows.files().collect(),
        }
    }
}

impl KeptFolder {
    /// The data of format 1.
    pub fn layer(&self) -> Writes {
        Writes::Keep(Layer::at(self.0.join("layer")))
    }

    pub fn snapshot_folder(&self) -> Result<MountSource, Error> {
        let folder = self.snapshots();
        fs::create_dir_all(&folder).map_err(at(&folder))?;
        Ok(MountSource::Host(folder))
    }

    pub fn load(&self) -> Result<Option<Stored>, Error> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let path = self.record();
        let parse = |json: Vec<u8>| match serde_json::from_slice::<Header>(&json)?.format {
            1 => Ok(Stored::First(serde_json::from_slice(&json)?)),
            FORMAT => Ok(Stored::Current(serde_json::from_slice(&json)?)),
            later => Err(io::Error::other(format!(
                "it has format {later}, which takes a later version of sandtest"
            ))),
        };
        match fs::read(&path).and_then(parse) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            loaded => loaded.map(Some).map_err(at(&path)),
        }
    }

    /// Once this returns, the record and the copies of rows that it names survive a power cut.
    pub async fn save(&self, record: Record, store: &Store) -> Result<(), Error> {
        let (kept, store) = (self.clone(), store.clone());
        blocking(move || {
            let path = kept.record();
            let save = || {
                sync_tree(WalkDir::new(kept.snapshots()).max_depth(1))?;
                replace_file(&path, serde_json::to_vec(&record)?)?;
                File::open(&kept.0)?.sync_all()?;
                remove_tree(&kept.0.join("layer"))
            };
            save().map_err(at(&path))?;
            kept.pin(&record, &store)
        })
        .await
    }

    /// Makes a new folder in the snapshot folder survive a power cut.
    pub async fn sync(&self, name: &str) -> Result<(), Error> {
        let folder = self.snapshots().join(name);
        blocking(move || sync_tree(WalkDir::new(&folder)).map_err(at(&folder))).await
    }

    /// Pins the clusters that `record` names, so that `prune` keeps them.
    fn pin(&self, record: &Record, store: &Store) -> Result<(), Error> {
        let beneath_snapshots = record.snapshots.named.values().filter_map(|named| match named {
            Named::Rows { cluster, .. } => Some(cluster),
            Named::Backup { .. } => None,
        });
        let paths = record.data.cluster.iter().chain(beneath_snapshots).flatten();
        let entries = paths.map(|path| store.reopen(path)).collect::<Result<Vec<_>, _>>()?;
        store.unpin(&self.0)?;
        Ok(entries.iter().flatten().try_for_each(|entry| entry.pin(&self.0))?)
    }

    fn snapshots(&self) -> PathBuf {
        self.0.join("snapshots")
    }

    fn record(&self) -> PathBuf {
        self.0.join("database.json")
    }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::Folder { path: path.to_owned(), error }
}
