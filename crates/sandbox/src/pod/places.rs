//! Turns a description of a view into folders to copy, and refuses what only a mount could do.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandtest_store::unpack::Merged;
use sandtest_wire::agent::Context;

use super::pack::Tree;
use crate::image::ImageFiles;
use crate::{
    Derive, Error, ExtraFile, Image, Layer, Mount, MountSource, Project, ProjectWrites, ViewSpec, Writes,
};

/// Writable in every pod, as the home folder is.
const SCRATCH: [&str; 3] = ["/run", "/tmp", "/var/tmp"];
const NO_MOUNTS: &str = "it has no mounts or namespaces of its own";
const NO_WAY_BACK: &str = "it gets copies, and its writes never come back";

/// What a view puts in a pod.
#[derive(Debug, Default)]
pub(super) struct Contents {
    /// Outermost first.
    pub places: Vec<Place>,
    pub files: Vec<ExtraFile>,
}

/// A folder in a pod, and the files that it starts with.
#[derive(Debug)]
pub(super) struct Place {
    pub path: PathBuf,
    pub kind: Kind,
    pub tree: Tree,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Private,
    Project,
    Shared,
    ReadOnly,
    Memory(Option<u64>),
}

pub(super) fn unsupported(what: impl Display, why: impl Display) -> Error {
    Error::Backend(format!("a pod cannot {what}: {why}"))
}

/// The name by which a node pulls exactly this image.
pub(super) fn reference(image: &Image) -> Result<&str, Error> {
    let why = "a node pulls its images, so push it to a registry";
    image.reference().ok_or_else(|| unsupported("run an image from this machine's disk", why))
}

impl Contents {
    /// A view of the host's system with no project is allowed: the pod gets only its mounts, and runs their
    /// programs on the host's C library.
    pub fn of_view(spec: &ViewSpec) -> Result<Self, Error> {
        require_discard(&spec.writes)?;
        let mut contents = Self::new(spec.project.as_ref(), &spec.mounts, &spec.layers, &spec.files)?;
        match &spec.image.files {
            ImageFiles::Layers(layers) => contents.add_system(spec, layers)?,
            ImageFiles::Host { toolchains } if toolchains.is_empty() && spec.project.is_none() => {}
            ImageFiles::Host { .. } => {
                return Err(unsupported("show `image = \"host\"`", "name an image in a registry"));
            }
        }
        Ok(contents.ordered())
    }

    pub fn of_derived(changes: &Derive) -> Result<Self, Error> {
        match changes {
            Derive { offline: true, .. } => Err(unsupported("take a view's network away", NO_MOUNTS)),
            Derive { read_only: true, .. } => Err(unsupported("make a view read-only", NO_MOUNTS)),
            Derive { project, mounts, layers, files, .. } => {
                Self::new(project.as_ref(), mounts, layers, files).map(Self::ordered)
            }
        }
    }

    fn new(
        project: Option<&Project>,
        mounts: &[Mount],
        layers: &[Layer],
        files: &[ExtraFile],
    ) -> Result<Self, Error> {
        let project = project.map(|project| Place::of_project(project, layers));
        let places = project.into_iter().chain(mounts.iter().map(|mount| Place::of_mount(mount, layers)));
        Ok(Self { places: places.collect::<Result<_, _>>()?, files: files.to_vec() })
    }

    /// Adds those folders of the image that have to be writable, each with what the image has there.
    fn add_system(&mut self, spec: &ViewSpec, image: &[PathBuf]) -> Result<(), Error> {
        let stack = image.iter().cloned().chain(existing(spec.layers.iter().map(Layer::root)));
        let (stack, image) = (stack.collect::<Vec<_>>(), Merged::root(image.iter().map(PathBuf::as_path)));
        let mode = |path: &Path| image.follow(path).ok().flatten().map(|found| found.metadata.mode());

        let workdir = Some(spec.image.workdir()).filter(|dir| spec.project.is_none() || mode(dir).is_none());
        let usual = SCRATCH.map(Path::new).into_iter().chain([spec.image.home.as_path()]).chain(workdir);
        let mut folders: Vec<_> =
            usual.chain(spec.files.iter().filter_map(|file| file.path.parent())).collect();
        // The pod's user is not root, and must get through to each folder.
        let above = self.paths().chain(folders.iter().copied()).flat_map(|path| path.ancestors().skip(1));
        let closed: Vec<_> = above.filter(|path| mode(path).is_some_and(|mode| mode & 0o001 == 0)).collect();
        folders.extend(closed);
        folders.retain(|path| path.parent().is_some() && !path.starts_with("/dev") && !self.covers(path));
        folders.sort_unstable();
        folders.dedup_by(|later, earlier| later.starts_with(*earlier));

        let place = |path: &Path| {
            let tree = Tree { inside: path.to_owned(), ..Tree::of(stack.clone()) };
            Place { path: path.to_owned(), kind: Kind::Private, tree }
        };
        let places: Vec<_> = folders.into_iter().map(place).collect();
        self.places.extend(places);
        existing(spec.layers.iter().map(Layer::root))
            .try_for_each(|layer| self.check_changes_are_copied(&layer, Path::new("/"), &image))
    }

