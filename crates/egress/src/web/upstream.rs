//! Connections to the real server behind one of the sandbox's connections.

use std::io;

use http::header::{HOST, UPGRADE};
use http::{HeaderValue, Request, Response, Uri, Version};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;

use crate::body::Body;
use crate::client_stream::Transport;
use crate::local::LocalServer;
use crate::policy::{DialError, Permit};
use crate::tls::{self, HTTP1, HTTP2};

#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("TLS with the real host failed: {0}")]
    Tls(io::Error),
    #[error("the server in the sandbox that stands in for this host cannot be reached: {0}")]
    Local(io::Error),
    #[error("the real host gave no response: {0}")]
    Http(#[from] hyper::Error),
    #[error("the request cannot be passed on: {0}")]
    Request(#[from] http::Error),
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

/// Keeps the last connection for the next request.
#[derive(Default)]
pub struct Upstream {
    kept: Mutex<Option<Sender>>,
}

/// Where a request goes.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Real { permit: &'a Permit, host: &'a str, secure: bool },
    Local(&'a LocalServer),
}

impl Upstream {
    /// Sends a request that has only a path for its URL, and a `Host` header.
    pub async fn send(
        &self,
        target: Target<'_>,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, UpstreamError> {
        let wants_http2 = request.version() == Version::HTTP_2 && !request.headers().contains_key(UPGRADE);
        let sender = match self.reuse() {
            Some(sender) => sender,
            None => connect(target, wants_http2).await?,
        };
        match sender {
            Sender::Http1(mut sender) => {
                *request.version_mut() = Version::HTTP_11;
                sender.ready().await?;
                let response = sender.send_request(request).await?;
                *self.kept.lock() = Some(Sender::Http1(sender));
                Ok(response)
            }
            Sender::Http2(mut sender) => {
                *self.kept.lock() = Some(Sender::Http2(sender.clone()));
                let Target::Real { host: name, secure, .. } = target else {
                    unreachable!("a local server gets HTTP/1.1")
                };
                let host = request.headers_mut().remove(HOST);
                *request.uri_mut() = Uri::builder()
                    .scheme(if secure { "https" } else { "http" })
                    .authority(host.as_ref().map_or(name.as_bytes(), HeaderValue::as_bytes))
                    .path_and_query(request.uri().to_string())
                    .build()?;
                Ok(sender.send_request(request).await?)
            }
        }
    }

    fn reuse(&self) -> Option<Sender> {
        let mut kept = self.kept.lock();
        match kept.take()? {
            Sender::Http1(sender) => sender.is_ready().then_some(Sender::Http1(sender)),
            Sender::Http2(sender) => (!sender.is_closed()).then_some(Sender::Http2(sender)),
        }
    }
}

async fn connect(target: Target<'_>, wants_http2: bool) -> Result<Sender, UpstreamError> {
    let (stream, host, secure) = match target {
        Target::Real { permit, host, secure } => (permit.dial().await?, host, secure),
        Target::Local(server) => {
            return Ok(handshake(server.dial().await.map_err(UpstreamError::Local)?, false).await?);
        }
    };
    if !secure {
        return Ok(handshake(stream, wants_http2).await?);
    }
    let protocols: &[&[u8]] = if wants_http2 { &[HTTP2, HTTP1] } else { &[HTTP1] };
    let stream = tls::connect(host, stream, protocols).await.map_err(UpstreamError::Tls)?;
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
    Ok(handshake(stream, is_http2).await?)
}

/// The connection's task ends with its last request, and its errors show in that request.
async fn handshake(stream: impl Transport, is_http2: bool) -> hyper::Result<Sender> {
    if is_http2 {
        let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Sender::Http2(sender))
    } else {
        let (sender, connection) =
            http1::Builder::new().preserve_header_case(true).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Sender::Http1(sender))
    }
}
