//! What the gateway needs to know about a server's protocol.

use std::io;

use async_trait::async_trait;
use sandtest_sandbox::{Connection, Destination};
use sandtest_spec::Config;
use sandtest_spec::config::{Mysql, Postgres, Valkey};

use crate::{mysql, postgres, valkey};

/// How many commands are remembered for one connection. One that needs more is not resumed.
pub(crate) const MAX_COMMANDS: usize = 10_000;

/// What a server knows about one connection, as far as its traffic shows that.
#[async_trait]
pub(crate) trait ConnectionState: Send {
    fn client_sent(&mut self, bytes: &[u8]);

    fn server_sent(&mut self, bytes: &[u8]);

    /// Whether the client awaits no reply, and another server could be brought to this state.
    fn can_resume(&self) -> bool;

    /// Whether the client expects messages that it does not ask for.
    fn is_subscribed(&self) -> bool {
        false
    }

    fn has_uncommitted_rows(&self) -> bool {
        false
    }

    /// Brings a new connection to this state, without any uncommitted rows.
    async fn resume(&mut self, server: &mut Connection) -> io::Result<()>;
}

/// Takes a new connection through its login. It returns `None` for a connection that cannot be resumed.
pub(crate) async fn open(
    config: &Config,
    destination: &Destination,
    client: &mut Connection,
    server: &mut Connection,
) -> io::Result<Option<Box<dyn ConnectionState>>> {
    if destination.host != Destination::LOOPBACK {
        return Ok(None);
    }
    match (destination.port, &config.mysql) {
        (Postgres::PORT, _) if config.postgres.is_some() => postgres::open(client, server).await,
        (Mysql::PORT, Some(settings)) => mysql::open(settings, client, server).await,
        (Valkey::PORT, _) if config.valkey.is_some() => Ok(Some(Box::<valkey::State>::default())),
        _ => Ok(None),
    }
}
