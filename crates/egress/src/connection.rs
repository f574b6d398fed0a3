//! Decides what becomes of one connection: it is answered here, passed on untouched, or refused.

use std::sync::Arc;
use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_spec::config::{SMTP_HOST, STUB_URL};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::call::Outcome;
use crate::destination::Destination;
use crate::egress::World;
use crate::guest::{Guest, Transport};
use crate::opening::Opening;
use crate::policy::{DialError, Permit};
use crate::stubs::Interest;
use crate::{mail, web};

/// How long a client may take to speak before we find out whether its server wants to speak first.
const CLIENTS_TURN: Duration = Duration::from_millis(100);
/// How long a client that a stub might answer may be silent. Many load their roots after connecting, which
/// takes seconds on a busy machine.
const PATIENCE: Duration = Duration::from_secs(5);
/// The same for a client that will be refused whatever it says.
const COURTESY: Duration = Duration::from_millis(500);
/// Pools open connections before they have a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const TUNNEL_BUFFER: usize = 64 << 10;

const SMTP_PORTS: [u16; 5] = [25, 465, 587, 1025, 2525];
/// FTP, SSH, Telnet, SMTP, POP, IMAP, MySQL and NATS, whose clients wait for a greeting.
const SERVER_FIRST_PORTS: [u16; 9] = [21, 22, 23, 25, 110, 143, 587, 3306, 4222];

pub struct Connection {
    pub world: Arc<World>,
    pub destination: Destination,
    pub permit: Option<Permit>,
    /// Cancel it to reset the connection.
    pub breaker: CancellationToken,
}

impl Connection {
    pub async fn serve<S: Transport>(self, mut guest: Guest<S>) {
        if self.destination.host == SMTP_HOST {
            return mail::serve(&self, guest).await;
        }
        let opening = match &self.permit {
            Some(permit) => self.pass_on(permit, &mut guest).await,
            None => self.hear_out(&mut guest).await,
        };
        match opening {
            Ok(None) => {}
            Ok(Some(Opening::Http)) => web::serve(self, guest, false).await,
            Ok(Some(_)) => match self.secure(guest).await {
                Ok(stream) => web::serve(self, stream, true).await,
                Err(outcome) => self.note(outcome),
            },
            Err(outcome) => {
                self.note(outcome);
                self.breaker.cancel();
            }
        }
    }

    /// Answers the client's TLS handshake as its destination.
    pub async fn secure<S: Transport>(&self, stream: S) -> Result<impl Transport + use<S>, Outcome> {
        let secured = self.world.authority.accept(&self.destination.host, stream).await;
        secured.map_err(|error| distrust(&format!("the TLS handshake failed ({error})")))
    }

    /// Journals what became of the connection as a whole.
    pub fn note(&self, outcome: Outcome) {
        self.world.note(self.destination.clone(), None, outcome);
    }

    /// For a destination that is not allowed: the opening, if there is a request to read behind it.
    async fn hear_out<S: Transport>(&self, guest: &mut Guest<S>) -> Result<Option<Opening>, Outcome> {
        let port = self.destination.port;
        let patience = match self.interest() {
            Interest::ThisHost | Interest::AnyHost if port == 80 || port == 443 => IDLE_TIMEOUT,
            Interest::ThisHost => PATIENCE,
            _ if SERVER_FIRST_PORTS.contains(&port) => Duration::ZERO,
            Interest::AnyHost => PATIENCE,
            Interest::None => COURTESY,
        };
        let opening = timeout(patience, read_opening(guest, PATIENCE)).await.unwrap_or(Opening::Other);
        // Even with no stub, the request makes for a better refusal, if the client will trust us with it.
        let readable = match opening {
            Opening::Http => true,
            Opening::Https | Opening::Tls => self.world.authority.is_known(),
            Opening::Other => false,
        };
        if readable || self.wants(opening) {
            Ok(Some(opening))
        } else if SMTP_PORTS.contains(&port) {
            Err(Outcome::refused("not allowed; to catch mail, send it to SMTP_HOST and SMTP_PORT".into()))
        } else {
            Err(Outcome::refused(self.world.policy.refusal(&self.destination)))
        }
    }

