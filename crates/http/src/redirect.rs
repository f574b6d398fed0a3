//! What a redirect does to a request, after the Fetch standard.

use bytes::Bytes;
use http::{HeaderName, Method, header};

use crate::{Error, Head, Request};

/// How many redirects are followed.
pub(crate) const LIMIT: usize = 10;

const BODY_HEADERS: [HeaderName; 5] = [
    header::CONTENT_ENCODING,
    header::CONTENT_LANGUAGE,
    header::CONTENT_LENGTH,
    header::CONTENT_TYPE,
    header::TRANSFER_ENCODING,
];

/// Parts of the names of headers that carry credentials: `Authorization`, `X-Api-Key`, `X-CSRFToken`.
const CREDENTIAL_WORDS: [&str; 6] = ["auth", "cookie", "key", "secret", "session", "token"];

/// If `response` redirects, turns `request` into the one to send next and returns true.
pub(crate) fn follow(request: &mut Request, response: &Head) -> Result<bool, Error> {
    let becomes_get = match response.status.as_u16() {
        301 | 302 => request.method == Method::POST,
        303 => request.method != Method::HEAD,
        307 | 308 => false,
        _ => return Ok(false),
    };
    let Some(location) = response.headers.get(header::LOCATION) else { return Ok(false) };
    let location = String::from_utf8_lossy(location.as_bytes());
    let site = request.site();
    let mut next = site.join(&location).map_err(|error| Error::Url {
        url: format!("the redirect's location {location:?}"),
        reason: error.to_string(),
    })?;

    // The name in `Host` leads to the server that the request went to, as it would behind a proxy.
    if site != request.url && (next.host(), next.port()) == (site.host(), site.port()) {
        let mut here = request.url.clone();
        here.set_path(next.path());
        here.set_query(next.query());
        next = here;
    }

    let mut dropped = Vec::new();
    if becomes_get {
        request.method = Method::GET;
        request.body = Bytes::new();
        dropped.extend(BODY_HEADERS);
    }
    if next.origin() != request.url.origin() {
        dropped.push(header::HOST);
        dropped.extend(request.headers.keys().filter(|name| is_credential(name.as_str())).cloned());
    }
    for name in dropped {
        request.headers.remove(name);
    }
    request.url = next;
    Ok(true)
}

/// Whether the header of this name carries credentials.
pub fn is_credential(name: &str) -> bool {
    CREDENTIAL_WORDS.iter().any(|word| name.to_ascii_lowercase().contains(word))
}
