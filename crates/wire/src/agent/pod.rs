//! Requests for an agent in a pod. That agent cannot mount, so its views are plain folders.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{User, ViewId};

/// The agent's path in a pod. As `argv[0]`, it tells the binary to run as a pod's agent.
pub const PROGRAM: &str = "/sandtest/agent/sandtest";
/// Where the host writes the archives that a [`Folder`] names.
pub const ARCHIVES: &str = "/sandtest/archives";
/// The view that exists from the start, through which the host uploads the archives.
pub const FIRST_VIEW: ViewId = ViewId(0);
/// The exit code of a container whose client did not connect in time.
pub const UNCLAIMED: u8 = 75;

/// A request that any other agent refuses.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Fills folders, and makes a view that holds them. Gives [`ViewId`].
    CreateView(PodView),
    /// Applies the changes in a view's archives to its folders, and keeps what has been written there. Gives a list
    /// of [`Overridden`].
    UpdateFolders(PodView),
    /// Gives the [`CgroupLimits`] that the kernel shows.
    CgroupLimits,
}

/// A view in a pod: some folders, and a group of processes.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PodView {
    /// The view whose folders, user and launcher it takes over. It may fill those folders again.
    pub base: Option<ViewId>,
    /// Outermost first.
    pub folders: Vec<Folder>,
    /// Paths and contents to write once the folders are filled.
    pub files: Vec<(PathBuf, String)>,
    /// Where the pod's volumes are mounted. Emptying a folder stops at these.
    pub mount_points: Vec<PathBuf>,
    /// The user that commands may ask for. They run as the pod's only user all the same.
    pub user: Option<User>,
    /// What starts its programs, if they do not fit the image's C library.
    pub launcher: Option<Launcher>,
}

/// A folder, and what it starts with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Folder {
    /// Where the agent can write to it.
    pub path: PathBuf,
    /// Names of zstd-compressed tar files in [`ARCHIVES`].
    pub archives: Vec<String>,
    /// Whether views share it as it is. Otherwise it belongs to one view, and is restored for the next.
    pub shared: bool,
}

/// The files of one folder that had been written in the pod, and that an update has replaced or removed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Overridden {
    /// Their paths in the pod.
    pub paths: Vec<PathBuf>,
    /// The folder in the pod that has their earlier versions.
    pub backup: PathBuf,
}

/// A dynamic loader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launcher {
    /// What comes before a command's own arguments.
    pub argv: Vec<String>,
    /// Variables to add.
    pub env: Vec<(String, String)>,
}

/// The limits of the agent's cgroup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CgroupLimits {
    /// In bytes.
    pub memory: Option<u64>,
    /// In thousandths of a core.
    pub millicores: Option<u64>,
}