    /// For an allowed destination: passes the bytes on, or returns the opening if its requests must be read.
    async fn pass_on<S: Transport>(
        &self,
        permit: &Permit,
        guest: &mut Guest<S>,
    ) -> Result<Option<Opening>, Outcome> {
        let watched = self.interest() != Interest::None;
        let mut server = None;
        if !watched {
            server = Some(permit.dial().await?);
            self.note(Outcome::Forwarded { status: None });
        }
        let opening = tokio::select! {
            biased;
            opening = read_opening(guest, if watched { PATIENCE } else { Duration::ZERO }) => opening,
            greeting = await_greeting(permit, &mut server) => greeting.map(|()| Opening::Other)?,
        };
        if self.wants(opening) {
            return Ok(Some(opening));
        }
        let (mut server, following) = self.world.pending.follow(match server {
            Some(server) => server,
            None => permit.dial().await?,
        });
        if watched {
            self.note(Outcome::Forwarded { status: None });
        }

        // A kept connection must not carry the next test's calls past that test's stubs.
        let mut stubs = self.world.stubs.subscribe();
        let wanted = async { while !self.wants(opening) && stubs.changed().await.is_ok() {} };
        tokio::select! {
            biased;
            () = following => {}
            () = wanted => self.breaker.cancel(),
            copied = copy_bidirectional_with_sizes(guest, &mut server, TUNNEL_BUFFER, TUNNEL_BUFFER) => {
                if copied.is_err() {
                    self.breaker.cancel();
                }
            }
        }
        Ok(None)
    }

    fn interest(&self) -> Interest {
        if self.world.secrets.go_to(&self.destination) {
            return Interest::ThisHost;
        }
        self.world.stubs.borrow().interest(&self.destination)
    }

    /// Whether a stub or a secret may apply to what follows this opening.
    fn wants(&self, opening: Opening) -> bool {
        match (opening, self.interest()) {
            (Opening::Other, _) | (_, Interest::None) => false,
            (Opening::Tls, Interest::AnyHost) => self.destination.port == 443,
            _ => true,
        }
    }
}

/// A failure that most often means that the client did not accept our certificate.
pub fn distrust(what_happened: &str) -> Outcome {
    let reason = format!(
        "{what_happened}, so the client probably does not trust sandtest's certificate authority\n\
         If it has roots built in, point it at STUB_URL ({STUB_URL}), or have it load SSL_CERT_FILE."
    );
    Outcome::Failed { stub: None, reason }
}

/// Waits for the client's first bytes, and then up to `patience` for enough of them. It is safe to cancel.
async fn read_opening<S: Transport>(guest: &mut Guest<S>, patience: Duration) -> Opening {
    let mut open = guest.read_ahead().await;
    let enough = async {
        while open && Opening::of(guest.ahead()).is_none() {
            open = guest.read_ahead().await;
        }
    };
    timeout(patience, enough).await.log_ignored();
    Opening::of(guest.ahead()).unwrap_or_else(|| Opening::guess(guest.ahead()))
}

/// Dials the server unless that is done, and waits until it says something or hangs up.
async fn await_greeting(permit: &Permit, slot: &mut Option<TcpStream>) -> Result<(), DialError> {
    let server = match slot {
        Some(server) => server,
        None => {
            sleep(CLIENTS_TURN).await;
            match permit.dial().await {
                Ok(server) => slot.insert(server),
                Err(error) => {
                    // A slow client may yet send something that a stub answers.
                    sleep(PATIENCE).await;
                    return Err(error);
                }
            }
        }
    };
    server.peek(&mut [0]).await?;
    Ok(())
}
