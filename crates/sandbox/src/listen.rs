//! Listening inside a sandbox, so that its processes can connect to this one.

use sandtest_wire::agent::Request;

use crate::{Accepted, Error, Pid, Sandbox, Stream};

/// The sandbox hands over connections until this is dropped.
#[must_use]
pub struct Listening {
    _request: Stream,
}

impl Sandbox {
    /// Listens on a port of the sandbox's loopback, or on a free one for 0, and returns that port.
    pub async fn listen(&self, port: u16) -> Result<(u16, Listening), Error> {
        let (port, _request) = self.open(&Request::Listen(port)).await?;
        Ok((port, Listening { _request }))
    }

    /// Has [`accept`](Self::accept) get the connections that [`accept_outbound`](Self::accept_outbound) would.
    pub async fn divert_outbound(&self) -> Result<Listening, Error> {
        let ((), _request) = self.open(&Request::DivertOutbound).await?;
        Ok(Listening { _request })
    }

    /// Has [`accept_outbound`](Self::accept_outbound) get the connections to a loopback port from now on, unless a
    /// process listens there.
    pub async fn intercept(&self, port: u16) -> Result<(), Error> {
        self.call(&Request::Intercept(port)).await
    }

    /// Waits for a connection to any port of [`listen`](Self::listen).
    pub async fn accept(&self) -> Result<(Accepted, Stream), Error> {
        self.open(&Request::Accept).await
    }

    /// The process that made a connection, and then its ancestors. It is empty if the connection is closed.
    pub async fn callers(&self, accepted: &Accepted) -> Result<Vec<Pid>, Error> {
        self.call(&Request::Callers(accepted.source_port)).await
    }
}
