//! A launcher's connection to one container, through the broker.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use sandtest_wire::launcher::{PROTOCOL, SessionRequest};
use sandtest_wire::{Client, Stream, receive, send};
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use crate::broker;
use crate::engine::Engine;
use crate::error::{During, Error, Result};
use crate::installation::Installation;
use crate::shares::Shares;

/// A broker may leave just as we connect.
const ATTEMPTS: usize = 3;
pub(crate) const TALK: &str = "talk to the helper container";

pub(crate) struct Session(Client);

impl Session {
    /// Connects to the container with these shares, and starts whatever is not running.
    pub async fn open(installation: &Installation, shares: &Shares) -> Result<Self> {
        for _ in 0..ATTEMPTS {
            let mut broker = match UnixStream::connect(installation.file("sock")).await {
                Ok(broker) => broker,
                Err(_) => start_broker(installation).await?,
            };
            let greet = async {
                send(&mut broker, shares).await?;
                receive::<broker::Reply>(&mut broker).await
            };
            if let Ok(reply) = greet.await {
                reply.map_err(Error::Helper)?;
                return Client::connect(broker, PROTOCOL).await.map(Self).during(TALK);
            }
        }
        Err(Error::Helper(format!("its broker keeps ending; see {}", installation.file("log").display())))
    }

    pub async fn stream(&self, request: &SessionRequest) -> Result<Stream> {
        self.0.open(request).await.during(TALK)
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: &SessionRequest) -> Result<T> {
        receive(&mut self.stream(request).await?).await.during(TALK)
    }
}

async fn start_broker(installation: &Installation) -> Result<UnixStream> {
    let (folder, socket) = (&installation.folder, installation.file("sock"));
    let take_turn = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let turn = File::create(installation.file("lock"))?;
        turn.lock().map(|()| turn)
    };
    let _turn = take_turn().during(format_args!("use {}", folder.display()))?;
    // Another launcher may have started one while we waited.
    if let Ok(broker) = UnixStream::connect(&socket).await {
        return Ok(broker);
    }
    let engine = Engine::find().await?;
    engine.prepare(installation).await?;
    let start = async {
        if socket.exists() {
            fs::remove_file(&socket)?;
        }
        // We listen on the broker's behalf, so nobody has to wait for it to do so.
        let listener = UnixListener::bind(&socket)?;
        let connection = UnixStream::connect(&socket).await?;
        // A broker that inherited a lock or a pipe from a script would hold it for hours.
        close_fds::set_fds_cloexec(3, &[]);
        Command::new(&installation.launcher)
            .arg0(broker::PROGRAM_NAME)
            .arg(serde_json::to_string(&engine)?)
            .stdin(OwnedFd::from(listener))
            .stdout(Stdio::null())
            .stderr(File::create(installation.file("log"))?)
            .spawn()?;
        io::Result::Ok(connection)
    };
    start.await.during(format_args!("start a broker at {}", socket.display()))
}
