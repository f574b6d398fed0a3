use std::path::{Path, PathBuf};

use super::Fault;
use super::digest::Digest;
use super::layout::Layout;
use super::manifest::{Descriptor, MAX_DOCUMENT_BYTES};
use super::registry::Registry;
use crate::Bar;

/// Where an image's blobs come from.
pub(super) enum Origin {
    Registry(Box<Registry>),
    Layout(Layout),
}

impl Origin {
    /// A manifest or index, verified.
    pub(super) async fn manifest(&self, manifest: &Descriptor) -> Result<Vec<u8>, Fault> {
        match self {
            Self::Registry(registry) => registry.manifest_by_digest(&manifest.digest).await,
            Self::Layout(_) => self.document(manifest).await,
        }
    }

    /// A small blob, verified.
    pub(super) async fn document(&self, blob: &Descriptor) -> Result<Vec<u8>, Fault> {
        if blob.size > MAX_DOCUMENT_BYTES {
            return Err(Fault::too_large("its manifest or configuration", MAX_DOCUMENT_BYTES));
        }
        let contents = match self {
            Self::Registry(registry) => registry.read(blob).await?,
            Self::Layout(layout) => layout.read(blob)?,
        };
        verified(contents, &blob.digest)
    }

    /// A file that holds `layer`, not yet verified: the origin's own, or a download at `download_to`.
    pub(super) async fn layer(
        &self,
        layer: &Descriptor,
        download_to: &Path,
        bar: &Bar,
    ) -> Result<PathBuf, Fault> {
        match self {
            Self::Registry(registry) => {
                registry.download(layer, download_to, bar).await.map(|()| download_to.to_owned())
            }
            Self::Layout(layout) => {
                bar.advance(layer.size);
                Ok(layout.path(&layer.digest))
            }
        }
    }
}

pub(super) fn verified(contents: Vec<u8>, digest: &Digest) -> Result<Vec<u8>, Fault> {
    match digest.matches(contents.as_slice()) {
        Ok(true) => Ok(contents),
        _ => Err(Fault::Damaged { digest: digest.to_string() }),
    }
}
