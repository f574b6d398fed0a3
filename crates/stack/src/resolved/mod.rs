//! A stack's resolved inputs: image, packages, mounts and variables.

mod bytecode;
mod environment;
mod fingerprint;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandtest_postgres::Blueprint;
use sandtest_sandbox::{Image, Mount, MountSource, Writes};
use sandtest_spec::config::{self, Config};
use sandtest_store::images::{self, Pull};
use sandtest_store::{Entry, Progress, Store, packages};

use self::environment::check_variables;
pub(crate) use self::environment::logged;
use crate::caches::Caches;
use crate::plan::loader;
use crate::project::{self, Project};
use crate::wait::blocking;
use crate::{Error, Plan, Result, Volume};

/// Everything that can be fetched and checked before anything runs. It keeps `prune` away from it.
pub(crate) struct Resolved {
    pub plan: Plan,
    pub store: Store,
    /// `None` without a project.
    pub root: Option<PathBuf>,
    pub image: Image,
    pub stored_image: Option<images::Image>,
    pub packages: Option<Entry>,
    pub caches: Option<Caches>,
    pub postgres: Option<Blueprint>,
    /// The mounts that the user asked for.
    pub mounts: Vec<Mount>,
    _volumes: Vec<File>,
}

impl Resolved {
    pub async fn prepare(plan: Plan, store: &Store, progress: &Progress) -> Result<Self> {
        let (config, store) = (&plan.config, store.reporting_to(progress));
        crate::pod::check(&plan)?;
        let root = plan.root(&store)?;
        let (mounts, volumes) = user_mounts(&plan, &store)?;
        check_variables(&plan)?;

        let postgres = match &config.postgres {
            Some(postgres) => {
                let root = root.as_deref().unwrap_or(&config.dir);
                let blueprint = match plan.is_in_pod() {
                    true => Blueprint::portable(postgres, &config.dir, root, &store, progress).await,
                    false => Blueprint::new(postgres, &config.dir, root, &store, progress).await,
                };
                Some(blueprint.map_err(|error| Error::in_postgres(config, error))?)
            }
            None => None,
        };
        let packages = match config.sandbox.packages.as_slice() {
            [] => None,
            specs => Some(packages::install(&store, specs, progress).await?),
        };
        let pull = if plan.options.no_cache { Pull::Always } else { Pull::IfMissing };
        let stored_image = images::resolve(&store, &config.sandbox.image, pull, progress).await?;
        let image = match &stored_image {
            Some(stored) => Image::stored(stored, plan.options.user.as_deref())?,
            None => Image::host(&root.iter().flat_map(|root| [&*config.dir, root]).collect::<Vec<_>>()),
        };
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
            caches,
            postgres,
            mounts,
            _volumes: volumes,
        })
    }

    pub fn config(&self) -> &Config {
        &self.plan.config
    }

    /// Where commands start.
    pub fn workdir(&self) -> PathBuf {
        // With no `sandtest.toml` to speak for the project, an image's own `WORKDIR` holds.
        let declared = self.stored_image.as_ref().and_then(images::Image::workdir);
        let declared = declared.filter(|dir| self.plan.file.is_none() && dir.parent().is_some());
        let usual = match &self.root {
            Some(root) if declared.is_none() => {
                Some(&self.config().dir).filter(|dir| dir.starts_with(root)).unwrap_or(root)
            }
            _ => self.image.workdir(),
        };
        self.plan.options.workdir.as_ref().map_or_else(|| usual.to_owned(), |chosen| usual.join(chosen))
    }

    /// The project as it is now.
    pub async fn read_project(self: &Arc<Self>) -> Result<Option<Project>> {
        let (resolved, Some(root)) = (self.clone(), self.root.clone()) else { return Ok(None) };
        blocking(move || {
            let project = Project::read(&root, resolved.config())?;
            resolved.drop_bytecode_of_edits(&project)?;
            resolved.drop_bytecode_of_layers(
                "image",
                resolved.stored_image.iter().flat_map(images::Image::entries),
            )?;
            Ok(Some(project))
        })
        .await
    }

    /// The packages and the cache folders. What is installed into the packages' prefix goes to `writes`.
    pub fn own_mounts(&self, writes: &Writes) -> Vec<Mount> {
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

    /// The user's mounts that a cached step sees. What it wrote to the others could not be cached.
    pub fn read_only_mounts(&self) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(|mount| mount.read_only)
    }

    /// The database's socket, and its client programs if they were downloaded.
    pub fn database_mounts(&self) -> Vec<Mount> {
        let Some(postgres) = &self.postgres else { return Vec::new() };
        let socket = MountSource::Shared(sandtest_postgres::SOCKET_SHARE.to_owned());
        let programs = postgres.prefix().map(|prefix| Mount::same_path(prefix.path()));
        // The packages may be the very same prefix.
        let programs =
            programs.filter(|mount| self.packages.as_ref().is_none_or(|own| own.path() != mount.target));
        [Mount::new(sandtest_postgres::SOCKET_FOLDER, socket)].into_iter().chain(programs).collect()
    }

    /// The cached folders that a stopped stack needs in order to resume.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let postgres = self.postgres.iter().filter_map(Blueprint::prefix);
        self.stored_image.iter().flat_map(images::Image::entries).chain(&self.packages).chain(postgres)
    }
}

/// Finds what is wrong with a plan without fetching or starting anything.
pub(crate) fn check(plan: &Plan, store: &Store) -> Result<()> {
    crate::pod::check(plan)?;
    let config = &plan.config;
    let root = project::root(config, store, std::env::home_dir().as_deref())?;
    user_mounts(plan, store)?;
    check_variables(plan)?;
    config.network.stubs.as_ref().map(|file| loader(&config.dir).stubs(file, config)).transpose()?;
    let Some(postgres) = &config.postgres else { return Ok(()) };
    sandtest_postgres::check(postgres, &config.dir, &root).map_err(|error| Error::in_postgres(config, error))
}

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
