//! The files that Postgres sees: the host's system, its build and its cluster, whatever the app's image.

use sandtest_sandbox::{Command, ExtraFile, Image, Mount, MountSource, Sandbox, User, View, ViewSpec};

use crate::build::Build;
use crate::reset::SNAPSHOT_FOLDER;
use crate::{Definition, Error, SOCKET_FOLDER, SOCKET_SHARE, preset, settings};

/// Holds the data folder, which Postgres wants to be private to it.
pub(crate) const CLUSTER_FOLDER: &str = "/sandtest/cluster";
pub(crate) const DATA_FOLDER: &str = "/sandtest/cluster/data";

pub(crate) async fn open_view(
    definition: &Definition,
    sandbox: &Sandbox,
    cluster: MountSource,
    snapshots: Option<MountSource>,
) -> Result<View, Error> {
    let build = &definition.build;
    let mut spec = ViewSpec::new(Image::host_system());
    spec.mounts.push(Mount::new(CLUSTER_FOLDER, cluster));
    spec.mounts.push(Mount::new(SOCKET_FOLDER, MountSource::Shared(SOCKET_SHARE.into())));
    spec.mounts.extend(snapshots.map(|source| Mount::new(SNAPSHOT_FOLDER, source)));
    spec.files.push(ExtraFile { path: settings::HBA_FILE.into(), contents: settings::HBA.into() });
    if let Some(prefix) = &build.prefix {
        // An overlay, so that the preset's extension shims can be added to it.
        let source = MountSource::Private(vec![prefix.path().into()], Default::default());
        spec.mounts.push(Mount::new(prefix.path(), source).read_only());
    }
    let shims = preset::extension_files(definition.config.preset).into_iter();
    spec.files
        .extend(shims.map(|(name, contents)| ExtraFile { path: build.extensions.join(name), contents }));
    Ok(sandbox.view(&spec).await?)
}

/// Removes a killed server's lock file, since its process id is likely to be another process's in a new sandbox.
pub(crate) async fn remove_stale_lock(view: &View, data: &str) -> Result<(), Error> {
    match view.files().remove(format!("{data}/postmaster.pid")).await {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => Ok(removed?),
    }
}

/// One of the build's programs. Postgres refuses to run as root.
pub(crate) fn command(build: &Build, program: &str) -> Command {
    let variables = [("PGDATA", DATA_FOLDER), ("HOME", "/tmp")];
    let command = Command::new([build.program(program)]).envs(variables).cwd("/tmp").user(User::NOBODY);
    Command { merge_stderr: true, ..command }
}
