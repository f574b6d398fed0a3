//! Adapts requests and responses for forwarding, and keeps secrets out of responses.

use std::io;

use futures_util::{StreamExt, stream};
use http::header::{
    ACCEPT_ENCODING, CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, SEC_WEBSOCKET_EXTENSIONS,
    TRANSFER_ENCODING,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri, Version};
use http_body_util::BodyStream;
use hyper::body::{Body as _, Frame, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::body::{self, Body, Frames};
use crate::secrets::Scrubber;

/// Gives a request of either version the shape of HTTP/1.1: a path for its URL, and a `Host` header.
pub fn normalise(head: &mut Parts) {
    if let Some(host) = head.uri.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
        head.headers.insert(HOST, host);
    }
    head.uri = head.uri.path_and_query().cloned().map_or_else(Uri::default, Uri::from);
    if head.version == Version::HTTP_2 && head.headers.contains_key(COOKIE) {
        let crumbs: Vec<_> = head.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(cookies) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..])) {
            head.headers.insert(COOKIE, cookies);
        }
    }
}

/// Prepares the headers of a request whose body is buffered and whose response will be scrubbed.
pub fn ask_for_plain_response(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for name in [SEC_WEBSOCKET_EXTENSIONS, EXPECT, TRANSFER_ENCODING] {
        headers.remove(name);
    }
}

/// Converts a response for the client without reading its body.
pub fn unchanged(response: Response<Incoming>) -> Response<Body> {
    let mut response = response.map(body::unread);
    *response.version_mut() = Version::default();
    response
}

/// Decompresses a response, and applies `scrubber` to its headers, body and trailers.
pub fn scrubbed(response: Response<Body>, scrubber: Scrubber) -> io::Result<Response<Frames>> {
    let (mut head, body) = response.into_parts();
    let body = body::decompress(&mut head.headers, body)?;
    if !body.is_end_stream() {
        head.headers.remove(CONTENT_LENGTH);
        head.headers.remove(CONNECTION);
    }
    // The extensions hold the reason phrase and the headers' original case, which are not scrubbed.
    head.extensions.clear();
    scrub_headers(&mut head.headers, &scrubber);

    let frames = BodyStream::new(body).map(Some).chain(stream::iter([None]));
    let frames = frames.scan(scrubber, |scrubber, frame| {
        let data = |bytes: Vec<u8>| (!bytes.is_empty()).then(|| Ok(Frame::data(bytes.into())));
        let ready = match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(chunk))) => [data(scrubber.push(&chunk)), None],
            Some(Ok(Err(mut trailers))) => {
                trailers.trailers_mut().into_iter().for_each(|trailers| scrub_headers(trailers, scrubber));
                [data(scrubber.finish()), Some(Ok(trailers))]
            }
            Some(Err(error)) => [Some(Err(error)), None],
            None => [data(scrubber.finish()), None],
        };
        std::future::ready(Some(stream::iter(ready.into_iter().flatten())))
    });
    Ok(Response::from_parts(head, frames.flatten().boxed()))
}

fn scrub_headers(headers: &mut HeaderMap, scrubber: &Scrubber) {
    for value in headers.values_mut() {
        *value = HeaderValue::from_bytes(&scrubber.whole(value.as_bytes()))
            .unwrap_or(HeaderValue::from_static(""));
    }
}

/// Connects client and server if the server agreed to an upgrade, such as to WebSocket.
///
/// Frames of such protocols carry lengths, so a secret in them cannot be replaced. The connection is closed
/// instead.
pub fn join_upgraded(
    client: Option<OnUpgrade>,
    response: &mut Response<Incoming>,
    scrubber: impl FnOnce() -> Scrubber,
) {
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return;
    }
    let Some(client) = client else { return };
    let (server, mut scrubber) = (hyper::upgrade::on(response), scrubber());
    // The task's error is dropped, because both sides see their connection close.
    tokio::spawn(async move {
        let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
        let (mut from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
        let (mut from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
        let outwards = async {
            tokio::io::copy(&mut from_client, &mut to_server).await?;
            to_server.shutdown().await
        };
        let inwards = async {
            let mut chunk = Vec::with_capacity(16 << 10);
            while from_server.read_buf(&mut chunk).await? > 0 {
                if scrubber.completes_match(&chunk) {
                    return Err(io::Error::other("the server sent a secret back"));
                }
                to_client.write_all(&chunk).await?;
                to_client.flush().await?;
                chunk.clear();
            }
            to_client.shutdown().await
        };
        tokio::try_join!(outwards, inwards)
    });
}
