//! A stack's resolved inputs: image, packages, mounts and variables.

mod activation;
mod bytecode;
mod environment;
mod key;
mod service_image;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use sandtest_resource::{Context, Factory};
use sandtest_sandbox::{Image, Mount, MountSource, Writes};
use sandtest_spec::config::{self, Config};
use sandtest_store::images::{self, Pull};
use sandtest_store::{Entry, Progress, Store};

use self::environment::check_variables;
pub(crate) use self::environment::logged_command;
pub(crate) use self::service_image::OwnImage;
use crate::caches::Caches;
use crate::config_file::loader;
use crate::project::{self, Project};
use crate::wait::blocking;
use crate::{Error, Plan, Result, Variables, Volume, capabilities, resources};

/// Everything that can be fetched and checked before anything runs. While it lives, `prune` leaves its store
/// entries alone.
pub(crate) struct Resolved {
    pub plan: Plan,
    pub store: Store,
    /// `None` without a project.
    pub root: Option<PathBuf>,
    pub image: Image,
    pub stored_image: Option<images::Image>,
    pub packages: Option<Entry>,
    /// What the packages set as they are activated.
    activation: Variables,
    /// By the name of the service.
    pub service_images: IndexMap<String, OwnImage>,
    pub caches: Option<Caches>,
    pub factories: Vec<Box<dyn Factory>>,
    /// The mounts that the user asked for.
    pub mounts: Vec<Mount>,
    /// Whether the project's stamp is needed, because the stack is compared with its project later.
    takes_stamp: bool,
    _volumes: Vec<File>,
}

impl Resolved {
    pub async fn prepare(plan: Plan, takes_stamp: bool, store: &Store, progress: &Progress) -> Result<Self> {
        let (config, store) = (&plan.config, store.reporting_to(progress));
        capabilities::check(&plan)?;
        let root = plan.root(&store)?;
        let (mounts, volumes) = user_mounts(&plan, &store)?;
        check_variables(&plan)?;

        let capabilities = plan.capabilities();
        let context = Context {
            config,
            root: root.as_deref().unwrap_or(&config.dir),
            capabilities,
            store: &store,
            progress,
        };
        let factories = resources::factories(context).await?;
        let packages = match config.sandbox.packages.as_slice() {
            [] => None,
            specs => Some(sandtest_packages::install(&store, specs, progress).await?),
        };
        let activation = match &packages {
            Some(packages) => activation::variables(&plan, packages, &store).await?,
            None => Variables::new(),
        };
        let pull = if plan.options.no_cache { Pull::Always } else { Pull::IfMissing };
        let stored_image = images::resolve(&store, &config.sandbox.image, pull, progress).await?;
        let image = match &stored_image {
            Some(stored) => Image::stored(stored, plan.options.user.as_deref())?,
            None => Image::host(&root.iter().flat_map(|root| [&*config.dir, root]).collect::<Vec<_>>()),
        };
        let service_images = service_image::resolve(config, &store, pull, progress).await?;
        let caches = match root {
            Some(_) => Some(Caches::open(&store, config).await?),
            None => None,
        };
        Ok(Self {
            plan,
            store,
            root,
            image,
            stored_image,
            packages,
            activation,
            service_images,
            caches,
            factories,
            takes_stamp,
            mounts,
            _volumes: volumes,
        })
    }

    pub fn config(&self) -> &Config {
        &self.plan.config
    }

    /// Where commands start.
    pub fn workdir(&self) -> PathBuf {
        // Without a `sandtest.toml`, the image's own `WORKDIR` applies, unless that is `/`.
        let declared = self.stored_image.as_ref().and_then(images::Image::workdir);
        let uses_image_workdir =
            self.plan.file.is_none() && declared.is_some_and(|dir| dir.parent().is_some());
        let config_dir = &self.config().dir;
        let default = match &self.root {
            Some(root) if !uses_image_workdir => {
                if config_dir.starts_with(root) {
                    config_dir
                } else {
                    root
                }
            }
            _ => self.image.workdir(),
        };
        match &self.plan.options.workdir {
            Some(chosen) => default.join(chosen),
            None => default.to_owned(),
        }
    }

