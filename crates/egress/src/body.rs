//! Request and response bodies.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;
pub type Frames = BoxStream<'static, io::Result<Frame<Bytes>>>;

/// The most of a body that is held in memory to be matched, changed or recorded.
pub const MAX_BYTES: usize = 64 << 20;

pub fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

pub fn unread(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

pub fn streamed(frames: impl Stream<Item = io::Result<Frame<Bytes>>> + Send + 'static) -> Body {
    /// hyper throws away what it has not written yet when a body fails, and cannot be asked to flush.
    const TIME_TO_FLUSH: Duration = Duration::from_millis(20);
    let frames = frames.or_else(|error| async {
        tokio::time::sleep(TIME_TO_FLUSH).await;
        Err(error)
    });
    StreamBody::new(frames).boxed_unsync()
}

/// Keeps `guard` until the body has been sent or dropped.
pub fn holding(body: Body, guard: impl Send + 'static) -> Body {
    // Unlike `map_frame`, this keeps the body's known length.
    let keep = move |error| {
        let _kept = &guard;
        error
    };
    body.map_err(keep).boxed_unsync()
}

/// Removes the body from a response to `HEAD`. Over HTTP/2, hyper would otherwise send it.
pub fn omit(mut response: Response<Body>) -> Response<Body> {
    if let Some(length) = hyper::body::Body::size_hint(response.body()).exact() {
        response.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
    }
    response.map(|_| whole(Bytes::new()))
}

pub async fn collect(body: Body) -> io::Result<Bytes> {
    match Limited::new(body, MAX_BYTES).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) => {
            Err(error.downcast().map_or_else(|_| io::Error::other("it is over 64 MiB"), |error| *error))
        }
    }
}

/// Decodes the body by its `Content-Encoding`, and removes that header and `Content-Length`.
pub fn decompress(headers: &mut HeaderMap, body: Body) -> io::Result<Body> {
    let codings: Vec<_> = headers.get_all(CONTENT_ENCODING).iter().map(HeaderValue::as_bytes).collect();
    let coding = String::from_utf8_lossy(&codings.join(&b","[..])).to_ascii_lowercase();
    if matches!(&*coding, "" | "identity") || hyper::body::Body::is_end_stream(&body) {
        return Ok(body);
    }
    let packed = StreamReader::new(body.into_data_stream());
    let plain: Pin<Box<dyn AsyncRead + Send>> = match &*coding {
        "gzip" | "x-gzip" => {
            let mut decoder = GzipDecoder::new(packed);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        "deflate" => Box::pin(ZlibDecoder::new(packed)),
        "br" => Box::pin(BrotliDecoder::new(packed)),
        "zstd" => Box::pin(ZstdDecoder::new(packed)),
        _ => return Err(io::Error::other(format!("it has the unknown Content-Encoding `{coding}`"))),
    };
    headers.remove(CONTENT_ENCODING);
    headers.remove(CONTENT_LENGTH);
    Ok(StreamBody::new(ReaderStream::new(plain).map_ok(Frame::data).boxed()).boxed_unsync())
}
