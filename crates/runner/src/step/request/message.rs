//! Builds the HTTP request of a `request` step.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use sandtest_spec::{Diagnostic, Spanned};
use tokio::io::AsyncReadExt;

use sandtest_http::{Multipart, Part, Request};

use super::Body;

/// The largest file that a request may send.
const UPLOAD_LIMIT: u64 = 256 << 20;

pub(super) async fn build(step: &super::Request) -> Result<Request, Diagnostic> {
    let (body, content_type) = match &step.body {
        Some(body) => encode(body).await?,
        None => (Bytes::new(), None),
    };
    let credentials = step
        .basic
        .as_ref()
        .map(|(user, password)| format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))));

    let mut headers = HeaderMap::new();
    add_default_headers(&mut headers);
    headers.extend(content_type.clone().map(|value| (header::CONTENT_TYPE, generated_value(value))));
    for name in &step.removed_headers {
        headers.remove(name);
    }
    headers.extend(step.headers.clone());
    headers.extend(credentials.map(|value| (header::AUTHORIZATION, generated_value(value))));
    // A type from the file's defaults would lack the boundary, without which the body cannot be read.
    if let (Some(Body::Multipart(_)), Some(value)) = (&step.body, content_type) {
        headers.insert(header::CONTENT_TYPE, generated_value(value));
    }

    let cookies = !step.removed_headers.contains(&header::COOKIE);
    Ok(Request {
        method: step.method.clone(),
        url: step.url.clone(),
        headers,
        body,
        follow: step.follow,
        cookies,
    })
}

/// Adds the headers that any client sends, unless they are there.
pub(crate) fn add_default_headers(headers: &mut HeaderMap) {
    let agent = concat!("sandtest/", env!("CARGO_PKG_VERSION"));
    headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(agent));
    headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("*/*"));
}

fn generated_value(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("media types and base64 are printable ASCII")
}

/// The bytes and their media type.
async fn encode(body: &Body) -> Result<(Bytes, Option<String>), Diagnostic> {
    Ok(match body {
        Body::Json(value) => (value.to_string().into(), Some(mime::APPLICATION_JSON.to_string())),
        Body::Form(fields) => {
            let text = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
            (text.into(), Some(mime::APPLICATION_WWW_FORM_URLENCODED.to_string()))
        }
        Body::Multipart(fields) => {
            let mut parts = Vec::new();
            for (name, value) in fields {
                parts.push(part(name.clone(), value).await?);
            }
            let Multipart { content_type, body } = Multipart::encode(&parts);
            (body, Some(content_type))
        }
        Body::Text(text) => (text.clone().into(), None),
        Body::File(path) => (read(path).await?, None),
    })
}

async fn part(name: String, value: &super::Part) -> Result<Part, Diagnostic> {
    match value {
        super::Part::Text(text) => {
            Ok(Part { name, file_name: None, media_type: None, content: text.clone().into() })
        }
        super::Part::File { path, content_type, name: file_name } => {
            let media_type = match content_type {
                None => mime::APPLICATION_OCTET_STREAM,
                Some(text) => text.parse().map_err(|_| {
                    Diagnostic::new(
                        format!("this file's `type`, {text:?}, is not a media type"),
                        path.span.clone(),
                    )
                })?,
            };
            Ok(Part {
                name,
                file_name: Some(file_name.clone()),
                media_type: Some(media_type),
                content: read(path).await?,
            })
        }
    }
}

async fn read(path: &Spanned<PathBuf>) -> Result<Bytes, Diagnostic> {
    let mut bytes = Vec::new();
    let reading = async {
        tokio::fs::File::open(&path.value).await?.take(UPLOAD_LIMIT + 1).read_to_end(&mut bytes).await
    };
    let reason = match reading.await {
        Ok(length) if length as u64 <= UPLOAD_LIMIT => return Ok(bytes.into()),
        Ok(_) => format!("it is larger than {} MiB", UPLOAD_LIMIT >> 20),
        Err(error) => error.to_string(),
    };
    Err(Diagnostic::new(format!("cannot send {}: {reason}", path.display()), path.span.clone()))
}
