//! Decides whether a connection is served here, tunnelled to the real host or refused.

use std::io;
use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_spec::config::SMTP_HOST;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::call::Outcome;
use crate::client_stream::{ClientStream, Transport};
use crate::connection::Connection;
use crate::open::ResumePoint;
use crate::policy::{DialError, Permit};
use crate::protocol::Protocol;
use crate::stubs::Interception;
use crate::{mail, web};

/// How long to wait for the client's first bytes before dialling the server to see whether it speaks first.
const SERVER_FIRST_DELAY: Duration = Duration::from_millis(100);
/// How long to wait for the first bytes of a client that a stub may apply to. Many clients load their root
/// certificates after connecting, which takes seconds on a busy machine.
const FIRST_BYTES_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for the first bytes of a client that will be refused whatever it sends.
const REFUSED_CLIENT_TIMEOUT: Duration = Duration::from_millis(500);
/// The wait on ports 80 and 443, where connection pools connect long before they have a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const TUNNEL_BUFFER: usize = 64 << 10;

const SMTP_PORTS: [u16; 5] = [25, 465, 587, 1025, 2525];
/// The SMTP port on which clients start with TLS.
const IMPLICIT_TLS_PORT: u16 = 465;
/// FTP, SSH, Telnet, SMTP, POP, IMAP, MySQL and NATS, whose clients wait for a greeting.
const SERVER_FIRST_PORTS: [u16; 9] = [21, 22, 23, 25, 110, 143, 587, 3306, 4222];

pub async fn serve<S: Transport>(connection: Connection, mut client: ClientStream<S>) {
    let resumed = connection.state.take_resumed(&connection.destination);
    if connection.destination.host == SMTP_HOST {
        return serve_mail(&connection, client, resumed.is_none()).await;
    }
    if resumed == Some(ResumePoint::Http) {
        return web::resume(connection, client).await;
    }
    let protocol = match &connection.permit {
        Some(permit) => tunnel(&connection, permit, &mut client).await,
        None => inspect_disallowed(&connection, &mut client).await,
    };
    match protocol {
        Ok(None) => {}
        Ok(Some(Protocol::Http)) => web::serve(connection, client, false).await,
        Ok(Some(_)) => match connection.accept_tls(client).await {
            Ok(stream) => web::serve(connection, stream, true).await,
            Err(outcome) => connection.log_call(outcome),
        },
        Err(outcome) => {
            connection.log_call(outcome);
            connection.abort.cancel();
        }
    }
}

/// Detects the protocol of a connection that the policy does not allow. Returns the protocol if the
/// requests can be read, and otherwise the refusal.
async fn inspect_disallowed<S: Transport>(
    connection: &Connection,
    client: &mut ClientStream<S>,
) -> Result<Option<Protocol>, Outcome> {
    let port = connection.destination.port;
    let limit = match connection.interception() {
        Interception::ThisHost | Interception::AnyHost if port == 80 || port == 443 => IDLE_TIMEOUT,
        Interception::ThisHost => FIRST_BYTES_TIMEOUT,
        _ if SERVER_FIRST_PORTS.contains(&port) => Duration::ZERO,
        Interception::AnyHost => FIRST_BYTES_TIMEOUT,
        Interception::None => REFUSED_CLIENT_TIMEOUT,
    };
    let protocol =
        timeout(limit, detect_protocol(client, FIRST_BYTES_TIMEOUT)).await.unwrap_or(Protocol::Other);
    // Reading the request gives a more useful refusal, even without a stub. For TLS, the client must have
    // been given the authority's certificate.
    let readable = match protocol {
        Protocol::Http => true,
        Protocol::Https | Protocol::Tls => connection.state.authority.has_root(),
        Protocol::Other => false,
    };
    if readable || connection.intercepts(protocol) {
        Ok(Some(protocol))
    } else if SMTP_PORTS.contains(&port) {
        Err(Outcome::refused("not allowed; to catch mail, send it to SMTP_HOST and SMTP_PORT".into()))
    } else {
        Err(Outcome::refused(connection.state.policy.refusal(&connection.destination)))
    }
}

