//! Making data folders, and starting a server on one.

use std::time::Duration;

use sandtest_sandbox::{Capture, MountSource, Sandbox, View, Writes};

use crate::client::ADMIN;
use crate::cluster::Cluster;
use crate::kept::{ClusterPaths, Data, KeptFolder};
use crate::reset::SNAPSHOT_FOLDER;
use crate::server::{self, DATA_FOLDER, OnCrash, Server};
use crate::trace::Recorder;
use crate::{Definition, Error, LogSink, SOCKET_FOLDER, psql, settings};

const SNAPSHOT_SHARE: &str = "postgres-snapshots";

/// For copying a large database.
pub(super) const COPY_SECONDS: u64 = 600;

/// What every server of one database has in common.
pub(super) struct Launcher {
    pub definition: Definition,
    pub sandbox: Sandbox,
    pub kept: Option<KeptFolder>,
    pub log: Option<LogSink>,
    pub takes_snapshots: bool,
}

impl Launcher {
    /// A view of `cluster` and of the snapshot folder.
    pub async fn open_view(&self, cluster: MountSource) -> Result<View, Error> {
        let snapshots = match &self.kept {
            Some(kept) => kept.snapshot_folder()?,
            None => MountSource::Shared(SNAPSHOT_SHARE.into()),
        };
        server::open_view(&self.definition, &self.sandbox, cluster, Some(snapshots)).await
    }

    /// Makes a data folder from the one at `source`, and returns its name.
    ///
    /// Kept data is a copy rather than a layer over the cache, since `fsync` does nothing in our overlays.
    pub async fn copy_data(&self, view: &View, source: &str, generation: u64) -> Result<String, Error> {
        let name = format!("data-{generation}");
        let (files, path) = (view.files(), in_snapshot_folder(&name));
        remove_leftover(view, &name).await?;
        files.copy(source, &path).await?;
        self.sync(&name).await.map(|()| name)
    }

    /// Makes a base backup of the running server, and returns its name.
    pub async fn back_up(&self, view: &View, generation: u64) -> Result<String, Error> {
        let name = format!("backup-{generation}");
        remove_leftover(view, &name).await?;
        let mut command = server::command(&self.definition.build, "pg_basebackup");
        // A replication slot would outlast the program by a moment, and be mistaken for the app's.
        command.argv.extend(["--checkpoint=fast", "--no-manifest", "--no-slot", "--no-sync"].map(Into::into));
        command.argv.push(format!("--dbname=host={SOCKET_FOLDER} user={ADMIN}"));
        command.argv.push(format!("--pgdata={}", in_snapshot_folder(&name)));
        let output = view.output(command, Capture::within(Duration::from_secs(COPY_SECONDS))).await?;
        if !output.success() {
            return Err(psql::program_failed("pg_basebackup", &output));
        }
        self.sync(&name).await.map(|()| name)
    }

    async fn sync(&self, name: &str) -> Result<(), Error> {
        match &self.kept {
            Some(kept) => kept.sync(name).await,
            None => Ok(()),
        }
    }

    /// Like [`copy_data`](Self::copy_data), from a cluster that the cache has only because a stack of format 1 lay over it.
    pub async fn copy_earlier_data(
        &self,
        paths: &ClusterPaths,
        writes: Writes,
        generation: u64,
    ) -> Result<String, Error> {
        let Some(cluster) = self.reopen(paths)? else {
            return Err(Error::Unusable {
                place: "postgres".into(),
                problem: format!("this data lies over {}, which is gone", paths[1].display()),
                help:
                    "put that folder back; or `sandtest down` deletes the stack with its data and snapshots"
                        .into(),
            });
        };
        let view = self.open_view(cluster.mount(writes)).await?;
        let copied = self.copy_data(&view, DATA_FOLDER, generation).await;
        view.close(Duration::ZERO).await?;
        copied
    }

    /// The cluster at these paths, if the cache still has it.
    pub fn reopen(&self, [empty, migrated]: &ClusterPaths) -> Result<Option<Cluster>, Error> {
        let store = &self.definition.store;
        Ok(store
            .reopen(empty)?
            .zip(store.reopen(migrated)?)
            .map(|(empty, migrated)| Cluster { empty, migrated }))
    }

    /// Starts a server on `data`.
    pub async fn launch(
        &self,
        view: &View,
        data: &Data,
        recorder: impl Fn() -> Option<Recorder>,
    ) -> Result<Server, Error> {
        let config = &self.definition.config;
        let mut arguments = Vec::new();
        if let Some(folder) = &data.folder {
            let path = in_snapshot_folder(folder);
            server::remove_stale_lock(view, &path).await?;
            arguments.extend(["-D".into(), path]);
        }
        if self.takes_snapshots {
            arguments.extend(settings::for_snapshots(config));
        }
        let mut on_crash = OnCrash::Exit;
        if self.kept.is_some() {
            arguments.extend(settings::durable(config));
            on_crash = OnCrash::Recover;
        }
        let start = || {
            Server::start_with(
                &self.definition,
                view.clone(),
                on_crash,
                arguments.clone(),
                self.log.clone(),
                recorder(),
            )
        };
        match start().await {
            // Recovery fails on an unlogged table whose creation was interrupted, and succeeds on the second try.
            Err(Error::Program { output, .. }) if output.iter().any(|line| line.ends_with("File exists")) => {
                start().await
            }
            started => started,
        }
    }
}

/// The path at which the server sees one of the snapshot folder's entries.
pub(super) fn in_snapshot_folder(name: &str) -> String {
    format!("{SNAPSHOT_FOLDER}/{name}")
}

/// Removes a folder that a killed process was making, and that no record names.
async fn remove_leftover(view: &View, name: &str) -> Result<(), Error> {
    match view.files().remove_all(in_snapshot_folder(name)).await {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => Ok(removed?),
    }
}
