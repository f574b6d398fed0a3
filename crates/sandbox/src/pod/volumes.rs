//! Which `emptyDir`s a pod gets, and where its agent can write to them.

use std::path::{Path, PathBuf};

use sandtest_kubernetes::{Medium, OWN_FOLDER, Volume};

use super::places::{Contents, Kind, Place, unsupported};
use crate::Error;
use crate::plan::WORKSPACE;

const FIXED: &str = "its folders are fixed when it starts";

/// Outermost first.
#[derive(Debug)]
pub(super) struct Volumes(Vec<Volume>);

impl Volumes {
    /// The fewest volumes that hold the first view, since the top of a volume belongs to root and cannot be
    /// removed.
    pub fn for_first(contents: &Contents) -> Self {
        let mut volumes = Self(Vec::new());
        let has_workspace = contents.places.iter().any(|place| place.path.starts_with(WORKSPACE));
        for place in &contents.places {
            let alias = (place.kind == Kind::Project && !has_workspace).then(|| WORKSPACE.into());
            if alias.is_some() || volumes.writable_path(place).is_err() {
                volumes.0.push(Volume { path: place.path.clone(), alias, medium: medium(place.kind) });
            }
        }
        volumes
    }

    pub fn to_vec(&self) -> Vec<Volume> {
        self.0.clone()
    }

    pub fn mount_points(&self) -> Vec<PathBuf> {
        self.0.iter().map(|volume| volume.path.clone()).collect()
    }

    /// The path by which the agent fills a place.
    pub fn writable_path(&self, place: &Place) -> Result<PathBuf, Error> {
        let fits = match (medium(place.kind), self.holder(&place.path)) {
            (Medium::Disk, holder) => holder.is_none_or(|(_, volume)| volume.medium == Medium::Disk),
            (wanted, holder) => {
                holder.is_some_and(|(_, volume)| volume.medium == wanted && volume.path == place.path)
            }
        };
        match self.resolve(&place.path) {
            Some(path) if fits => Ok(path),
            _ => Err(unsupported(format_args!("mount {}", place.path.display()), FIXED)),
        }
    }

    pub fn writable_file_path(&self, path: &Path) -> Result<PathBuf, Error> {
        self.resolve(path).ok_or_else(|| unsupported(format_args!("replace {}", path.display()), FIXED))
    }

    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        match self.holder(path) {
            Some((index, Volume { path: top, medium: Medium::ReadOnly, .. })) => {
                Some(Volume::writable_mount(index).iter().chain(path.strip_prefix(top).ok()?).collect())
            }
            holder => (holder.is_some() || path.starts_with(OWN_FOLDER)).then(|| path.to_owned()),
        }
    }

    fn holder(&self, path: &Path) -> Option<(usize, &Volume)> {
        self.0.iter().enumerate().rfind(|(_, volume)| path.starts_with(&volume.path))
    }
}

fn medium(kind: Kind) -> Medium {
    match kind {
        Kind::Private | Kind::Project | Kind::Shared => Medium::Disk,
        Kind::ReadOnly => Medium::ReadOnly,
        Kind::Memory(size) => Medium::Memory(size),
    }
}
