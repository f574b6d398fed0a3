//! Snapshots: copies of a stopped sandbox's files, from which new sandboxes can start.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use jiff::Timestamp;
use sandtest_sandbox::Layer;
use sandtest_store::images::{self, Image, Pull};
use sandtest_store::{Key, Progress, Store};

use crate::catalog::{Catalog, used_bytes};
use crate::record::find_stack;
use crate::state_dir::StateDir;
use crate::wait::blocking;
use crate::{Error, Name, Options, Plan, Record, Result, Status};

/// A saved copy of the files of a sandbox that has no project. Its methods that are not `async` block.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// Its name.
    pub name: Name,
    /// The sandbox that it was taken from.
    pub sandbox: Name,
    /// The plan that the sandbox was started from.
    pub plan: Plan,
    /// When it was taken.
    pub created: Timestamp,
    /// Arbitrary metadata from its creator.
    pub labels: BTreeMap<String, String>,
    /// The id of the image that it was taken on, since a tag can move. `None` for the host image.
    pub(crate) image: Option<Key>,
    pub(crate) dir: PathBuf,
}

impl Snapshot {
    /// Copies the files of `sandbox`, which must be stopped. With `replace`, an existing snapshot of that
    /// name is replaced.
    pub async fn take(
        store: &Store,
        name: &Name,
        sandbox: &Name,
        labels: BTreeMap<String, String>,
        replace: bool,
    ) -> Result<Self> {
        Record::get(store, sandbox)?.check_keeps_files()?;
        // The lock keeps other processes from starting or removing the sandbox during the copy.
        let lock = StateDir::new(store, sandbox).lock(&Progress::silent()).await?;
        let record = Record::get(store, sandbox)?;
        if record.status != Status::Stopped {
            return Err(Error::Usage(format!("sandbox `{sandbox}` is running; stop it first")));
        }
        if !record.plan.options.without_project {
            return Err(Error::Usage(format!(
                "`{sandbox}` is a project's stack; take a snapshot of its database"
            )));
        }
        let (own_layer, image) = (record.files(store)?, stored_image(store, &record.plan).await?);
        let snapshot = Self {
            name: name.clone(),
            sandbox: record.name,
            plan: record.plan,
            created: Timestamp::now(),
            labels,
            image: image.as_ref().map(Image::id),
            dir: catalog(store).path(name),
        };
        let store = store.clone();
        blocking(move || {
            let _lock = lock;
            snapshot.save(&store, &own_layer, replace)?;
            image.iter().flat_map(Image::entries).try_for_each(|entry| entry.pin(&snapshot.dir))?;
            Ok(snapshot)
        })
        .await
    }

    /// Finds a snapshot.
    pub fn get(store: &Store, name: &Name) -> Result<Self> {
        let missing = || Error::Usage(format!("snapshot `{name}` not found"));
        catalog(store).get(name)?.map(Self::with_dir).ok_or_else(missing)
    }

    /// Every snapshot, by name.
    pub fn list(store: &Store) -> Result<Vec<Self>> {
        Ok(catalog(store).list()?.into_iter().map(Self::with_dir).collect())
    }

    fn with_dir((snapshot, dir): (Self, PathBuf)) -> Self {
        Self { dir, ..snapshot }
    }

    /// The plan of a new sandbox with these files. It has none of the original sandbox's mounts, ports,
    /// labels or time limits.
    pub async fn restored(&self, store: &Store) -> Result<Plan> {
        if stored_image(store, &self.plan).await?.as_ref().map(Image::id) != self.image {
            let (name, image) = (&self.name, &self.plan.config.sandbox.image);
            return Err(Error::Usage(format!("{image} has changed since snapshot `{name}`; take a new one")));
        }
        let mut plan = Plan::new(self.plan.config.clone());
        let Options { user, workdir, hostname, public_only, layers, .. } = self.plan.options.clone();
        let layers = (0..=layers.len()).map(|index| self.dir.join(index.to_string())).collect();
        plan.options = Options {
            user,
            workdir,
            hostname,
            public_only,
            layers,
            without_project: true,
            ..Options::default()
        };
        Ok(plan)
    }

    /// Removes the snapshot, unless a sandbox was started from it and still exists, even if it is stopped.
    pub fn remove(self, store: &Store) -> Result<()> {
        self.check_unused(store)?;
        catalog(store).remove(&self.name)
    }

    fn check_unused(&self, store: &Store) -> Result<()> {
        let uses_this = |options: &Options| options.layers.iter().any(|layer| layer.starts_with(&self.dir));
        match find_stack(store, uses_this)? {
            Some(sandbox) => Err(Error::Usage(format!(
                "snapshot `{}` is in use by sandbox `{sandbox}`; remove that first",
                self.name
            ))),
            None => Ok(()),
        }
    }

    /// The disk space that its readable files take.
    pub fn used_bytes(&self) -> u64 {
        used_bytes(&self.dir)
    }

    fn save(&self, store: &Store, own_layer: &Path, replace: bool) -> Result<()> {
        if self.dir.exists() && !replace {
            return Err(Error::AlreadyExists { kind: "snapshot", name: self.name.clone() });
        }
        let catalog = catalog(store);
        let draft = catalog.draft(self)?;
        let layers = self.plan.options.layers.iter().map(PathBuf::as_path).chain([own_layer]);
        for (index, layer) in layers.enumerate() {
            copy_layer(layer, &draft.path().join(index.to_string())).map_err(Error::io("copy", layer))?;
        }
        if replace && self.dir.exists() {
            self.check_unused(store)?;
            return catalog.replace(draft, &self.name);
        }
        catalog.publish(draft, &self.name)
    }
}

async fn stored_image(store: &Store, plan: &Plan) -> Result<Option<Image>> {
    Ok(images::resolve(store, &plan.config.sandbox.image, Pull::Never, &Progress::silent()).await?)
}

/// Uses `cp`, which preserves a layer's whiteouts and opaque attributes, and shares blocks where it can.
fn copy_layer(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir(to)?;
    for part in fs::read_dir(from)? {
        let part = part?.path();
        if part != Layer::at(from).work() {
            let copied = Command::new("cp")
                .args(["-a", "--preserve=xattr", "--reflink=auto"])
                .args([&part, to])
                .output()?;
            if !copied.status.success() {
                return Err(std::io::Error::other(String::from_utf8_lossy(&copied.stderr).trim_end()));
            }
        }
    }
    Ok(())
}

pub(crate) fn catalog(store: &Store) -> Catalog {
    Catalog::new(store, "snapshot")
}