    /// Checks that all of a layer's changes beneath `folder` lie in places that the pod gets a copy of.
    fn check_changes_are_copied(&self, changes: &Path, folder: &Path, image: &Merged) -> Result<(), Error> {
        let reading = || format!("read {}", changes.display());
        for entry in fs::read_dir(changes).context(reading())? {
            let entry = entry.context(reading())?;
            let path = folder.join(entry.file_name());
            if self.covers(&path) {
                continue;
            }
            // A layer also has the folders that merely lead to a change or to a mount.
            let is_folder = entry.file_type().context(reading())?.is_dir();
            if is_folder {
                self.check_changes_are_copied(&entry.path(), &path, image)?;
            }
            let is_in_image =
                image.follow(&path).context(reading())?.is_some_and(|found| found.metadata.is_dir());
            if !(is_folder && (is_in_image || self.paths().any(|place| place.starts_with(&path)))) {
                let what = format_args!("take what set-up wrote to {}", path.display());
                return Err(unsupported(
                    what,
                    "it may write to the project and the home folder; build the rest into the image",
                ));
            }
        }
        Ok(())
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.places.iter().map(|place| place.path.as_path())
    }

    fn covers(&self, path: &Path) -> bool {
        self.paths().any(|place| path.starts_with(place))
    }

    /// Of two places at one path the later counts, and none brings files for another that lies inside it.
    fn ordered(mut self) -> Self {
        self.places.reverse();
        self.places.sort_by(|a, b| a.path.cmp(&b.path));
        self.places.dedup_by(|a, b| a.path == b.path);
        let paths: Vec<_> = self.paths().map(Path::to_owned).collect();
        for Place { path, tree, .. } in &mut self.places {
            let inner = paths
                .iter()
                .filter(|inner| *inner != path)
                .filter_map(|inner| inner.strip_prefix(&path).ok());
            tree.left_out = inner.map(Path::to_owned).collect();
        }
        self
    }
}

impl Place {
    fn of_project(project: &Project, layers: &[Layer]) -> Result<Self, Error> {
        match &project.writes {
            ProjectWrites::Private(writes) => require_discard(writes)?,
            ProjectWrites::Shared => return Err(unsupported("have `writes = \"shared\"`", NO_WAY_BACK)),
        }
        let stack = [project.path.clone()].into_iter().chain(existing(layers.iter().map(Layer::project)));
        let hidden = project.hide.iter().map(|path| project.path.join(path)).collect();
        let tree = Tree { hidden, ..Tree::of(stack.collect()) };
        Ok(Self { path: project.path.clone(), kind: Kind::Project, tree })
    }

    fn of_mount(mount: &Mount, layers: &[Layer]) -> Result<Self, Error> {
        let target = mount.target.display();
        let copied = if mount.read_only { Kind::ReadOnly } else { Kind::Private };
        let (kind, stack) = match &mount.source {
            _ if mount.no_exec => {
                return Err(unsupported(format_args!("refuse to run programs in {target}"), NO_MOUNTS));
            }
            MountSource::Host(_) if !mount.read_only => {
                return Err(unsupported(format_args!("write to the host through {target}"), NO_WAY_BACK));
            }
            MountSource::Host(path) if !path.is_dir() => {
                return Err(unsupported(format_args!("mount a single file at {target}"), "mount its folder"));
            }
            MountSource::Host(path) => (copied, vec![path.clone()]),
            MountSource::Private(folders, writes) => {
                require_discard(writes)?;
                let changes = layers.iter().map(|layer| layer.mounted_at(&mount.target));
                (copied, folders.iter().cloned().chain(existing(changes)).collect())
            }
            MountSource::Shared(_) | MountSource::Memory(_) if mount.read_only => {
                (Kind::ReadOnly, Vec::new())
            }
            MountSource::Shared(_) => (Kind::Shared, Vec::new()),
            MountSource::Memory(size) => (Kind::Memory(*size), Vec::new()),
            MountSource::Base(_) | MountSource::Device(_) | MountSource::EmptyFile => {
                return Err(unsupported(format_args!("mount {target}"), NO_MOUNTS));
            }
        };
        Ok(Self { path: mount.target.clone(), kind, tree: Tree::of(stack) })
    }
}

fn require_discard(writes: &Writes) -> Result<(), Error> {
    match writes {
        Writes::Discard => Ok(()),
        Writes::Keep(_) => Err(unsupported("keep a layer", NO_WAY_BACK)),
    }
}

fn existing(folders: impl Iterator<Item = PathBuf>) -> impl Iterator<Item = PathBuf> {
    folders.filter(|folder| folder.exists())
}
