//! Accepts WebSocket connections and authenticates them.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustix::net::sockopt;
use sandtest_sandbox::HostListener;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use super::{Secret, websocket};
use crate::error::Error;
use crate::state::ServerState;

const MAX_CONNECTIONS: usize = 512;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// The TCP keep-alive interval. A client that vanished keeps its session attached until nine probes have
/// failed.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// A bound address, and the secret that its clients need.
pub struct Listener {
    socket: HostListener,
    secret: Option<Secret>,
}

impl Listener {
    /// Binds `address`, which must be a loopback address unless there is a secret.
    pub async fn bind(address: SocketAddr, secret: Option<Secret>) -> Result<Self, Error> {
        if secret.is_none() && !address.ip().is_loopback() {
            return Err(Error::NeedsSecret(address));
        }
        let socket = HostListener::bind(address).await.map_err(|error| Error::Listen(address, error))?;
        Ok(Self { socket, secret })
    }

    /// The URL for a client that sends the secret as a bearer token.
    pub fn url(&self) -> String {
        format!("ws://{}", self.socket.address())
    }

    /// The URL with the secret, if there is one, in its query.
    pub fn url_with_secret(&self) -> String {
        self.secret
            .as_ref()
            .map_or_else(|| self.url(), |secret| format!("{}/?{}", self.url(), secret.as_query()))
    }

    pub(crate) async fn serve(&self, server: &Arc<ServerState>) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = self.socket.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    // A failed connection concerns only its client, who sees it fail.
                    Ok(stream) => drop(connections.spawn(connect(server.clone(), self.secret.clone(), stream))),
                    // Out of descriptors, most likely. The client waits in the backlog until one is free.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                },
            }
        }
    }
}

async fn connect(server: Arc<ServerState>, secret: Option<Secret>, stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, PROBE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(&stream, PROBE_INTERVAL)?;
    let upgrade = Mutex::new(None);
    let service = service_fn(|mut request| {
        let response = respond(&request, secret.as_ref());
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            *upgrade.lock() = Some(hyper::upgrade::on(&mut request));
        }
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let handshake = http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades();
    tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await?.map_err(io::Error::other)?;
    if let Some(upgrade) = upgrade.into_inner() {
        websocket::serve(&server, TokioIo::new(upgrade.await.map_err(io::Error::other)?)).await;
    }
    Ok(())
}

fn respond(request: &Request<Incoming>, secret: Option<&Secret>) -> Response<String> {
    let plain = |status, text: &str| {
        let mut response = Response::new(format!("{text}\n"));
        *response.status_mut() = status;
        response
    };
    match request.uri().path() {
        _ if request.headers().contains_key(header::ORIGIN) => {
            plain(StatusCode::FORBIDDEN, "web pages may not connect")
        }
        "/readyz" if request.method() == Method::GET => plain(StatusCode::OK, "ready"),
        "/" if secret.is_some_and(|secret| !secret.is_in(request)) => {
            let mut response =
                plain(StatusCode::UNAUTHORIZED, "send the secret as a bearer token or in ?token=");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            response
        }
        "/" => create_response_with_body(request, String::new)
            .unwrap_or_else(|error| plain(StatusCode::BAD_REQUEST, &error.to_string())),
        _ => plain(StatusCode::NOT_FOUND, "the exec-server is at /"),
    }
}
