//! The host files that a stack and its tests are built from, for watch mode.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandtest_store::Store;

use crate::project::{Globs, Project};
use crate::{Plan, Result};

/// The files to watch for edits. Paths are absolute.
#[derive(Debug, Default)]
pub struct Sources {
    /// The project's files that are not ignored, and those that the configuration names even if they are.
    pub files: BTreeSet<PathBuf>,
    /// The folders that hold them, or in which a new one could appear.
    pub folders: BTreeSet<PathBuf>,
}

impl Plan {
    /// Lists the files to watch. It walks the project, so it blocks.
    pub fn sources(&self, store: &Store) -> Result<Sources> {
        let config = &self.config;
        let mut sources = Sources::default();
        if let Some(root) = self.root(store)? {
            let listing = Project::read(&root, config)?.listing;
            sources.files.extend(listing.files.iter().map(|file| root.join(file)));
            sources.folders.extend(listing.folders.iter().map(|folder| root.join(folder)));
        }
        let env_files = config.services.values().filter_map(|service| service.env_file.as_ref());
        let named = self.file.iter().chain(&config.network.stubs).chain(env_files).cloned();
        for file in named.chain(Globs::new(&config.dir, &config.tests.files)?.files()?) {
            sources.add(&file);
        }
        Ok(sources)
    }
}

impl Sources {
    /// Adds a file, which need not exist yet.
    pub fn add(&mut self, file: &Path) {
        self.folders.extend(file.ancestors().skip(1).find(|folder| folder.is_dir()).map(Path::to_owned));
        self.files.insert(file.to_owned());
    }
}
