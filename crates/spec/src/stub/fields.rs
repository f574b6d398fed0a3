//! The named fields of a request, as values to match.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use multer::{Field, Multipart};
use serde_json::{Value, json};

use crate::matcher::{fields_value, query_value};

const MAX_PARTS: usize = 10_000;

/// The parameters of a URL's query. A repeated name has a list.
pub fn query(url: &str) -> Value {
    query_value(url.split_once('?').unwrap_or_default().1.as_bytes())
}

/// The fields of a body, if it is a URL-encoded form.
pub fn form(content_type: &str, body: &[u8]) -> Option<Value> {
    let essence = content_type.split(';').next().unwrap_or_default().trim();
    essence.eq_ignore_ascii_case("application/x-www-form-urlencoded").then(|| query_value(body))
}

/// The parts of a body, if it is a well-formed multipart form. A field is its text, and a file is an object.
pub fn multipart(content_type: &str, body: &Bytes) -> Option<Value> {
    let chunks = stream::iter([Ok::<_, Infallible>(body.clone())]);
    let mut parts = Multipart::new(chunks, multer::parse_boundary(content_type).ok()?);
    let read = async {
        let mut fields = Vec::new();
        while let Some(field) = parts.next_field().await.ok()? {
            if fields.len() == MAX_PARTS {
                return None;
            }
            fields.push((field.name().unwrap_or_default().to_owned(), part(field).await?));
        }
        Some(fields_value(fields))
    };
    // The whole body is there, so nothing waits.
    read.now_or_never().flatten()
}

async fn part(field: Field<'_>) -> Option<Value> {
    let (name, kind) = (field.file_name().map(str::to_owned), field.content_type().map(ToString::to_string));
    let bytes = field.bytes().await.ok()?;
    let Some(name) = name else { return Some(String::from_utf8_lossy(&bytes).into()) };
    let mut file = json!({ "name": name, "type": kind, "size": bytes.len() });
    if let Ok(text) = str::from_utf8(&bytes) {
        file["text"] = text.into();
    }
    Some(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_has_its_size_in_bytes_and_a_cut_body_is_no_form() {
        let body = b"--b\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n\
            --b\r\nContent-Disposition: form-data; name=a; filename=\"x.png\"\r\nContent-Type: image/png\r\n\r\n\xff\xfe\r\n--b--";
        let parts = |body: &'static [u8]| multipart("multipart/form-data; boundary=b", &body.into());
        assert_eq!(
            parts(body),
            Some(json!({ "a": ["1", { "name": "x.png", "type": "image/png", "size": 2 }] }))
        );
        assert_eq!(parts(&body[..body.len() - 6]), None);
    }
}
