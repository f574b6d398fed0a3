//! A response's body as a stream of decompressed chunks.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use async_compression::tokio::bufread::{
    BrotliDecoder, DeflateDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder,
};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::{HeaderMap, header};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::io::{AsyncBufReadExt, AsyncRead};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::pool::BusyConnection;
use crate::{Error, Events, root_cause};

/// Chunks as they arrive. The stream ends only if the body was complete; otherwise it yields an error.
/// Nothing is read ahead, so a slow reader slows the server.
pub struct Body {
    chunks: BoxStream<'static, Result<Bytes, Error>>,
}

impl Body {
    /// The body of `incoming`, and whether it is being decompressed. A body with an unknown content coding is
    /// left as it is.
    pub(crate) fn decoding(incoming: Incoming, busy: BusyConnection, headers: &HeaderMap) -> (Self, bool) {
        // The response to a HEAD may name a coding, but has no bytes to decode.
        let codings =
            if incoming.is_end_stream() { Vec::new() } else { codings(headers).unwrap_or_default() };
        let raw = stream::try_unfold((incoming, busy), |(mut incoming, busy)| async move {
            while let Some(frame) = incoming.frame().await {
                if let Ok(chunk) = frame.map_err(|error| cut(&error))?.into_data() {
                    return Ok(Some((chunk, (incoming, busy))));
                }
            }
            busy.finish();
            Ok(None)
        });
        (
            codings.iter().rev().fold(Self::new(raw), |body, coding| body.decompress(*coding)),
            !codings.is_empty(),
        )
    }

    pub(crate) fn new(chunks: impl Stream<Item = Result<Bytes, Error>> + Send + 'static) -> Self {
        Self { chunks: chunks.fuse().boxed() }
    }

    /// Appends the rest of the body to `buffer`, which may hold `limit` bytes. What arrived before an
    /// error or a deadline stays there.
    pub async fn read_into(&mut self, buffer: &mut Vec<u8>, limit: usize) -> Result<(), Error> {
        while let Some(chunk) = self.try_next().await? {
            if buffer.len() + chunk.len() > limit {
                return Err(Error::TooLarge { what: "the body", limit });
            }
            buffer.extend_from_slice(&chunk);
        }
        Ok(())
    }

    /// Like [`Self::read_into`], but what does not fit is only counted, in `dropped`.
    pub async fn skim(
        &mut self,
        buffer: &mut Vec<u8>,
        limit: usize,
        dropped: &mut usize,
    ) -> Result<(), Error> {
        while let Some(chunk) = self.try_next().await? {
            let (fitting, rest) = chunk.split_at(chunk.len().min(limit.saturating_sub(buffer.len())));
            buffer.extend_from_slice(fitting);
            *dropped += rest.len();
            // A timeout only fires at a wait, and a decompressor may never cause one.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Reads the body as server-sent events.
    pub fn events(self) -> Events {
        Events::new(self)
    }

    fn decompress(self, coding: Coding) -> Self {
        let mut input = StreamReader::new(self.map_err(io::Error::other));
        let output = stream::once(async move {
            // `deflate` means zlib's format, but some servers leave its header out, and browsers accept that.
            let is_zlib = |start: &[u8]| match *start {
                [first, second, ..] => {
                    first & 0x8f == 8 && u16::from_be_bytes([first, second]).is_multiple_of(31)
                }
                _ => start.iter().all(|first| first & 0x8f == 8),
            };
            let is_raw = matches!(coding, Coding::Deflate) && !is_zlib(input.fill_buf().await?);
            // With `multiple_members` a decoder reads to the end of its input, so that truncation is detected.
            macro_rules! decoder {
                ($kind:ident) => {{
                    let mut decoder = $kind::new(input);
                    decoder.multiple_members(true);
                    Box::pin(decoder)
                }};
            }
            let output: Pin<Box<dyn AsyncRead + Send>> = match coding {
                Coding::Brotli => decoder!(BrotliDecoder),
                Coding::Deflate if is_raw => decoder!(DeflateDecoder),
                Coding::Deflate => decoder!(ZlibDecoder),
                Coding::Gzip => decoder!(GzipDecoder),
                Coding::Zstd => decoder!(ZstdDecoder),
            };
            io::Result::Ok(ReaderStream::with_capacity(output, 64 * 1024))
        });
        Self::new(output.try_flatten().map_err(move |error| {
            error
                .downcast()
                .unwrap_or_else(|error| Error::Malformed(format!("it is not valid {coding:?}: {error}")))
        }))
    }
}

impl Stream for Body {
    type Item = Result<Bytes, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.chunks.poll_next_unpin(context)
    }
}

#[derive(Debug, Clone, Copy)]
enum Coding {
    Brotli,
    Deflate,
    Gzip,
    Zstd,
}

/// The content codings in the order in which they were applied, unless one is unknown or there are more
/// than a server has reason to stack.
fn codings(headers: &HeaderMap) -> Option<Vec<Coding>> {
    let mut codings = Vec::new();
    for value in headers.get_all(header::CONTENT_ENCODING) {
        for name in value.to_str().ok()?.split(',') {
            codings.push(match name.trim().to_ascii_lowercase().as_str() {
                "" | "identity" => continue,
                "br" => Coding::Brotli,
                "deflate" => Coding::Deflate,
                "gzip" | "x-gzip" => Coding::Gzip,
                "zstd" => Coding::Zstd,
                _ => return None,
            });
        }
    }
    if codings.len() <= 4 { Some(codings) } else { None }
}

fn cut(error: &hyper::Error) -> Error {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    Error::Cut(match cause.map(io::Error::kind) {
        Some(io::ErrorKind::UnexpectedEof) => "the server closed the connection".to_owned(),
        _ => root_cause(error),
    })
}
