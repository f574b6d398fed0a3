//! `multipart/form-data` bodies (RFC 7578).

use bytes::Bytes;

/// One field of a form.
#[derive(Debug, Clone)]
pub struct Part {
    /// The field's name.
    pub name: String,
    /// The file's name, for an upload.
    pub file_name: Option<String>,
    /// The media type, for an upload.
    pub media_type: Option<mime::Mime>,
    /// The value, or the file's bytes.
    pub content: Bytes,
}

/// An encoded form.
#[derive(Debug, Clone)]
pub struct Multipart {
    /// The `Content-Type` header, which names the boundary.
    pub content_type: String,
    /// The body.
    pub body: Bytes,
}

impl Multipart {
    /// Encodes `parts` with a random boundary.
    pub fn encode(parts: &[Part]) -> Self {
        let boundary = format!("sandtest-{}", uuid::Uuid::new_v4().simple());
        let mut body = Vec::new();
        for part in parts {
            let mut head =
                format!("--{boundary}\r\nContent-Disposition: form-data; name={}", quote(&part.name));
            if let Some(file_name) = &part.file_name {
                head += &format!("; filename={}", quote(file_name));
            }
            if let Some(media_type) = &part.media_type {
                head += &format!("\r\nContent-Type: {media_type}");
            }
            for piece in [head.as_bytes(), b"\r\n\r\n", &part.content, b"\r\n"] {
                body.extend_from_slice(piece);
            }
        }
        body.extend_from_slice(format!("--{boundary}--\r\n").as_bytes());
        Self { content_type: format!("multipart/form-data; boundary={boundary}"), body: body.into() }
    }
}

/// Escapes as browsers do, which is what servers undo.
fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A"))
}
