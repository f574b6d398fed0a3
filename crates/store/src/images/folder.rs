//! A plain folder as an image. It is used in place, without a copy.

use std::path::Path;

use super::{Fault, Image};
use crate::file_hasher::stamp;
use crate::{Key, Store};

/// Blocks while it looks at every file's size and times.
pub(super) fn open(store: &Store, path: &Path) -> Result<Image, Fault> {
    let unsuitable = |reason: &str| Fault::Unsuitable { path: path.to_owned(), reason: reason.to_owned() };
    let folder = path.canonicalize().map_err(|error| unsuitable(&format!("cannot be opened: {error}")))?;
    if !folder.is_dir() {
        return Err(unsuitable("is not a folder; unpack it first"));
    }
    if folder.join("oci-layout").exists() {
        return Err(unsuitable("is an OCI layout; put `oci:` before it"));
    }
    if store.cache_dir().starts_with(&folder) {
        return Err(unsuitable(
            "holds sandtest's own caches; for this machine's files, use the image `host`",
        ));
    }
    let mut id = Key::builder("folder 1");
    // Unreadable files are skipped, since a sandbox cannot read them either.
    for file in walkdir::WalkDir::new(&folder).sort_by_file_name().into_iter().flatten() {
        if let Ok(metadata) = file.metadata() {
            id.add_path(file.path()).add_key(stamp(&metadata));
        }
    }
    Image::of_folder(folder, id.finish())
}