    /// The project as it is now.
    pub async fn read_project(self: &Arc<Self>) -> Result<Option<Project>> {
        let (resolved, Some(root)) = (self.clone(), self.root.clone()) else { return Ok(None) };
        blocking(move || {
            let mut project = Project::read(&root, resolved.config())?;
            if resolved.takes_stamp {
                project.take_stamp(resolved.config());
            }
            resolved.drop_bytecode_of_edits(&project)?;
            resolved.drop_bytecode_of_layers(
                "image",
                resolved.stored_image.iter().flat_map(images::Image::entries),
            )?;
            Ok(Some(project))
        })
        .await
    }

    /// The mounts of the packages and the cache folders. Writes to the packages' prefix go to `writes`.
    pub fn package_and_cache_mounts(&self, writes: &Writes) -> Vec<Mount> {
        let packages = self.packages.iter().map(|packages| {
            Mount::new(
                packages.path(),
                MountSource::Private(vec![packages.path().to_owned()], writes.clone()),
            )
        });
        let caches = self.caches.iter().flat_map(|caches| &caches.folders);
        packages
            .chain(caches.map(|(guest, host)| Mount::new(guest, MountSource::Host(host.clone()))))
            .collect()
    }

    /// The user's mounts that a cached step sees. It gets no writable mount, because its writes there could
    /// not be cached.
    pub fn read_only_mounts(&self) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(|mount| mount.read_only)
    }

    /// The sockets of the resources that `is_wanted` names, and their client programs if those were downloaded.
    pub fn resource_mounts(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Mount> {
        let mut mounts = Vec::new();
        for factory in self.factories.iter().filter(|factory| is_wanted(factory.name())) {
            mounts.extend(factory.socket_folder());
            // `packages` may be the very same prefix, which is mounted already.
            let is_new = |path: &&Path| self.packages.as_ref().is_none_or(|own| own.path() != *path);
            mounts.extend(factory.package().map(Entry::path).filter(is_new).map(Mount::same_path));
        }
        mounts
    }

    /// Whether the resource's migrations need the project's view.
    pub fn has_migration_commands(&self, factory: &dyn Factory) -> bool {
        let mut resources = self.config().resources();
        resources
            .any(|resource| resource.name == factory.name() && resource.migration_commands().next().is_some())
    }

    /// The cached folders that a stopped stack needs in order to resume.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let resources = self.factories.iter().filter_map(|factory| factory.package());
        let images = self.stored_image.iter().chain(self.service_images.values().map(|own| &own.stored));
        images.flat_map(images::Image::entries).chain(&self.packages).chain(resources)
    }
}

impl Plan {
    /// Checks the plan and the files that it names, without fetching or starting anything. It blocks.
    pub fn check(&self, store: &Store) -> Result<()> {
        capabilities::check(self)?;
        let config = &self.config;
        let root = project::root(config, store, std::env::home_dir().as_deref())?;
        project::added::read(&root, config, &[])?;
        user_mounts(self, store)?;
        check_variables(self)?;
        if let Some(file) = &config.network.stubs {
            loader(&config.dir).stubs(file, config)?;
        }
        Ok(resources::check(config, &root)?)
    }
}

/// The mounts that the user asked for, and the locks that keep their volumes from being removed.
fn user_mounts(plan: &Plan, store: &Store) -> Result<(Vec<Mount>, Vec<File>)> {
    let host = |path: &Path| {
        std::fs::canonicalize(path).map(MountSource::Host).map_err(|error| {
            let message = format!("cannot mount {}: {error}", path.display());
            Error::at(
                &plan.config,
                "sandbox.mounts",
                message,
                "the part before the colon is a path on the host",
            )
        })
    };
    let (mut mounts, mut volumes) = (Vec::new(), Vec::new());
    for config::Mount { host: path, guest, read_only } in &plan.config.sandbox.mounts {
        mounts.push(Mount { read_only: *read_only, ..Mount::new(guest, host(path)?) });
    }
    for extra in &plan.options.mounts {
        let source = match &extra.source {
            crate::MountSource::Host(path) => host(path)?,
            crate::MountSource::Memory(size) => MountSource::Memory(*size),
            crate::MountSource::Volume(name) => {
                let volume = Volume::get(store, name)?;
                volumes.push(volume.hold()?);
                MountSource::Host(volume.path())
            }
        };
        mounts.push(Mount {
            target: extra.guest.clone(),
            source,
            read_only: extra.read_only,
            no_exec: extra.no_exec,
        });
    }
    Ok((mounts, volumes))
}
