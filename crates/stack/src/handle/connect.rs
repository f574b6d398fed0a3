//! Connecting to a long-lived stack, and taking its lease.

use std::sync::Arc;
use std::time::Duration;

use sandtest_sandbox::Sandbox;
use sandtest_store::Progress;
use sandtest_wire::Stream;

use crate::api::Link;
use crate::keeper_client::KeeperClient;
use crate::state_dir::{Socket, StateDir};
use crate::{Error, Info, Record, Result, Status};

/// How long a keeper may take to accept a client and describe its stack.
const ATTACH_DEADLINE: Duration = Duration::from_secs(30);

/// The exclusive right to run tests on a stack. It is released when dropped, or when this process dies.
#[must_use = "the lease ends when it is dropped"]
pub struct Lease(pub(super) Arc<LeaseGuard>);

/// Keeps open the stream that holds a keeper's lease. A throwaway stack has no other clients, so it needs none.
pub(super) struct LeaseGuard {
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
        let attach = async {
            let stack = state_dir.connect(Socket::Stack).await?.ok_or_else(not_running)?;
            let agent = state_dir.connect(Socket::Agent).await?.ok_or_else(not_running)?;
            let link = Self::Keeper(KeeperClient::connect(&state_dir, stack).await?);
            let info = link.info().await?;
            sandtest_spec::redact::register(info.confidential.clone());
            Ok((link, info, Sandbox::attach(agent).await?.with_exit_reason_in(&state_dir.exit_reason_file())))
        };
        let unresponsive = |_| Error::Unresponsive(state_dir.name.clone());
        tokio::time::timeout(ATTACH_DEADLINE, attach).await.map_err(unresponsive)?
    }

    pub async fn lease(&self, progress: &Progress) -> Result<Lease> {
        let stream = match self {
            Self::Local(_) => None,
            Self::Keeper(keeper) => Some(keeper.lease(progress).await?),
        };
        Ok(Lease(Arc::new(LeaseGuard { _stream: stream.into() })))
    }
}
