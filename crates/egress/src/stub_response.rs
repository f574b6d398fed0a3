//! Responses that stubs produce: from `respond`, from `llm`, from `oidc` or from a recording.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, DATE, TRANSFER_ENCODING};
use http::{HeaderName, HeaderValue, Response};
use hyper::body::Frame;
use jiff::Timestamp;
use sandtest_spec::stub::{Event, Fault, ResponseBody};
use serde_json::Value;

use crate::body::{self, Body};
use crate::files::read_without_links;

const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";

pub struct StubResponse {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    /// The content type, unless `headers` has one.
    pub kind: Option<&'static str>,
    pub chunks: Vec<Bytes>,
    /// Whether the chunks go one by one, with no length given beforehand.
    pub streamed: bool,
    /// Whether the response is aborted after its last chunk.
    pub cut: bool,
}

impl StubResponse {
    pub fn new(kind: Option<&'static str>, body: impl Into<Bytes>) -> Self {
        Self {
            status: 200,
            headers: Vec::new(),
            kind,
            chunks: vec![body.into()],
            streamed: false,
            cut: false,
        }
    }

    pub fn json(value: &Value) -> Self {
        Self::new(Some(JSON), value.to_string())
    }

    /// A list that is sent item by item.
    pub fn json_list(items: &[Value]) -> Self {
        let before = std::iter::once("").chain(std::iter::repeat(",\r\n"));
        let items = before.zip(items).map(|(before, item)| format!("{before}{item}").into());
        let chunks = std::iter::once("[".into()).chain(items).chain(["]".into()]).collect();
        Self::stream(JSON, chunks)
    }

    pub fn events(events: Vec<Bytes>) -> Self {
        Self::stream("text/event-stream", events)
    }

    pub fn stream(kind: &'static str, chunks: Vec<Bytes>) -> Self {
        Self { chunks, streamed: true, ..Self::new(Some(kind), "") }
    }

    /// Builds one item of `respond`. The caller handles its delay, and the faults that send no response.
    pub async fn respond(response: &sandtest_spec::stub::Response) -> io::Result<Self> {
        let mut built = match &response.body {
            ResponseBody::Empty => Self::new(None, ""),
            ResponseBody::Json(value) => Self::json(value),
            ResponseBody::Text(text) => Self::new(Some(TEXT), text.clone()),
            ResponseBody::Events(events) => Self::events(events.iter().map(encode).collect()),
            ResponseBody::File(path) => Self::file(path.value.clone()).await.map_err(|error| {
                io::Error::new(error.kind(), format!("cannot read {}: {error}", path.value.display()))
            })?,
        };
        built.status = response.status;
        built.headers.clone_from(&response.headers);
        if response.fail == Some(Fault::Truncate) {
            built.cut = true;
            if !built.streamed {
                built.chunks.iter_mut().for_each(|body| body.truncate(body.len() / 2));
            }
        }
        Ok(built)
    }

    async fn file(path: PathBuf) -> io::Result<Self> {
        let kind = match path.extension().and_then(|extension| extension.to_str()).unwrap_or_default() {
            "json" => JSON,
            "txt" => TEXT,
            "html" => "text/html; charset=utf-8",
            "csv" => "text/csv",
            "xml" => "application/xml",
            "pdf" => "application/pdf",
            "png" => "image/png",
            "jpg" | "jpeg" => "image/jpeg",
            _ => "application/octet-stream",
        };
        let read = move || read_without_links(Path::new("/"), &path, body::MAX_BYTES);
        Ok(Self::new(Some(kind), tokio::task::spawn_blocking(read).await??))
    }

    pub fn into_response(self, now: Timestamp) -> http::Result<Response<Body>> {
        let mut response = Response::new(if self.streamed || self.cut {
            let cut = self.cut.then(|| Err(io::Error::other("the stub breaks off")));
            body::streamed(stream::iter(self.chunks).map(Ok).chain(stream::iter(cut)).map_ok(Frame::data))
        } else {
            body::whole(self.chunks.concat().into())
        });
        *response.status_mut() = self.status.try_into()?;
        let is_empty = hyper::body::Body::is_end_stream(response.body());
        let headers = response.headers_mut();
        for (name, value) in self.headers {
            headers.append(HeaderName::try_from(name)?, value.try_into()?);
        }
        if let Some(kind) = self.kind {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        }
        headers.entry(DATE).or_insert(now.strftime("%a, %d %b %Y %T GMT").to_string().try_into()?);
        // Framing headers that were pasted into a stub describe a different body. The length is kept when
        // there is no body, for responses to `HEAD`.
        headers.remove(TRANSFER_ENCODING);
        if !is_empty {
            headers.remove(CONTENT_LENGTH);
        }
        Ok(response)
    }
}

fn encode(event: &Event) -> Bytes {
    let data = event.data.replace("\r\n", "\n");
    let named = [("event", &event.event), ("id", &event.id)];
    let named = named.into_iter().filter_map(|(field, value)| Some((field, value.as_deref()?)));
    let fields = named.chain(data.split(['\n', '\r']).map(|line| ("data", line)));
    (fields.map(|(field, value)| format!("{field}: {value}\n")).collect::<String>() + "\n").into()
}
