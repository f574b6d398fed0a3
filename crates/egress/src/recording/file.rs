//! The format of a recording: indented JSON that changes only when an exchange does.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use sandtest_spec::{decode_text, parse_json_as};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::RecordingError;
use super::credentials::restorer;
use crate::request::Request;
use crate::stub_response::StubResponse;

const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recording {
    version: u32,
    pub exchanges: Vec<Exchange>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exchange {
    /// The test that was running, if any. On replay, a test prefers its own exchanges to those of other tests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    pub request: RecordedRequest,
    pub response: RecordedResponse,
}

/// The parts of a request that are compared on replay. Headers are left out because they hold keys, versions
/// and times.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordedRequest {
    pub method: String,
    /// Without the query.
    pub url: String,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub query: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<Content>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordedResponse {
    pub status: u16,
    /// Repeated headers are joined.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<Content>,
    /// Whether the server or the client disconnected before the response ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Json(Value),
    Text(String),
    /// Text that is sent piece by piece.
    Chunks(Vec<String>),
    Base64(String),
}

impl Content {
    pub fn of(bytes: &[u8]) -> Option<Self> {
        match str::from_utf8(bytes) {
            Ok("") => None,
            Ok(text) => Some(match serde_json::from_str(text) {
                Ok(json @ (Value::Object(_) | Value::Array(_))) => Self::Json(json),
                _ => Self::Text(text.to_owned()),
            }),
            Err(_) => Some(Self::Base64(BASE64_STANDARD.encode(bytes))),
        }
    }
}

impl RecordedRequest {
    pub fn new(request: &Request, body: &[u8]) -> Self {
        // Clients generate a new boundary for each multipart form, so it is replaced with a fixed one.
        let boundary = request.header("content-type").split_once("boundary=").map(|(_, rest)| rest);
        let boundary = boundary.and_then(|rest| rest.split(';').next()).unwrap_or_default().trim_matches('"');
        let body = crate::secrets::Scrubber::new(vec![(boundary.into(), "boundary".into())]).whole(body);
        Self {
            method: request.method.clone(),
            url: request.url_without_query().to_owned(),
            query: request.query().as_object().cloned().unwrap_or_default(),
            body: Content::of(&body),
        }
    }
}

impl RecordedResponse {
    pub fn to_stub_response(&self) -> Result<StubResponse, base64::DecodeError> {
        let restorer = restorer();
        let restored = |bytes: &[u8]| restorer.whole(bytes).into();
        let chunks = match &self.body {
            None => Vec::new(),
            Some(Content::Json(json)) => vec![restored(json.to_string().as_bytes())],
            Some(Content::Text(text)) => vec![restored(text.as_bytes())],
            Some(Content::Chunks(chunks)) => chunks.iter().map(|chunk| restored(chunk.as_bytes())).collect(),
            Some(Content::Base64(encoded)) => vec![restored(&BASE64_STANDARD.decode(encoded)?)],
        };
        Ok(StubResponse {
            status: self.status,
            headers: self.headers.iter().map(|(name, value)| (name.clone(), restorer.text(value))).collect(),
            kind: None,
            chunks,
            streamed: matches!(self.body, Some(Content::Chunks(_))),
            cut: self.cut,
        })
    }
}

impl Recording {
    pub fn empty() -> Self {
        Self { version: VERSION, exchanges: Vec::new() }
    }

    pub fn load(path: &Path) -> Result<Self, RecordingError> {
        #[derive(Deserialize)]
        struct AnyVersion {
            version: u32,
        }
        let invalid = |reason: String| RecordingError::Invalid { path: path.into(), reason };
        let unreadable = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => RecordingError::Missing(path.into()),
            _ => RecordingError::Io { verb: "read", path: path.into(), error },
        };
        let metadata = path.metadata().map_err(unreadable)?;
        if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            return Err(invalid("it must be a file of at most 256 MiB".into()));
        }
        let text = decode_text(&std::fs::read(path).map_err(unreadable)?);
        let text = text.map_err(|problem| invalid(problem.to_string()))?;
        let malformed = |error: serde_json::Error| invalid(error.to_string());
        match serde_json::from_str(&text).map_err(malformed)? {
            AnyVersion { version: VERSION } => parse_json_as(text.as_bytes()).map_err(malformed),
            AnyVersion { version } => Err(invalid(format!("it has version {version}, not {VERSION}"))),
        }
    }

    /// Replaces the file atomically.
    pub fn save(&self, path: &Path) -> Result<(), RecordingError> {
        let write = || {
            std::fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
            sandtest_store::replace_file(path, serde_json::to_string_pretty(self)? + "\n")
        };
        write().map_err(|error| RecordingError::Io { verb: "write", path: path.into(), error })
    }
}
