//! Converts raw exchanges to the recording format, without credentials and volatile headers.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};

use super::RecordingError;
use super::credentials::{Credentials, Remover, is_credential_header};
use super::file::{Content, Exchange, RecordedRequest, RecordedResponse};
use crate::request::Request;

/// Headers that differ from one call to the next, or that describe the connection and not the response.
const VOLATILE_HEADERS: [&str; 16] = [
    "age",
    "alt-svc",
    "connection",
    "content-length",
    "date",
    "expires",
    "keep-alive",
    "nel",
    "report-to",
    "server",
    "server-timing",
    "transfer-encoding",
    "via",
    "x-cache",
    "x-runtime",
    "x-served-by",
];
/// Substrings that mark a header as volatile, or as identifying the caller's account.
const VOLATILE_WORDS: [&str; 11] = [
    "cf-",
    "ratelimit",
    "rate-limit",
    "request-id",
    "requestid",
    "trace",
    "-time",
    "-ms",
    "x-amz-id",
    "organization",
    "-project",
];

/// One exchange as it was captured. It may still hold credentials.
#[derive(Clone, Serialize, Deserialize)]
pub struct RawExchange {
    pub(super) path: PathBuf,
    pub(super) test: Option<String>,
    pub(super) request: Request,
    pub(super) sent: Data,
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) chunks: Vec<Data>,
    pub(super) ended: bool,
    /// Whether the response was over the limit, and so has no chunks.
    pub(super) is_too_large: bool,
}

/// Bytes that are serialised as base64 for the keeper's RPC.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Data(pub Bytes);

impl From<Data> for String {
    fn from(data: Data) -> Self {
        BASE64_STANDARD.encode(data.0)
    }
}

impl TryFrom<String> for Data {
    type Error = base64::DecodeError;

    fn try_from(encoded: String) -> Result<Self, Self::Error> {
        Ok(Self(BASE64_STANDARD.decode(encoded)?.into()))
    }
}

impl fmt::Debug for RawExchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawExchange")
            .field("path", &self.path)
            .field("test", &self.test)
            .finish_non_exhaustive()
    }
}

impl RawExchange {
    pub(super) fn extract_credentials(&mut self, credentials: &mut Credentials) {
        for (name, value) in &self.request.headers {
            credentials.learn_header(name, value);
        }
        for (name, value) in &mut self.headers {
            credentials.learn_header(name, value);
            *value = text(&credentials.extract_from(value.as_bytes()));
        }
        self.request.url = text(&credentials.extract_from(self.request.url.as_bytes()));
        self.sent.0 = credentials.extract_from(&self.sent.0).into();
        self.clean_body(|body| credentials.extract_from(body));
    }

    fn body(&self) -> Vec<u8> {
        Vec::from_iter(self.chunks.iter().map(|chunk| &chunk.0[..])).concat()
    }

    /// A credential may lie across chunks, so a response that had one becomes a single chunk.
    fn clean_body(&mut self, clean: impl FnOnce(&[u8]) -> Vec<u8>) {
        let body = self.body();
        let cleaned = clean(&body);
        if cleaned != body {
            self.chunks = vec![Data(cleaned.into())];
        }
    }

    pub(super) fn into_exchange(mut self, remover: &Remover) -> Result<Exchange, RecordingError> {
        self.request.url = text(&remover.clean_request(self.request.url.as_bytes()));
        if self.is_too_large {
            return Err(RecordingError::TooLarge(self.request.url_without_query().to_owned()));
        }
        self.clean_body(|body| remover.clean_response(body));
        let mut headers = BTreeMap::<_, String>::new();
        for (name, value) in self.headers.iter().filter(|(name, _)| is_worth_keeping(name)) {
            let value = text(&remover.clean_response(value.as_bytes()));
            headers.entry(name.clone()).and_modify(|all| *all = format!("{all}, {value}")).or_insert(value);
        }
        let kind = headers.get(CONTENT_TYPE.as_str()).map_or("", String::as_str);
        let body = match Content::of(&self.body()) {
            Some(Content::Text(text)) => Some(self.in_chunks(text, kind)),
            whole => whole,
        };
        Ok(Exchange {
            request: RecordedRequest::new(&self.request, &remover.clean_request(&self.sent.0)),
            response: RecordedResponse { status: self.status, headers, body, cut: !self.ended },
            test: self.test,
        })
    }

    /// Network chunk boundaries vary between runs, so streams of events or JSON lines are split at event or
    /// line boundaries instead.
    fn in_chunks(&self, text: String, kind: &str) -> Content {
        let ends = if kind.contains("event-stream") {
            ["\r\n\r\n", "\n\n"].into_iter().find(|ending| text.contains(ending))
        } else {
            kind.contains("json").then_some("\n")
        };
        let arrived = || self.chunks.iter().map(|chunk| String::from_utf8(chunk.0.to_vec()).ok()).collect();
        let chunks: Option<Vec<_>> = match ends {
            Some(ending) => Some(text.split_inclusive(ending).map(str::to_owned).collect()),
            None if kind.starts_with("text/plain") && self.chunks.len() > 1 => arrived(),
            None => None,
        };
        chunks.map_or(Content::Text(text), Content::Chunks)
    }
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn is_worth_keeping(header: &str) -> bool {
    let is_volatile =
        VOLATILE_HEADERS.contains(&header) || VOLATILE_WORDS.iter().any(|word| header.contains(word));
    !is_volatile && !is_credential_header(header)
}
