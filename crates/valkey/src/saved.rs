//! The host folder in which dumps outlive a server.
//!
//! ```text
//! valkey.json   the format, and the names of the snapshots
//! baseline      a dump; it is there once the first start has finished
//! snapshot-*    a dump for each snapshot
//! data/         the server's own append-only files
//! ```

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use sandtest_store::{During, Key, if_present, replace_file};
use serde::{Deserialize, Serialize};

use crate::dump::Dump;
use crate::error::{Error, Result};

const FORMAT: u32 = 1;
const INDEX: &str = "valkey.json";
const BASELINE: &str = "baseline";

/// The folder with a stack's dumps. Its methods block.
pub(crate) struct Saved {
    folder: PathBuf,
    index: Index,
}

#[derive(Serialize, Deserialize)]
struct Index {
    format: u32,
    #[serde(default)]
    snapshots: BTreeSet<String>,
}

impl Saved {
    pub fn open(folder: &Path) -> Result<Self> {
        let mut saved =
            Self { folder: folder.to_owned(), index: Index { format: FORMAT, snapshots: BTreeSet::new() } };
        fs::create_dir_all(saved.data_folder()).during("create", folder)?;
        let Some(json) = saved.read(INDEX)? else { return saved.write_index().map(|()| saved) };
        saved.index = serde_json::from_slice(&json)
            .map_err(|error| saved.unreadable(INDEX, format!("is damaged ({error})")))?;
        match saved.index.format {
            FORMAT => Ok(saved),
            other => Err(saved
                .unreadable(INDEX, format!("has format {other}, and this sandtest reads format {FORMAT}"))),
        }
    }

    pub fn data_folder(&self) -> PathBuf {
        self.folder.join("data")
    }

    pub fn baseline(&self) -> Result<Option<Dump>> {
        self.read_dump(BASELINE)
    }

    pub fn save_baseline(&self, dump: &Dump) -> Result<()> {
        self.write(BASELINE, &dump.to_bytes())
    }

    pub fn snapshot_names(&self) -> impl Iterator<Item = &String> {
        self.index.snapshots.iter()
    }

    pub fn snapshot(&self, name: &str) -> Result<Dump> {
        let file = snapshot_file(name);
        self.read_dump(&file)?.ok_or_else(|| self.unreadable(&file, "is gone".into()))
    }

    pub fn save_snapshot(&mut self, name: &str, dump: &Dump) -> Result<()> {
        self.write(&snapshot_file(name), &dump.to_bytes())?;
        self.index.snapshots.insert(name.to_owned());
        self.write_index()
    }

    fn write_index(&self) -> Result<()> {
        self.write(INDEX, &serde_json::to_vec(&self.index).during("write", &self.folder.join(INDEX))?)
    }

    fn read_dump(&self, file: &str) -> Result<Option<Dump>> {
        let parse = |bytes: Vec<u8>| {
            Dump::from_bytes(&bytes).ok_or_else(|| self.unreadable(file, "is damaged".into()))
        };
        self.read(file)?.map(parse).transpose()
    }

    fn read(&self, file: &str) -> Result<Option<Vec<u8>>> {
        let path = self.folder.join(file);
        Ok(if_present(fs::read(&path)).during("read", &path)?)
    }

    fn write(&self, file: &str, bytes: &[u8]) -> Result<()> {
        let path = self.folder.join(file);
        Ok(replace_file(&path, bytes).during("write", &path)?)
    }

    fn unreadable(&self, file: &str, problem: String) -> Error {
        Error::Unreadable { path: self.folder.join(file), problem }
    }
}

/// A snapshot's name may be any text, so its file is named by a hash.
fn snapshot_file(name: &str) -> String {
    format!("snapshot-{}", Key::builder("valkey snapshot").add(name).finish())
}
