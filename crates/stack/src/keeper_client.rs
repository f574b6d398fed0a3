//! The client's end of a keeper's socket.

use std::io;
use std::time::Duration;

use sandtest_store::Progress;
use sandtest_wire::{Client, Stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::UnixStream;

use crate::protocol::{Opening, PROTOCOL, Reply};
use crate::state_dir::StateDir;
use crate::{Error, Result};

/// How long to wait for another client's lease to end.
const LEASE_DEADLINE: Duration = Duration::from_hours(1);

/// A connection to a keeper.
pub(crate) struct KeeperClient {
    pub state_dir: StateDir,
    client: Client,
}

impl KeeperClient {
    pub async fn connect(state_dir: &StateDir, socket: UnixStream) -> Result<Self> {
        let client =
            Client::connect(socket, PROTOCOL).await.map_err(|error| connection_error(state_dir, &error))?;
        Ok(Self { state_dir: state_dir.clone(), client })
    }

    pub async fn call<T: DeserializeOwned>(&self, request: impl Serialize) -> Result<T> {
        let (reply, _) = self.exchange(&Opening::Request(request)).await?;
        serde_json::from_value(reply).map_err(|error| Error::Connection(error.into()))
    }

    /// Waits for the stack's lease, which is held for as long as the returned stream is open.
    pub async fn lease(&self, progress: &Progress) -> Result<Stream> {
        let lease = |wait| Opening::<()>::Lease { wait };
        if let (Value::Bool(true), stream) = self.exchange(&lease(false)).await? {
            return Ok(stream);
        }
        let state_dir = &self.state_dir;
        let _waiting = progress.spinner(format!("Waiting for another run that is using {}", state_dir.name));
        let granted = tokio::time::timeout(LEASE_DEADLINE, self.exchange(&lease(true))).await;
        let (_, stream) =
            granted.map_err(|_| state_dir.error("is still in use by another run; end that"))??;
        Ok(stream)
    }

    async fn exchange(&self, opening: &Opening<impl Serialize>) -> Result<(Value, Stream)> {
        let failed = |error| connection_error(&self.state_dir, &error);
        let mut stream = self.client.open(opening).await.map_err(failed)?;
        let reply: Reply = sandtest_wire::receive(&mut stream).await.map_err(failed)?;
        Ok((reply.map_err(Error::Reported)?, stream))
    }
}

fn connection_error(state_dir: &StateDir, error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::Unsupported | io::ErrorKind::InvalidData => {
            state_dir.error(format!("cannot be used: {error}"))
        }
        _ => Error::NotRunning(state_dir.name.clone()),
    }
}
