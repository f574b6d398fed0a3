//! The host folder in which a named stack's database outlives its server.
//!
//! ```text
//! layer/          what the server wrote over the cached cluster
//! snapshots/      the rows of the baseline and of named snapshots
//! database.json   a [`Record`]; it is there once the database has been seeded
//! ```

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use sandtest_sandbox::{Layer, MountSource, Writes};
use sandtest_store::{Key, Store, blocking, remove_tree};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::cluster::Cluster;
use crate::reset::{Snapshot, State};

pub(crate) const FORMAT: u32 = 1;

#[derive(Debug)]
pub(crate) struct Kept(pub PathBuf);

/// What a later start needs in order to resume.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub format: u32,
    /// Stands for the version and the credentials, without which the data is of no use.
    pub identity: Key,
    /// The [paths](Cluster::paths) of the cluster under the layer.
    pub cluster: [PathBuf; 2],
    pub snapshots: Snapshots,
    /// Only after a clean stop. A crash empties the tables that it relies on.
    pub tracker: Option<State>,
}

/// The named snapshots.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Snapshots {
    pub named: BTreeMap<String, Snapshot>,
    /// How many snapshots and baselines there have been, which names their files.
    pub generation: u64,
}

impl Record {
    /// The cluster that the data was written over, if the cache still has it.
    pub fn reopen(&self, store: &Store) -> Result<Option<Cluster>, Error> {
        let [empty, migrated] = &self.cluster;
        Ok(store
            .reopen(empty)?
            .zip(store.reopen(migrated)?)
            .map(|(empty, migrated)| Cluster { empty, migrated }))
    }
}

impl Kept {
    pub fn writes(&self) -> Writes {
        Writes::Keep(Layer::at(self.layer()))
    }

    pub fn snapshot_folder(&self) -> Result<MountSource, Error> {
        let folder = self.0.join("snapshots");
        fs::create_dir_all(&folder).map_err(at(&folder))?;
        Ok(MountSource::Host(folder))
    }

    pub fn load(&self) -> Result<Option<Record>, Error> {
        let path = self.record();
        let unusable = || {
            let problem = "another version of sandtest wrote it; `sandtest down` removes the stack";
            at(&path)(io::Error::other(problem))
        };
        match fs::read(&path) {
            Ok(json) => serde_json::from_slice(&json)
                .ok()
                .filter(|it: &Record| it.format == FORMAT)
                .map(Some)
                .ok_or_else(unusable),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(at(&path)(error)),
        }
    }

    pub fn save(&self, record: &Record) -> Result<(), Error> {
        let (path, draft) = (self.record(), self.record().with_extension("new"));
        let save = || {
            fs::write(&draft, serde_json::to_vec(record)?)?;
            fs::rename(&draft, &path)
        };
        save().map_err(at(&path))
    }

    /// Drops the data, and keeps `cluster` from being pruned while new data lies over it.
    pub async fn start_over(&self, store: &Store, cluster: &Cluster) -> Result<(), Error> {
        for path in [self.record(), self.layer()] {
            blocking(move || remove_tree(&path).map_err(at(&path))).await?;
        }
        store.unpin(&self.0)?;
        Ok([&cluster.empty, &cluster.migrated].into_iter().try_for_each(|entry| entry.pin(&self.0))?)
    }

    fn layer(&self) -> PathBuf {
        self.0.join("layer")
    }

    fn record(&self) -> PathBuf {
        self.0.join("database.json")
    }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::Folder { path: path.to_owned(), error }
}
