//! Faults on the connections to a sandbox's ports.

use std::path::PathBuf;

use sandtest_wire::agent::{Loan, Request};

use crate::{Connection, Error, NetworkFault, Sandbox};

impl Sandbox {
    /// Applies `fault` to the open and the new connections to a loopback port, or with `None` ends their fault.
    pub async fn set_fault(&self, port: u16, fault: Option<NetworkFault>) -> Result<(), Error> {
        self.call(&Request::SetFault(port, fault)).await
    }

    /// Resets both ends of the open connections to a loopback port.
    pub async fn reset_connections(&self, port: u16) -> Result<(), Error> {
        self.call(&Request::ResetConnections(port)).await
    }

    /// Like [`dial`](Self::dial), for sandtest's own use of a server: no fault or reset applies to the connection.
    pub async fn dial_past_faults(&self, port: u16) -> Result<Connection, Error> {
        self.connection(Loan::DialPastFaults(port), Request::DialPastFaults(port)).await
    }

    /// The paths of the Unix sockets that have a connection. No fault applies to those either.
    pub async fn connected_unix_sockets(&self) -> Result<Vec<PathBuf>, Error> {
        self.call(&Request::ConnectedUnixSockets).await
    }
}
