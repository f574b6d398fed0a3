//! The views of the services that have an image of their own.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use sandtest_sandbox::{Derive, Layer, Sandbox, View, ViewSpec, Writes};
use tokio::sync::Mutex;

use crate::Result;

/// Each view outlives the runs of its service, so that the service finds its files again.
#[derive(Default)]
pub(crate) struct OwnViews {
    /// The host folder with a layer for each service, if their writes outlive the sandbox.
    layers: Option<PathBuf>,
    open: Mutex<HashMap<String, View>>,
}

impl OwnViews {
    pub fn new(layers: Option<PathBuf>) -> Self {
        Self { layers, open: Mutex::default() }
    }

    /// A view for one run of the service `name`, with the project as it is now.
    pub async fn for_run(&self, sandbox: &Sandbox, name: &str, spec: &ViewSpec) -> Result<View> {
        let mut open = self.open.lock().await;
        let Some(base) = open.get(name) else {
            let writes = self
                .layers
                .as_ref()
                .map_or(Writes::Discard, |folder| Writes::Keep(Layer::at(folder.join(name))));
            let base = sandbox.view(&ViewSpec { writes, ..spec.clone() }).await?;
            return Ok(open.entry(name.to_owned()).or_insert(base).derive(&Derive::default()).await?);
        };
        let mut mounts = spec.mounts.clone();
        mounts.retain(|mount| {
            spec.project.as_ref().is_some_and(|project| mount.target.starts_with(&project.path))
        });
        Ok(base.derive(&Derive { project: spec.project.clone(), mounts, ..Derive::default() }).await?)
    }

    /// Has each service start on its image's own files next, unless its writes are kept.
    pub async fn close(&self) -> Result<()> {
        for (_, view) in self.open.lock().await.drain() {
            view.close(Duration::ZERO).await?;
        }
        Ok(())
    }
}
