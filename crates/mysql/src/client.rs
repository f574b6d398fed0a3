//! sandtest's own connections to the server.

use mysql_async::{Conn, OptsBuilder};
use sandtest_logging::LogIgnored;
use sandtest_sandbox::Sandbox;
use sandtest_server::{Error, Result};
use sandtest_spec::config::Mysql;
use tokio::net::UnixListener;

/// The client would otherwise ask the server for these two, each time that it connects.
const MAX_PACKET_BYTES: usize = 1 << 30;
const IDLE_SECONDS: usize = 28_800;

/// Connects as [`Mysql::ADMIN`], who has no password.
///
/// The client takes an address and no stream, so it is given a socket of its own that leads into the sandbox.
pub(crate) async fn connect(sandbox: &Sandbox, database: Option<&str>) -> Result<Conn> {
    let mut server = sandbox.dial_past_faults(Mysql::PORT).await?;
    let address = format!("\0sandtest-mysql-{}", uuid::Uuid::new_v4());
    let listener = UnixListener::bind(&address).map_err(failure)?;
    let bridge = async {
        loop {
            let (mut client, _) = listener.accept().await?;
            // Any process on this machine can reach an abstract socket.
            if client.peer_cred()?.pid() == Some(std::process::id().cast_signed()) {
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut client, &mut server).await.log_ignored()
                });
                return Ok(());
            }
        }
    };
    let options = OptsBuilder::default()
        .socket(Some(address))
        .user(Some(Mysql::ADMIN))
        .db_name(database)
        .client_found_rows(true)
        .max_allowed_packet(Some(MAX_PACKET_BYTES))
        .wait_timeout(Some(IDLE_SECONDS));
    Ok(tokio::try_join!(Conn::new(options), bridge).map_err(failure)?.0)
}

pub(crate) fn failure(reason: impl ToString) -> Error {
    Error::Client { server: Mysql::TITLE, reason: reason.to_string() }
}

pub(crate) fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A literal for a connection whose `sql_mode` has `NO_BACKSLASH_ESCAPES`.
pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
