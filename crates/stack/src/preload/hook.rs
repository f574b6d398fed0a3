//! The Python code that a preloaded service runs first. `python/sitecustomize.py` describes the files in its folder.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::try_join_all;
use sandtest_sandbox::{Command, View};

use super::Environment;
use crate::Result;

const SOURCES: [(&str, &str); 6] = [
    ("sitecustomize.py", include_str!("python/sitecustomize.py")),
    ("sandtest_handover.py", include_str!("python/sandtest_handover.py")),
    ("sandtest_imports.py", include_str!("python/sandtest_imports.py")),
    ("sandtest_library.py", include_str!("python/sandtest_library.py")),
    ("sandtest_patches.py", include_str!("python/sandtest_patches.py")),
    ("sandtest_preload.py", include_str!("python/sandtest_preload.py")),
];

/// The hook of one service.
#[derive(Clone)]
pub(crate) struct Hook {
    pub(super) service: String,
    pub(super) folder: PathBuf,
    /// How long the service may take to start.
    pub(super) timeout: Duration,
}

impl Hook {
    /// `index` is the service's place in the configuration.
    pub fn new(index: usize, service: &str, timeout: Duration) -> Self {
        Self { service: service.to_owned(), folder: folder(index).into(), timeout }
    }

    pub(super) async fn install(&self, view: &View, environment: &Environment) -> Result<()> {
        let list = |paths: &[PathBuf]| {
            paths.iter().map(|path| path.as_os_str().as_encoded_bytes()).collect::<Vec<_>>().join(&0)
        };
        let (files, project, layers) = (view.files(), list(&environment.project), list(&environment.layers));
        files.create_dir_all(&self.folder).await?;
        let sources = SOURCES.map(|(name, text)| (name, text.as_bytes()));
        let all = sources.into_iter().chain([("project", &*project), ("layers", &*layers)]);
        try_join_all(all.map(|(name, contents)| files.write(self.folder.join(name), contents))).await?;
        Ok(())
    }
}

/// Has each Python that `command` starts load the hook of the service with this `index`.
pub(crate) fn add_to_python_path(command: &mut Command, index: usize) {
    let own = command.env.remove("PYTHONPATH").filter(|path| !path.is_empty());
    command.env.insert("PYTHONPATH".into(), Vec::from_iter([folder(index)].into_iter().chain(own)).join(":"));
}

/// It has a number for a name, since the path of a socket must be short.
fn folder(index: usize) -> String {
    format!("/run/sandtest/preload/{index}")
}
