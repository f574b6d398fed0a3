//! The data folders and snapshots of a long-lived stack.
//!
//! ```text
//! server.json   a [`Record`]; it is there once the data has been seeded
//! folders/N     the data, and a copy of it for each snapshot
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;

use sandtest_resource::sql_files::Unusable;
use sandtest_sandbox::{Mount, MountSource, View};
use sandtest_store::{During, Key, blocking, if_present, replace_file, sync_tree};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::installation::Installation;
use crate::{Error, Result};

const FORMAT: u32 = 1;
const RECORD: &str = "server.json";
const FOLDERS: &str = "folders";

pub(crate) struct Kept {
    installation: Installation,
    /// Without one, the folders end with the sandbox.
    host_folder: Option<PathBuf>,
    /// It changes only once all that it names is on disk.
    pub record: Record,
    /// The last number that a folder was given.
    last_number: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    format: u32,
    identity: Key,
    pub data: Option<Data>,
    pub snapshots: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Data {
    pub folder: u64,
    /// A hash of its migrations and its seed, unless it came from a snapshot.
    pub made_from: Option<Key>,
}

impl Kept {
    pub fn open(installation: &Installation, host_folder: Option<PathBuf>) -> Result<Self> {
        let identity = installation.identity();
        let mut record = Record { format: FORMAT, identity, data: None, snapshots: BTreeMap::new() };
        if let Some(folder) = &host_folder {
            fs::create_dir_all(folder.join(FOLDERS)).during("create", folder)?;
            let path = folder.join(RECORD);
            if let Some(json) = if_present(fs::read(&path)).during("read", &path)? {
                record = Record::parse(&json).map_err(|problem| Error::Unreadable { path, problem })?;
            }
        }
        if record.identity != identity {
            return Err(Error::Unusable(Unusable {
                place: installation.kind.name.into(),
                problem: "the stopped server has another version, database or credentials".into(),
                help:
                    "put the configuration back to keep its data; or `sandtest down` deletes the stack with \
                       its data and snapshots"
                        .into(),
            }));
        }
        let last_number = record.folders().max().unwrap_or(0);
        Ok(Self { installation: installation.clone(), host_folder, record, last_number })
    }

    pub fn mount(&self) -> Mount {
        let source = match &self.host_folder {
            Some(folder) => MountSource::Host(folder.join(FOLDERS)),
            None => MountSource::Shared(format!("{}-kept", self.installation.kind.name)),
        };
        Mount::new(self.installation.kept_folder(), source)
    }

    pub fn is_durable(&self) -> bool {
        self.host_folder.is_some()
    }

    /// Where a view shows a folder.
    pub fn path(&self, folder: u64) -> String {
        format!("{}/{folder}", self.installation.kept_folder())
    }

    /// Copies `source` to a new folder, and returns its number.
    pub async fn copy(&mut self, view: &View, source: &str) -> Result<u64> {
        self.remove_unused(view).await?;
        self.last_number += 1;
        view.files().copy(source, self.path(self.last_number)).await?;
        Ok(self.last_number)
    }

    /// Makes a new folder survive a power cut.
    pub async fn sync(&self, folder: u64) -> Result<()> {
        let Some(host_folder) = &self.host_folder else { return Ok(()) };
        let path = host_folder.join(FOLDERS).join(folder.to_string());
        Ok(blocking(move || sync_tree(WalkDir::new(&path)).during("write", &path)).await?)
    }

    /// Stores a changed record, and removes the folders that it no longer names.
    pub async fn commit(&mut self, view: &View, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record.clone();
        change(&mut record);
        if let Some(folder) = &self.host_folder {
            let write = || {
                File::open(folder.join(FOLDERS))?.sync_all()?;
                replace_file(&folder.join(RECORD), serde_json::to_vec(&record)?)?;
                File::open(folder)?.sync_all()
            };
            write().during("write", &folder.join(RECORD))?;
        }
        self.record = record;
        self.remove_unused(view).await
    }

    /// A failed or killed restore or snapshot may have left some.
    pub async fn remove_unused(&self, view: &View) -> Result<()> {
        let parent = self.installation.kept_folder();
        for entry in view.files().list(&parent).await? {
            if !self.record.folders().any(|folder| entry.name == folder.to_string()) {
                view.files().remove_all(format!("{parent}/{}", entry.name)).await?;
            }
        }
        Ok(())
    }
}

impl Record {
    fn parse(json: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let damaged = |error| format!("is damaged ({error})");
        match serde_json::from_slice::<Header>(json).map_err(damaged)?.format {
            FORMAT => serde_json::from_slice(json).map_err(damaged),
            other => Err(format!("has format {other}, and this sandtest reads format {FORMAT}")),
        }
    }

    fn folders(&self) -> impl Iterator<Item = u64> {
        self.data.iter().map(|data| data.folder).chain(self.snapshots.values().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_the_same_and_a_later_one_is_refused() {
        let key = serde_json::to_string(&Key::builder("any").finish()).unwrap();
        let stored = format!(
            r#"{{"format":1,"identity":{key},"data":{{"folder":3,"made_from":{key}}},"snapshots":{{"a":2}}}}"#
        );
        let record = Record::parse(stored.as_bytes()).unwrap();
        assert_eq!(
            (Vec::from_iter(record.folders()), serde_json::to_string(&record).unwrap()),
            (vec![3, 2], stored)
        );
        assert!(Record::parse(br#"{"format":2}"#).is_err_and(|problem| problem.contains("has format 2")));
    }
}
