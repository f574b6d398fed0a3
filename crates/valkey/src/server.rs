//! One run of the server, in a view of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{InfoDict, ProtocolVersion, cmd, pipe};
use sandtest_resource::{LogSink, ServerProcess};
use sandtest_sandbox::{Command, Image, Mount, MountSource, Sandbox, User, View, ViewSpec};
use sandtest_spec::config::Valkey;

use crate::Installation;
use crate::client::connect;
use crate::error::{Error, Result};

const DATA_FOLDER: &str = "/sandtest/valkey";
/// Long enough to load a large append-only file.
const START_DEADLINE: Duration = Duration::from_secs(120);
const COMMAND_DEADLINE: Duration = Duration::from_secs(120);
const READY_POLL: Duration = Duration::from_millis(1);

/// What every server of one stack has in common.
pub(crate) struct Launcher {
    pub view: View,
    pub command: Command,
    /// Where the server itself listens.
    pub port: u16,
    pub log: Option<LogSink>,
}

impl Launcher {
    /// With a `data_folder` on the host, every write is logged there, and the next server starts with it.
    pub async fn new(
        installation: &Installation,
        sandbox: &Sandbox,
        port: u16,
        data_folder: Option<PathBuf>,
        log: Option<LogSink>,
    ) -> Result<Self> {
        let mut spec = ViewSpec::new(Image::host_system());
        spec.mounts.push(Mount::same_path(installation.package.path()));
        let (folder, append_only) = if data_folder.is_some() { (DATA_FOLDER, "yes") } else { ("/tmp", "no") };
        spec.mounts.extend(data_folder.map(|host| Mount::new(DATA_FOLDER, MountSource::Host(host))));
        let mut command = Command::new([installation.programs.join("valkey-server").display().to_string()]);
        let settings = [
            ["--port", &port.to_string()],
            ["--bind", "127.0.0.1 -::1"],
            ["--appendonly", append_only],
            ["--save", ""],
            ["--loglevel", "warning"],
        ];
        command.argv.extend(settings.into_iter().flatten().map(str::to_owned));
        Ok(Self {
            view: sandbox.view(&spec).await?,
            command: command.cwd(folder).user(User::NOBODY),
            port,
            log,
        })
    }

    /// Starts a server, and returns once it responds to `PING`.
    pub async fn launch(&self) -> Result<ServerProcess> {
        let server = ServerProcess::spawn(&self.view, self.command.clone()).await?;
        let ready = async {
            while let Err(error) = self.ping().await {
                tracing::trace!(%error, "Valkey is not ready yet");
                if let Some(ended) = server.ended() {
                    return Err(Error::Start(ended));
                }
                tokio::time::sleep(READY_POLL).await;
            }
            Ok(())
        };
        tokio::time::timeout(START_DEADLINE, ready).await.map_err(|_| Error::Timeout("starting"))??;
        server.log_to(self.log.clone()).await?;
        Ok(server)
    }

    /// A new connection, since the app may end any that is kept.
    pub async fn connect(&self) -> Result<MultiplexedConnection> {
        connect(self.view.sandbox(), self.port, ProtocolVersion::RESP2, Some(COMMAND_DEADLINE)).await
    }

    /// It goes the app's way, through the relay if there is one.
    async fn ping(&self) -> Result<()> {
        let connection =
            connect(self.view.sandbox(), Valkey::PORT, ProtocolVersion::RESP2, Some(COMMAND_DEADLINE));
        Ok(cmd("PING").exec_async(&mut connection.await?).await?)
    }
}

/// What a dump does not put back: the server's settings and its users.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Settings {
    values: BTreeMap<String, String>,
    users: Vec<String>,
}

impl Settings {
    pub async fn read(connection: &mut MultiplexedConnection) -> Result<Self> {
        let mut both = pipe();
        let (values, users) =
            both.cmd("CONFIG").arg("GET").arg("*").cmd("ACL").arg("LIST").query_async(connection).await?;
        Ok(Self { values, users })
    }
}

/// Counters, at least one of which changes whenever the data does.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Changes([Option<u64>; 3]);

impl Changes {
    pub async fn read(connection: &mut MultiplexedConnection) -> Result<Self> {
        let info: InfoDict = cmd("INFO").arg("persistence").arg("stats").query_async(connection).await?;
        Ok(Self(["rdb_changes_since_last_save", "rdb_saves", "expired_keys"].map(|name| info.get(name))))
    }
}
