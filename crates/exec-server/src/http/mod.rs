//! `http/request`, made from inside the sandbox's network.

mod params;

use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header;
use sandtest_http::{self as web, Body, Head, Response};
use serde::Serialize;
use tokio::time::Instant;

use self::params::Params;
use crate::peer::Peer;
use crate::rpc::{Data, Error, Id, Result};

const MAX_BUFFERED_BYTES: usize = 64 << 20;

/// Sends the reply, and then the body deltas if the response is streamed. Dropping the future closes the
/// upstream connection.
pub(crate) async fn request(peer: &Peer, id: &Id, mut params: Params) -> Result<()> {
    let request = params.take_request(&peer.server.stack.info().env)?;
    let deadline = Deadline::after(params.timeout_ms);
    if params.stream_response != Some(true) {
        let Response { head, mut body } = deadline.limit(send(peer, request)).await?;
        let mut bytes = Vec::new();
        deadline
            .limit(async { body.read_into(&mut bytes, MAX_BUFFERED_BYTES).await.map_err(Error::failed) })
            .await?;
        peer.outbox.reply(id, Ok(HttpResult::new(head, bytes))).await;
        return Ok(());
    }
    let (streaming, request_id) = (&peer.http_streams, params.request_id.as_str());
    if !streaming.lock().insert(request_id.to_owned()) {
        return Err(Error::invalid(format_args!("a stream with the id {request_id:?} is still active")));
    }
    let sent = deadline.limit(send(peer, request)).await;
    let Response { head, body } = sent.inspect_err(|_| _ = streaming.lock().remove(request_id))?;
    peer.outbox.reply(id, Ok(HttpResult::new(head, Vec::new()))).await;
    let mut deltas = Deltas { peer, request_id, sent: 0 };
    let ending = deadline.limit(deltas.forward(body)).await;
    streaming.lock().remove(request_id);
    deltas.send(Bytes::new(), Some(ending)).await;
    Ok(())
}

/// Sends the request. A refused call looks like a reset connection from inside the sandbox, so the reason is
/// looked up in the journal.
async fn send(peer: &Peer, request: web::Request) -> Result<Response> {
    let (stack, url) = (&peer.server.stack, request.url.clone());
    let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    let before = if is_local { None } else { Some(stack.cursors().await?.calls) };
    let error = match (peer.http.send(request).await, before) {
        (Ok(response), _) => return Ok(response),
        (Err(error), None) => error.to_string(),
        (Err(error), Some(before)) => {
            let mut calls = stack.calls(before, None).await?.entries.into_iter();
            let call = calls
                .rfind(|call| call.problem().is_some() && url.host_str() == Some(&call.destination.host));
            call.map_or_else(|| error.to_string(), |call| call.to_string())
        }
    };
    Err(Error::failed(error))
}

#[derive(Clone, Copy)]
struct Deadline(Option<(Instant, u64)>);

impl Deadline {
    fn after(milliseconds: Option<u64>) -> Self {
        Self(
            milliseconds
                .and_then(|limit| Some((Instant::now().checked_add(Duration::from_millis(limit))?, limit))),
        )
    }

    async fn limit<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Some((end, limit)) = self.0 else { return work.await };
        let outcome =
            if end <= Instant::now() { None } else { tokio::time::timeout_at(end, work).await.ok() };
        outcome.ok_or_else(|| Error::failed(format_args!("the request took more than {limit} ms")))?
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HttpResult {
    status: u16,
    headers: Vec<Header>,
    body_base64: Data,
}

#[derive(Serialize)]
struct Header {
    name: String,
    value: String,
}

impl HttpResult {
    fn new(head: Head, body: Vec<u8>) -> Self {
        let is_stale =
            |name| head.decompressed && [header::CONTENT_ENCODING, header::CONTENT_LENGTH].contains(name);
        let headers = head.headers.iter().filter(|(name, _)| !is_stale(*name)).map(|(name, value)| Header {
            name: name.as_str().to_owned(),
            value: String::from_utf8_lossy(value.as_bytes()).into_owned(),
        });
        Self { status: head.status.as_u16(), headers: headers.collect(), body_base64: Data(body.into()) }
    }
}

struct Deltas<'a> {
    peer: &'a Peer,
    request_id: &'a str,
    sent: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Delta<'a> {
    request_id: &'a str,
    seq: u64,
    delta_base64: Data,
    done: bool,
    error: Option<String>,
}

impl Deltas<'_> {
    /// Reads a chunk only after the previous one is queued, so a slow client slows the upstream.
    async fn forward(&mut self, mut body: Body) -> Result<()> {
        while let Some(chunk) = body.try_next().await.map_err(Error::failed)? {
            self.send(chunk, None).await;
        }
        Ok(())
    }

    async fn send(&mut self, bytes: Bytes, ending: Option<Result<()>>) {
        let delta = Delta {
            request_id: self.request_id,
            seq: self.sent + 1,
            delta_base64: Data(bytes),
            done: ending.is_some(),
            error: ending.and_then(Result::err).map(|error| error.message),
        };
        self.peer.outbox.notify("http/request/bodyDelta", delta).await;
        self.sent += 1;
    }
}
