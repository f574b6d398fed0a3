//! Detects a client's protocol from its first bytes.

use rustls::server::Acceptor;

use crate::tls::{HTTP1, HTTP2};

const TLS_HANDSHAKE: u8 = 0x16;
const MAX_METHOD_LENGTH: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http,
    /// TLS that offers HTTP.
    Https,
    /// TLS that names no application protocol (ALPN).
    Tls,
    /// Anything else, silence included.
    Other,
}

impl Protocol {
    /// Returns `None` if more bytes are needed to decide.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        if *bytes.first()? == TLS_HANDSHAKE { Self::of_client_hello(bytes) } else { Self::of_text(bytes) }
    }

    /// The best guess when there are too few bytes for [`Self::of`].
    pub fn guess(bytes: &[u8]) -> Self {
        if bytes.first() == Some(&TLS_HANDSHAKE) { Self::Tls } else { Self::Other }
    }

    fn of_client_hello(mut bytes: &[u8]) -> Option<Self> {
        let mut acceptor = Acceptor::default();
        while !bytes.is_empty() {
            let hello = match acceptor.read_tls(&mut bytes).map(|_| acceptor.accept()) {
                Ok(Ok(None)) => continue,
                Ok(Ok(Some(hello))) => hello,
                // A hello that rustls rejects, such as one of an old TLS version, must not bypass a stub. The
                // handshake will report the error.
                Ok(Err(_)) | Err(_) => return Some(Self::Tls),
            };
            let offers_http = hello
                .client_hello()
                .alpn()
                .map(|mut all| all.any(|one| one == HTTP1 || one == HTTP2 || one == b"http/1.0"));
            return Some(match offers_http {
                Some(true) => Self::Https,
                Some(false) => Self::Other,
                None => Self::Tls,
            });
        }
        None
    }

    fn of_text(bytes: &[u8]) -> Option<Self> {
        let method = bytes.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
        match &bytes[method..] {
            _ if method == 0 || method > MAX_METHOD_LENGTH => Some(Self::Other),
            [] | [b' '] => None,
            [b' ', b'/', ..] => Some(Self::Http),
            rest if rest.starts_with(b" * HTTP/") || rest.starts_with(b" http://") => Some(Self::Http),
            _ => Some(Self::Other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn http_is_told_from_other_text() {
        for (text, protocol) in [
            ("GET / HTTP/1.1\r\n", Some(Protocol::Http)),
            ("PRI * HTTP/2.0\r\n", Some(Protocol::Http)),
            ("PROPFIND /", Some(Protocol::Http)),
            ("POS", None),
            ("\x16\x03\x01\x02", None),
            ("GET key\r\n", Some(Protocol::Other)),
            ("SSH-2.0-OpenSSH", Some(Protocol::Other)),
            ("*1\r\n$4\r\nPING", Some(Protocol::Other)),
        ] {
            assert_eq!(Protocol::of(text.as_bytes()), protocol, "{text:?}");
        }
    }
}
