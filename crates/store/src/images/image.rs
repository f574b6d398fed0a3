use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::manifest::{Descriptor, Manifest};
use super::{Fault, User, layers};
use crate::{Entry, Key, Store};

/// A root file system, and how to run commands in it. `prune` spares it while any clone lives.
#[derive(Clone, Debug)]
pub struct Image(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    id: Key,
    layers: Vec<PathBuf>,
    entries: Vec<Entry>,
    settings: Settings,
    details: Option<Details>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Settings {
    env: Vec<(String, String)>,
    user: User,
    workdir: Option<PathBuf>,
}

/// What is known of a pulled image, for people to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Details {
    /// Its full name, such as `docker.io/library/python:3.13`.
    pub reference: String,
    /// The digest that the name pointed to.
    pub digest: String,
    /// The digest and download size of each layer, bottom first.
    pub layers: Vec<(String, u64)>,
    /// Its OCI configuration, with `architecture`, `os`, `created` and `config`.
    pub config: serde_json::Value,
    /// When it came into the store.
    pub pulled_at: SystemTime,
}

/// What the store notes of an image, so that using it again takes no network.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    details: Details,
    layers: Vec<Descriptor>,
    settings: Settings,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RunConfig {
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
}

impl Record {
    pub(super) fn new(
        reference: String,
        digest: String,
        manifest: Manifest,
        folders: &[Entry],
    ) -> Result<Self, Fault> {
        let Manifest { layers, config } = manifest;
        let run = Option::<RunConfig>::deserialize(&config["config"])
            .map_err(|error| Fault::Malformed(format!("its configuration is not valid: {error}")))?
            .unwrap_or_default();
        let pair =
            |variable: &String| variable.split_once('=').map(|(name, value)| (name.into(), value.into()));
        let folders: Vec<&Path> = folders.iter().map(Entry::path).collect();
        let settings = Settings {
            env: run.env.iter().flatten().filter_map(pair).collect(),
            user: User::find(&run.user.unwrap_or_default(), &folders)?,
            workdir: run.working_dir.filter(|dir| !dir.is_empty()).map(|dir| Path::new("/").join(dir)),
        };
        let sizes = layers.iter().map(|layer| (layer.digest.to_string(), layer.size)).collect();
        let details = Details { reference, digest, layers: sizes, config, pulled_at: SystemTime::now() };
        Ok(Self { details, layers, settings })
    }
}

impl Image {
    /// The image that `entry` records, if its layers are all there.
    pub(super) fn load(store: &Store, entry: Entry) -> Result<Option<Self>, crate::Error> {
        let record: Record = entry.note()?;
        Ok(layers::cached(store, &record.layers)?.map(|folders| Self::new(entry, record, folders)))
    }

    pub(super) fn new(entry: Entry, record: Record, mut folders: Vec<Entry>) -> Self {
        let Record { details, settings, .. } = record;
        let id = Key::builder("image 1").add(&details.digest).add(std::env::consts::ARCH).finish();
        let layers = folders.iter().map(|folder| folder.path().to_owned()).collect();
        folders.push(entry);
        Self(Arc::new(Parts { id, layers, entries: folders, settings, details: Some(details) }))
    }

    pub(super) fn of_folder(folder: PathBuf, id: Key) -> Result<Self, Fault> {
        let settings = Settings { env: Vec::new(), user: User::find("", &[&folder])?, workdir: None };
        Ok(Self(Arc::new(Parts { id, layers: vec![folder], entries: Vec::new(), settings, details: None })))
    }

    /// Changes whenever its files or settings do.
    pub fn id(&self) -> Key {
        self.0.id
    }

    /// At least one folder and at most 48, bottom first, for an overlay mount with `userxattr`.
    pub fn layers(&self) -> Vec<&Path> {
        self.0.layers.iter().map(PathBuf::as_path).collect()
    }

    /// Its `ENV`, in order.
    pub fn env(&self) -> &[(String, String)] {
        &self.0.settings.env
    }

    /// Its `USER`; root if it names none.
    pub fn user(&self) -> &User {
        &self.0.settings.user
    }

    /// Looks up another `USER[:GROUP]`, each a name or a number, in its `/etc/passwd` and `/etc/group`.
    pub fn find_user(&self, text: &str) -> Result<User, super::UnknownAccount> {
        User::find(text, &self.layers())
    }

    /// Its `WORKDIR`, which need not exist.
    pub fn workdir(&self) -> Option<&Path> {
        self.0.settings.workdir.as_deref()
    }

    /// `None` for a plain folder.
    pub fn details(&self) -> Option<&Details> {
        self.0.details.as_ref()
    }

    /// The store entries that it consists of, to [pin](Entry::pin).
    pub fn entries(&self) -> &[Entry] {
        &self.0.entries
    }
}
