//! Images in a folder in OCI's layout, as `skopeo copy` and `docker save` write it.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Fault;
use super::digest::Digest;
use super::manifest::{self, Descriptor, Document, MAX_DOCUMENT_BYTES};
use crate::error::During;

const TAG: &str = "org.opencontainers.image.ref.name";

pub(super) struct Layout(PathBuf);

impl Layout {
    /// The layout in `dir`, and its manifest or index for `tag`. With no tag, it must hold one image.
    pub(super) fn open(dir: &Path, tag: Option<&str>) -> Result<(Self, Descriptor), Fault> {
        let index = read_capped(&dir.join("index.json")).map_err(|error| Fault::Unsuitable {
            path: dir.to_owned(),
            reason: format!("is not an OCI layout: index.json: {error}"),
        })?;
        let mut manifests = manifest::parse::<Document>(&index, "index.json")?.manifests.unwrap_or_default();
        let mut tags: Vec<String> =
            manifests.iter().filter_map(|it| it.annotations.get(TAG)).cloned().collect();
        tags.sort();
        tags.dedup();
        if let Some(tag) = tag {
            // Some tools put the whole reference where the tag belongs.
            let is_it =
                |name: &String| name == tag || name.rsplit_once(':').is_some_and(|(_, end)| end == tag);
            manifests.retain(|manifest| manifest.annotations.get(TAG).is_some_and(is_it));
        }
        let one_image = manifests.windows(2).all(|pair| {
            pair[0].annotations.get(TAG) == pair[1].annotations.get(TAG)
                && pair.iter().all(|it| it.platform.is_some())
        });
        if manifests.is_empty() || !one_image {
            return Err(Fault::NoSuchTag { available: tags });
        }
        Ok((Self(dir.to_owned()), manifest::choose(&manifests)?.clone()))
    }

    pub(super) fn path(&self, digest: &Digest) -> PathBuf {
        let (algorithm, hash) = digest.parts();
        self.0.join("blobs").join(algorithm).join(hash)
    }

    pub(super) fn read(&self, blob: &Descriptor) -> Result<Vec<u8>, Fault> {
        let path = self.path(&blob.digest);
        Ok(read_capped(&path).during("read", &path)?)
    }
}

pub(super) fn read_capped(path: &Path) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    File::open(path)?.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut contents)?;
    if contents.len() as u64 > MAX_DOCUMENT_BYTES {
        return Err(io::Error::other(Fault::too_large("it", MAX_DOCUMENT_BYTES)));
    }
    Ok(contents)
}
