//! Images in a folder in OCI's layout, as `skopeo copy` and `docker save` write it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Fault;
use super::digest::Digest;
use super::manifest::{self, Descriptor, Document, MAX_DOCUMENT_BYTES, MEDIA_TYPES};
use crate::error::During;

/// The annotations that name an image. `docker save` puts only the tag into the first.
const NAMES: [&str; 2] = ["org.opencontainers.image.ref.name", "io.containerd.image.name"];
const MAX_LISTED: usize = 50;

pub(super) struct Layout(PathBuf);

impl Layout {
    /// The layout in `dir`, and its manifest or index for `tag`. With no tag, it must hold one image.
    pub(super) fn open(dir: &Path, tag: Option<&str>) -> Result<(Self, Descriptor), Fault> {
        let index = read_capped(&dir.join("index.json")).map_err(|error| Fault::Unsuitable {
            path: dir.to_owned(),
            reason: format!("is not an OCI layout: index.json: {error}"),
        })?;
        let mut manifests = manifest::parse::<Document>(&index, "index.json")?.manifests.unwrap_or_default();
        manifests.retain(|it| it.media_type.is_empty() || MEDIA_TYPES.contains(&it.media_type.as_str()));
        let Some(image) = image_called(&manifests, tag) else {
            let picks_one = |selector: &&str| image_called(&manifests, Some(selector)).is_some();
            let listed = manifests.iter().take(MAX_LISTED).filter_map(|it| selectors(it).find(picks_one));
            return Err(Fault::NoSuchTag {
                available: BTreeSet::from_iter(listed).into_iter().map(Into::into).collect(),
            });
        };
        Ok((Self(dir.to_owned()), manifest::choose(&image)?.clone()))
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

/// The entries that `selector` picks, or all without one, provided that they are one image: the same
/// manifest, or its builds for each platform.
fn image_called(manifests: &[Descriptor], selector: Option<&str>) -> Option<Vec<Descriptor>> {
    // One image's tag may be another's name, and then the tag counts.
    let is_tag = manifests.iter().any(|it| selectors(it).next() == selector);
    let considered = if is_tag { 1 } else { usize::MAX };
    let is_picked = |it: &&Descriptor| {
        selector.is_none_or(|selector| selectors(it).take(considered).any(|own| own == selector))
    };
    let picked = Vec::from_iter(manifests.iter().filter(is_picked));
    let first = picked.first()?;
    let is_same_image = |it: &&Descriptor| {
        it.digest == first.digest
            || (names(it).eq(names(first)) && it.platform.is_some() && first.platform.is_some())
    };
    picked.iter().all(is_same_image).then(|| picked.iter().copied().cloned().collect())
}

fn names(manifest: &Descriptor) -> impl Iterator<Item = &str> {
    NAMES.iter().filter_map(|key| Some(manifest.annotations.get(*key)?.as_str()))
}

/// The names that select `manifest` as `TAG`. For a whole reference such as `example.com/api:v1`, they are
/// `v1` and `api`.
fn selectors(manifest: &Descriptor) -> impl Iterator<Item = &str> {
    names(manifest).flat_map(|name| name.rsplit('/').take(1).flat_map(|last| last.rsplit(':')))
}

pub(super) fn read_capped(path: &Path) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    File::open(path)?.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut contents)?;
    if contents.len() as u64 > MAX_DOCUMENT_BYTES {
        return Err(io::Error::other(Fault::too_large("it", MAX_DOCUMENT_BYTES)));
    }
    Ok(contents)
}