/// Tunnels an allowed connection and returns `None`. If a stub or a secret may apply, it returns the
/// protocol instead, so that the caller reads the requests.
async fn tunnel<S: Transport>(
    connection: &Connection,
    permit: &Permit,
    client: &mut ClientStream<S>,
) -> Result<Option<Protocol>, Outcome> {
    let may_intercept = connection.interception() != Interception::None;
    let mut server = None;
    if !may_intercept {
        server = Some(permit.dial().await?);
        connection.log_call(Outcome::Forwarded { status: None });
    }
    let limit = if may_intercept { FIRST_BYTES_TIMEOUT } else { Duration::ZERO };
    let protocol = tokio::select! {
        biased;
        protocol = detect_protocol(client, limit) => protocol,
        greeting = await_greeting(permit, &mut server) => greeting.map(|()| Protocol::Other)?,
    };
    if connection.intercepts(protocol) {
        return Ok(Some(protocol));
    }
    let (mut server, following) = connection.state.pending.follow(match server {
        Some(server) => server,
        None => permit.dial().await?,
    });
    if may_intercept {
        connection.log_call(Outcome::Forwarded { status: None });
    }

    // Reset the tunnel when a new stub applies to it. Otherwise a keep-alive connection would let the
    // next test's calls bypass that test's stubs.
    let mut stubs = connection.state.stubs.subscribe();
    let intercepted = async { while !connection.intercepts(protocol) && stubs.changed().await.is_ok() {} };
    tokio::select! {
        biased;
        () = following => {}
        () = intercepted => connection.abort.cancel(),
        copied = copy_bidirectional_with_sizes(client, &mut server, TUNNEL_BUFFER, TUNNEL_BUFFER) => {
            if copied.is_err() {
                connection.abort.cancel();
            }
        }
    }
    Ok(None)
}

async fn serve_mail(connection: &Connection, mut stream: impl Transport, greet: bool) {
    let mailbox = &connection.state.mail;
    let failed =
        |error: io::Error| Outcome::Failed { stub: None, reason: format!("mail was not taken: {error}") };
    let conversation = async {
        let starts_plain = connection.destination.port != IMPLICIT_TLS_PORT;
        if starts_plain {
            let session = mail::Session::new(&mut stream, mailbox, false).reporting_to(&connection.tracker);
            if session.run(greet).await.map_err(failed)? == mail::Ending::Done {
                return Ok(());
            }
        }
        let secured = connection.accept_tls(stream).await?;
        mail::Session::new(secured, mailbox, true).run(!starts_plain).await.map(drop).map_err(failed)
    };
    if let Err(outcome) = conversation.await {
        connection.log_call(outcome);
    }
}

/// Waits for the client's first bytes, and then up to `limit` for enough bytes to identify the protocol. This
/// is cancel safe.
async fn detect_protocol<S: Transport>(client: &mut ClientStream<S>, limit: Duration) -> Protocol {
    let mut open = client.peek_more().await;
    let enough = async {
        while open && Protocol::of(client.peeked()).is_none() {
            open = client.peek_more().await;
        }
    };
    timeout(limit, enough).await.log_ignored();
    Protocol::of(client.peeked()).unwrap_or_else(|| Protocol::guess(client.peeked()))
}

/// Dials the server if `slot` is empty, and waits until the server sends data or closes the connection.
async fn await_greeting(permit: &Permit, slot: &mut Option<TcpStream>) -> Result<(), DialError> {
    let server = match slot {
        Some(server) => server,
        None => {
            sleep(SERVER_FIRST_DELAY).await;
            match permit.dial().await {
                Ok(server) => slot.insert(server),
                Err(error) => {
                    // Delay the error, because a slow client may still send a request that a stub matches.
                    sleep(FIRST_BYTES_TIMEOUT).await;
                    return Err(error);
                }
            }
        }
    };
    server.peek(&mut [0]).await?;
    Ok(())
}
