//! The system files that a view starts from.

pub(crate) mod host;
pub(crate) mod toolchains;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sandtest_store::images;

use crate::{Error, User};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// System files, with the user, variables and working directory that go with them.
#[derive(Clone, Debug)]
pub struct Image {
    pub(crate) files: ImageFiles,
    pub(crate) home: PathBuf,
    reference: Option<String>,
    env: BTreeMap<String, String>,
    user: User,
    /// Whether `user` stands in for root, and so may seem to change owners and ids.
    pub(crate) user_acts_as_root: bool,
    workdir: PathBuf,
}

#[derive(Clone, Debug)]
pub(crate) enum ImageFiles {
    /// The host's system folders, and these folders with its toolchains.
    Host { toolchains: Vec<PathBuf> },
    /// Unpacked layers, lowest first.
    Layers(Vec<PathBuf>),
}

impl Image {
    /// The host's system folders alone, as Postgres needs them.
    pub fn host_system() -> Self {
        let home = std::env::home_dir().filter(|home| home.is_absolute() && home.parent().is_some());
        let home = home.unwrap_or_else(|| "/home/sandbox".into());
        let user =
            User { uid: rustix::process::geteuid().as_raw(), gid: rustix::process::getegid().as_raw() };
        let files = ImageFiles::Host { toolchains: Vec::new() };
        Self {
            files,
            env: base_env(&home),
            user,
            user_acts_as_root: false,
            workdir: home.clone(),
            home,
            reference: None,
        }
    }

    /// The host's system folders, with the toolchains that the caller's `PATH` names and the
    /// interpreters that a `.venv` in one of `project_folders` points to.
    pub fn host(project_folders: &[&Path]) -> Self {
        let mut image = Self::host_system();
        let found = toolchains::find(&image.home, project_folders, |name| std::env::var(name).ok());
        image.env.extend(found.env);
        image.files = ImageFiles::Host { toolchains: found.folders };
        image
    }

    /// An image from the store, whose commands run as `user` or else as its own `USER`.
    pub fn stored(stored: &images::Image, user: Option<&str>) -> Result<Self, Error> {
        let account = user.map_or_else(|| Ok(stored.user().clone()), |user| stored.find_user(user))?;
        let mut env = base_env(&account.home);
        env.extend(stored.env().iter().cloned());
        Ok(Self {
            files: ImageFiles::Layers(stored.layers().into_iter().map(Path::to_owned).collect()),
            user: User { uid: account.uid, gid: account.gid },
            user_acts_as_root: false,
            home: account.home,
            reference: stored.details().and_then(pinned),
            env,
            workdir: stored.workdir().unwrap_or(Path::new("/")).to_owned(),
        })
    }

    /// The same image, whose user may seem to change owners and ids as root may.
    #[must_use]
    pub fn acting_as_root(self) -> Self {
        Self { user_acts_as_root: true, ..self }
    }

    /// Whether these are the host's files.
    pub fn is_host(&self) -> bool {
        matches!(self.files, ImageFiles::Host { .. })
    }

    /// The name under which a registry has these very files, if they came from one.
    pub fn reference(&self) -> Option<&str> {
        self.reference.as_deref()
    }

    /// The host folders that hold its toolchains. Each is shown at its own path.
    pub fn toolchains(&self) -> &[PathBuf] {
        match &self.files {
            ImageFiles::Host { toolchains } => toolchains,
            ImageFiles::Layers(_) => &[],
        }
    }

    /// `PATH`, `HOME`, `LANG`, `TZ` and the image's own variables.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.env
    }

    /// Who commands run as.
    pub fn user(&self) -> User {
        self.user
    }

    /// Where commands start when there is no project.
    pub fn workdir(&self) -> &Path {
        &self.workdir
    }
}

/// The image's registry name with its digest, since a tag can move. A local OCI layout has none.
fn pinned(images::Details { reference, digest, .. }: &images::Details) -> Option<String> {
    let name = reference.split('@').next().filter(|name| !name.starts_with("oci:"))?;
    Some(format!("{name}@{digest}"))
}

fn base_env(home: &Path) -> BTreeMap<String, String> {
    [("PATH", SYSTEM_PATH), ("HOME", &home.to_string_lossy()), ("LANG", "C.UTF-8"), ("TZ", "UTC")]
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into()
}
