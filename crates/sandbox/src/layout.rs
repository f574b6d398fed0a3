//! What a view holds, as plain data.

use std::path::{Path, PathBuf};

use crate::Image;

/// A whole file tree for processes to run in.
#[derive(Clone, Debug)]
pub struct ViewSpec {
    /// The system files.
    pub image: Image,
    /// What earlier views wrote, oldest first.
    pub layers: Vec<Layer>,
    /// Where writes outside the project and the mounts go.
    pub writes: Writes,
    /// The user's code.
    pub project: Option<Project>,
    /// More folders, in any order.
    pub mounts: Vec<Mount>,
    /// Files to put over the rest. They never reach the host or a kept layer.
    pub files: Vec<ExtraFile>,
}

impl ViewSpec {
    /// The image alone, with writes thrown away.
    pub fn new(image: Image) -> Self {
        Self {
            image,
            layers: Vec::new(),
            writes: Writes::Discard,
            project: None,
            mounts: Vec::new(),
            files: Vec::new(),
        }
    }
}

/// How a view differs from the one that it is derived from. All other files are shared between them.
///
/// With no difference at all, it is a way to tell a group of processes from the rest.
#[derive(Clone, Debug, Default)]
pub struct Derive {
    /// Makes the base view's files read-only. What is mounted here may still be writable.
    pub read_only: bool,
    /// Mounts the project afresh, which also covers the base's mounts inside it.
    pub project: Option<Project>,
    /// What earlier views wrote, oldest first, for `project`.
    pub layers: Vec<Layer>,
    /// More folders, in any order.
    pub mounts: Vec<Mount>,
    /// Files to put over the rest. Outside `project` and private `mounts`, each must exist already.
    pub files: Vec<ExtraFile>,
    /// Gives its processes an empty network, without even the sandbox's loopback.
    pub offline: bool,
}

/// Where changes to layered files go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Writes {
    /// They end with the sandbox.
    #[default]
    Discard,
    /// They are added to this layer, which only one open view may write to.
    Keep(Layer),
}

/// A host folder with the changes that a view made, in overlayfs's form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer(PathBuf);

impl Layer {
    /// The layer in this folder, which may be empty.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// Its changes to the project.
    pub fn project(&self) -> PathBuf {
        self.part(&Part::Project)
    }

    /// Its changes outside the project, the host's toolchains and the mounts.
    pub fn root(&self) -> PathBuf {
        self.part(&Part::Root)
    }

    /// Its changes to the toolchain or private mount at `target`.
    pub fn mounted_at(&self, target: &Path) -> PathBuf {
        self.part(&Part::At(target))
    }

    /// The kernel's working space, which can be removed once the view is closed.
    pub fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    pub(crate) fn part(&self, part: &Part<'_>) -> PathBuf {
        self.0.join(part.name())
    }
}

/// Each overlay mount of a view has a folder of its own in a layer.
pub(crate) enum Part<'a> {
    Root,
    Project,
    At(&'a Path),
}

impl Part<'_> {
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Root => "root".to_owned(),
            Self::Project => "project".to_owned(),
            Self::At(target) => {
                format!("at-{:.32}", blake3::hash(target.as_os_str().as_encoded_bytes()).to_hex().as_str())
            }
        }
    }
}

/// The user's code, shown at its own path and at `/workspace`.
#[derive(Clone, Debug)]
pub struct Project {
    /// Its folder on the host: absolute, with no links in it.
    pub path: PathBuf,
    /// Files and folders to leave out, relative to `path`. What a layer has there still shows.
    pub hide: Vec<PathBuf>,
    /// Where writes to it go.
    pub writes: ProjectWrites,
    /// Whether private writes go through `/workspace` alone, and its own path shows an empty folder.
    pub only_at_workspace: bool,
}

/// Whether a view can change the checkout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProjectWrites {
    /// No: the view's layers lie over it, and writes go here.
    Private(Writes),
    /// Yes. Layers do not apply, and hidden paths only look empty.
    Shared,
}

/// A folder or file at a path of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// Where it appears: an absolute path.
    pub target: PathBuf,
    /// What appears there.
    pub source: MountSource,
    /// Refuses writes. Nothing inside can undo that.
    pub read_only: bool,
    /// Refuses to run programs from it.
    pub no_exec: bool,
}

impl Mount {
    /// A writable mount.
    pub fn new(target: impl Into<PathBuf>, source: MountSource) -> Self {
        Self { target: target.into(), source, read_only: false, no_exec: false }
    }

    /// A host folder at its own path, read-only.
    pub fn same_path(folder: &Path) -> Self {
        Self::new(folder, MountSource::Host(folder.to_owned())).read_only()
    }

    /// The same, but read-only.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }
}

/// What a [`Mount`] shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MountSource {
    /// A host file or folder itself: writes reach the host.
    Host(PathBuf),
    /// A device of the host.
    Device(PathBuf),
    /// Host folders, lowest first, which writes leave alone. The view's layers apply to it too.
    Private(Vec<PathBuf>, Writes),
    /// A throwaway folder that is the same in every view which mounts this name.
    Shared(String),
    /// An empty folder in memory, with a size limit in bytes.
    Memory(Option<u64>),
    /// In a derived view, a path as the base view has it.
    Base(PathBuf),
    /// An empty file.
    EmptyFile,
}

/// A text file that a view shows in place of what its layers have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtraFile {
    /// An absolute path with no link among its folders.
    pub path: PathBuf,
    /// What it holds.
    pub contents: String,
}
