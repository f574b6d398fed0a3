//! An HTTP and WebSocket client on dialled streams.
//!
//! It sends what it is given, adding only `Host`, `Content-Length` and the jar's cookies, and it never
//! sends a request twice. It has no deadlines of its own: dropping a future or a [`Body`] closes the
//! connection, so callers wrap it in theirs.

mod body;
mod client;
mod connection;
mod cookie_date;
mod jar;
mod multipart;
mod pool;
mod redirect;
mod sse;
#[cfg(test)]
mod tests;
mod tls;
mod websocket;

use std::borrow::Cow;
use std::io;

use bytes::Bytes;
use bytesize::ByteSize;
use encoding_rs::Encoding;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method, StatusCode, header};
use regex::regex;
use tokio::io::{AsyncRead, AsyncWrite};
use url::{Position, Url};

pub use self::body::Body;
pub use self::client::{Client, Prepared};
pub use self::jar::SavedCookies;
pub use self::multipart::{Multipart, Part};
pub use self::redirect::is_credential;
pub use self::sse::{Event, Events};
pub use self::tls::start_tls_unverified;
pub use self::websocket::{WebSocket, WebSocketSender};

/// A connection that the client can speak HTTP on.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// Opens connections for a [`Client`].
pub trait Dial: Send + Sync {
    /// Connects to the origin of `url`. For `https`, the stream has TLS set up already.
    fn dial<'a>(&'a self, url: &'a Url) -> BoxFuture<'a, io::Result<Box<dyn Transport>>>;

    /// Whether the origin of `url` speaks HTTP/2 from its first byte.
    fn is_http2(&self, _url: &Url) -> bool {
        false
    }
}

/// A request, whole in memory so that a redirect can repeat it.
#[derive(Debug, Clone)]
pub struct Request {
    /// The method.
    pub method: Method,
    /// An absolute `http` or `https` URL.
    pub url: Url,
    /// Headers. A `Host` or `Cookie` here replaces the client's own.
    pub headers: HeaderMap,
    /// The body, which may be empty.
    pub body: Bytes,
    /// Whether redirects are followed.
    pub follow: bool,
    /// Whether the client's jar supplies and takes cookies.
    pub cookies: bool,
}

impl Request {
    /// A request with no headers or body, which follows no redirects and leaves the jar alone.
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: Bytes::new(), follow: false, cookies: false }
    }

    /// The URL as the server sees it: with the name in the `Host` header, if there is one. As in curl, cookies
    /// and redirects go by that.
    fn site(&self) -> Url {
        let host = self.headers.get(header::HOST).and_then(|host| host.to_str().ok());
        let named =
            host.map(|host| format!("{}://{host}{}", self.url.scheme(), &self.url[Position::BeforePath..]));
        named.and_then(|url| url.parse().ok()).unwrap_or_else(|| self.url.clone())
    }
}

/// A response whose head has arrived.
pub struct Response {
    /// The head.
    pub head: Head,
    /// The body, decompressed as it arrives.
    pub body: Body,
}

/// The status and headers of a response.
#[derive(Debug, Clone)]
pub struct Head {
    /// The method of the request, after any redirects.
    pub method: Method,
    /// The URL of the request, after any redirects.
    pub url: Url,
    /// The same with the name in the request's `Host` header.
    pub site: Url,
    /// The status.
    pub status: StatusCode,
    /// The headers as the server sent them.
    pub headers: HeaderMap,
    /// Whether [`Body`] undoes a `Content-Encoding`, in which case that header and `Content-Length` do not
    /// describe its bytes.
    pub decompressed: bool,
    /// The redirects that led to this response.
    pub redirects: Vec<Head>,
}

impl Head {
    /// The parsed `Content-Type`.
    pub fn media_type(&self) -> Option<mime::Mime> {
        let text = self.headers.get(header::CONTENT_TYPE)?.to_str().ok()?;
        // HTTP allows spaces before a `;` and empty parameters. The parser does not.
        let parts = Vec::from_iter(text.split(';').map(str::trim).filter(|part| !part.is_empty()));
        parts.join("; ").parse().or_else(|_| parts.first().unwrap_or(&text).parse()).ok()
    }

    /// Whether the body is a stream of server-sent events.
    pub fn is_event_stream(&self) -> bool {
        self.media_type().is_some_and(|media| media.essence_str() == mime::TEXT_EVENT_STREAM.essence_str())
    }

