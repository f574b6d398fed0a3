//! Tells a client's protocol from its first bytes.

use rustls::server::Acceptor;

use crate::tls::{HTTP1, HTTP2};

const TLS_HANDSHAKE: u8 = 0x16;
const LONGEST_METHOD: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    Http,
    /// TLS that offers HTTP.
    Https,
    /// TLS that does not say what it will carry.
    Tls,
    /// Anything else, silence included.
    Other,
}

impl Opening {
    /// `None` means that it takes more bytes to tell.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        if *bytes.first()? == TLS_HANDSHAKE { Self::of_client_hello(bytes) } else { Self::of_text(bytes) }
    }

    /// The best that can be said of bytes that are too few to tell.
    pub fn guess(bytes: &[u8]) -> Self {
        if bytes.first() == Some(&TLS_HANDSHAKE) { Self::Tls } else { Self::Other }
    }

    fn of_client_hello(mut bytes: &[u8]) -> Option<Self> {
        let mut acceptor = Acceptor::default();
        while !bytes.is_empty() {
            let hello = match acceptor.read_tls(&mut bytes).map(|_| acceptor.accept()) {
                Ok(Ok(None)) => continue,
                Ok(Ok(Some(hello))) => hello,
                // It must not slip past a stub for being too old for us; the handshake will say what is wrong.
                Ok(Err(_)) | Err(_) => return Some(Self::Tls),
            };
            let offers_http = hello
                .client_hello()
                .alpn()
                .map(|mut all| all.any(|one| one == HTTP1 || one == HTTP2 || one == b"http/1.0"));
            return Some(offers_http.map_or(Self::Tls, |http| if http { Self::Https } else { Self::Other }));
        }
        None
    }

    fn of_text(bytes: &[u8]) -> Option<Self> {
        let method = bytes.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
        match &bytes[method..] {
            _ if method == 0 || method > LONGEST_METHOD => Some(Self::Other),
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
        for (text, opening) in [
            ("GET / HTTP/1.1\r\n", Some(Opening::Http)),
            ("PRI * HTTP/2.0\r\n", Some(Opening::Http)),
            ("PROPFIND /", Some(Opening::Http)),
            ("POS", None),
            ("\x16\x03\x01\x02", None),
            ("GET key\r\n", Some(Opening::Other)),
            ("SSH-2.0-OpenSSH", Some(Opening::Other)),
            ("*1\r\n$4\r\nPING", Some(Opening::Other)),
        ] {
            assert_eq!(Opening::of(text.as_bytes()), opening, "{text:?}");
        }
    }
}
