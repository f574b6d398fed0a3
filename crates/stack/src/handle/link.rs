//! How a handle reaches its engine.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use sandtest_sandbox::Sandbox;
use sandtest_store::Progress;
use sandtest_wire::{Client, Stream};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::Request;
use crate::engine::Engine;
use crate::keeper::{Socket, StateDir};
use crate::protocol::{Opening, PROTOCOL, Reply};
use crate::{Error, Info, Record, Result, Status};

/// How long a keeper may take to say what it keeps.
const GREETING_DEADLINE: Duration = Duration::from_secs(30);
/// How long to wait for another's test run.
const LEASE_DEADLINE: Duration = Duration::from_hours(1);

/// Its methods are declared in [`api`](crate::api).
pub(crate) enum Link {
    Local(Arc<Engine>),
    Keeper(Keeper),
}

/// A connection to a keeper.
pub(crate) struct Keeper {
    state_dir: StateDir,
    client: Client,
}

impl Keeper {
    pub async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let (reply, _) = exchange(&self.state_dir, &self.client, &Opening::Request(request)).await?;
        serde_json::from_value(reply).map_err(|error| Error::Connection(error.into()))
    }
}

/// The sole right to run tests on a stack. It is given back when dropped, or when this process dies.
#[must_use = "the lease ends when it is dropped"]
pub struct Lease(pub(super) Arc<Held>);

/// The stream that tells a keeper that the holder lives. A throwaway stack has no other users.
pub(super) struct Held {
    _stream: parking_lot::Mutex<Option<Stream>>,
}

impl Link {
    pub async fn attach(state_dir: StateDir) -> Result<(Self, Info, Sandbox)> {
        let not_running = || Error::NotRunning(state_dir.name.clone());
        match Record::read(&state_dir)?.ok_or_else(|| Error::NotFound(state_dir.name.clone()))?.status {
            Status::Running => {}
            Status::Stopped => return Err(not_running()),
            Status::Starting => return Err(Error::Starting(state_dir.name.clone())),
        }
        let greet = async {
            let stack = state_dir.connect(Socket::Stack).await?.ok_or_else(not_running)?;
            let agent = state_dir.connect(Socket::Agent).await?.ok_or_else(not_running)?;
            let client = Client::connect(stack, PROTOCOL).await.map_err(|error| lost(&state_dir, &error))?;
            let link = Self::Keeper(Keeper { state_dir: state_dir.clone(), client });
            let info = link.info().await?;
            sandtest_spec::redact::register(info.confidential.clone());
            Ok((link, info, Sandbox::attach(agent).await?.with_exit_reason_in(&state_dir.exit_reason())))
        };
        let silent = |_| Error::Unresponsive(state_dir.name.clone());
        tokio::time::timeout(GREETING_DEADLINE, greet).await.map_err(silent)?
    }

    pub async fn lease(&self, progress: &Progress) -> Result<Lease> {
        let held = |stream: Option<Stream>| Lease(Arc::new(Held { _stream: stream.into() }));
        let Self::Keeper(Keeper { state_dir, client }) = self else { return Ok(held(None)) };
        if let (Value::Bool(true), stream) =
            exchange(state_dir, client, &Opening::Lease { wait: false }).await?
        {
            return Ok(held(Some(stream)));
        }
        let _waiting = progress.spinner(format!("Waiting for another run that is using {}", state_dir.name));
        let granted =
            tokio::time::timeout(LEASE_DEADLINE, exchange(state_dir, client, &Opening::Lease { wait: true }));
        let (_, stream) =
            granted.await.map_err(|_| state_dir.error("is still in use by another run; end that"))??;
        Ok(held(Some(stream)))
    }
}

async fn exchange(state_dir: &StateDir, client: &Client, opening: &Opening) -> Result<(Value, Stream)> {
    let mut stream = client.open(opening).await.map_err(|error| lost(state_dir, &error))?;
    let reply: Reply = sandtest_wire::receive(&mut stream).await.map_err(|error| lost(state_dir, &error))?;
    Ok((reply.map_err(Error::Reported)?, stream))
}

fn lost(state_dir: &StateDir, error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::Unsupported | io::ErrorKind::InvalidData => {
            state_dir.error(format!("cannot be used: {error}"))
        }
        _ => Error::NotRunning(state_dir.name.clone()),
    }
}