    /// The cookies that it sets, by name, each with its value and attributes.
    pub fn cookies(&self) -> serde_json::Value {
        jar::set_by(&self.headers).map(|cookie| (jar::pair(&cookie).0, jar::describe(&cookie))).collect()
    }

    /// The JSON in the body `text`. Lines of JSON become an array.
    pub fn json_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let is_lines = self
            .media_type()
            .is_some_and(|it| regex!("(nd|lines?)-?json|json-?l").is_match(it.subtype().as_str()));
        let lines = || text.lines().filter(|line| !line.trim().is_empty());
        if is_lines && lines().all(|line| serde_json::from_str::<serde::de::IgnoredAny>(line).is_ok()) {
            format!("[{}]", Vec::from_iter(lines()).join(",")).into()
        } else {
            text.into()
        }
    }

    /// `body` as text: by its byte-order mark, else by the declared charset, else as UTF-8. If it is of a
    /// binary type and no UTF-8, each byte is the character of that number.
    pub fn decode(&self, body: &[u8]) -> Text {
        let in_xml = regex::bytes::regex!(r#"(?-u)^<\?xml[^>]*encoding=["']([\w-]+)"#).captures(body);
        let declared = self
            .charset()
            .or_else(|| Encoding::for_label_no_replacement(&in_xml?[1]).map(Encoding::output_encoding));
        let (text, encoding, malformed) = declared.unwrap_or(encoding_rs::UTF_8).decode(body);
        let is_text = |media: mime::Mime| {
            regex!("^text/|json|xml|javascript|urlencoded|yaml").is_match(media.essence_str())
        };
        if malformed && declared.is_none() && !self.media_type().is_none_or(is_text) {
            return Text { text: encoding_rs::mem::decode_latin1(body).into_owned(), malformed: None };
        }
        Text { text: text.into_owned(), malformed: malformed.then(|| encoding.name()) }
    }

    /// Like [`Self::decode`], for a body that comes in pieces.
    pub fn text_stream(&self) -> TextStream {
        TextStream(self.charset().unwrap_or(encoding_rs::UTF_8).new_decoder())
    }

    fn charset(&self) -> Option<&'static Encoding> {
        Encoding::for_label(self.media_type()?.get_param(mime::CHARSET)?.as_str().as_bytes())
    }
}

/// Decodes a body piece by piece, wherever the pieces split its characters.
pub struct TextStream(encoding_rs::Decoder);

impl TextStream {
    /// The characters that `chunk` completes.
    pub fn decode(&mut self, chunk: &[u8]) -> String {
        let mut text = String::with_capacity(self.0.max_utf8_buffer_length(chunk.len()).unwrap_or_default());
        // With that much room, all of the chunk is read.
        let _ = self.0.decode_to_string(chunk, &mut text, false);
        text
    }
}

/// A body decoded by its charset.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Text {
    /// The text, with U+FFFD for bytes that did not decode.
    pub text: String,
    /// The charset's name, if some bytes were not valid in it.
    pub malformed: Option<&'static str>,
}

/// Why an exchange did not complete.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No connection was made, so the request was not sent.
    #[error("could not connect to {origin}: {source}")]
    Connect {
        /// The scheme, host and port.
        origin: String,
        /// The dialler's error.
        source: io::Error,
    },
    /// The URL cannot be put in a request.
    #[error("cannot request {url}: {reason}")]
    Url {
        /// The URL, or a redirect's `Location`.
        url: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The request went out, and no valid response came back.
    #[error("no response came: {0}")]
    NoResponse(String),
    /// Redirects did not come to an end.
    #[error("stopped after {} redirects; the last leads to {last}", redirect::LIMIT)]
    TooManyRedirects {
        /// Where the next one would have gone.
        last: String,
    },
    /// The connection ended before the body did.
    #[error("the response was cut off: {0}")]
    Cut(String),
    /// The body is not what its headers say.
    #[error("the response cannot be decoded: {0}")]
    Malformed(String),
    /// The body or an event outgrew its cap.
    #[error("{what} is larger than the limit of {}", ByteSize(*limit as u64))]
    TooLarge {
        /// What was too large, such as "the body".
        what: &'static str,
        /// The cap in bytes.
        limit: usize,
    },
}

/// The innermost cause, which is the only informative part of hyper's errors.
fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
