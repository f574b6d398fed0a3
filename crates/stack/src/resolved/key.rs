//! A key for everything that a cached step sees besides the project and its own variables.

use std::path::{Path, PathBuf};

use sandtest_sandbox::MountSource;
use sandtest_store::{Key, KeyBuilder};
use walkdir::WalkDir;

use super::Resolved;
use crate::project::add_stamp;

/// Files that change whenever the host's package manager has done something.
const PACKAGE_DATABASES: [&str; 6] = [
    "/etc/ld.so.cache",
    "/etc/os-release",
    "/lib/apk/db/installed",
    "/usr/lib/sysimage/rpm/rpmdb.sqlite",
    "/var/lib/dpkg/status",
    "/var/lib/pacman/local",
];

impl Resolved {
    /// Computes the key. It reads the metadata of every file in a read-only mount, so it blocks.
    pub fn key(&self) -> Key {
        self.key_at(self.root.as_deref().unwrap_or(Path::new("")))
    }

    /// The key for a step that sees the project at `root`.
    pub fn key_at(&self, root: &Path) -> Key {
        let mut key = Key::builder("inputs 1");
        let user = self.image.user();
        key.add(std::env::consts::ARCH).add(format!("{}:{}", user.uid, user.gid));
        key.add_path(root);
        key.add_all(self.packages.iter().map(|packages| packages.id().to_string()));
        key.add_all(self.config().sandbox.cache.iter().map(|folder| folder.as_os_str().as_encoded_bytes()));
        key.add_all(self.plan.options.layers.iter().map(|layer| layer.as_os_str().as_encoded_bytes()));
        match &self.stored_image {
            Some(image) => drop(key.add_key(image.id())),
            None => self.add_host(&mut key),
        }
        for mount in self.read_only_mounts() {
            key.add_path(&mount.target);
            if let MountSource::Host(tree) = &mount.source {
                // Listing errors are ignored, since the step cannot read those files either.
                for entry in WalkDir::new(tree).sort_by_file_name().into_iter().flatten() {
                    add_stamp(&mut key, entry.path(), entry.metadata().ok());
                }
            }
        }
        key.finish()
    }

    /// Adds the stamps of the host's package databases and program folders. Installing or upgrading a program
    /// changes one of them.
    fn add_host(&self, key: &mut KeyBuilder) {
        let programs = self.image.env().get("PATH").into_iter().flat_map(std::env::split_paths);
        let toolchains = self.image.toolchains().iter().flat_map(|folder| {
            // What rustup has installed, and which of those is the default.
            ["bin", "toolchains", "settings.toml"].map(|name| folder.join(name))
        });
        for path in PACKAGE_DATABASES.map(PathBuf::from).into_iter().chain(programs).chain(toolchains) {
            if self.root.as_ref().is_none_or(|root| !path.starts_with(root)) {
                add_stamp(key, &path, path.metadata().ok());
            }
        }
    }
}
