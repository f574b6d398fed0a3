//! Bytes, which travel as base64.

use std::sync::LazyLock;
use std::{fmt, io};

use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::PAD;
use base64::write::EncoderWriter;
use bytes::Bytes;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::ser::Formatter;

use super::{Error, Result};

static BASE64: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD));

pub(crate) fn encode(bytes: &[u8]) -> String {
    BASE64.encode(bytes)
}

/// A message as JSON, with its [`Data`] as base64.
pub(super) fn to_json(message: &impl Serialize) -> String {
    let mut json = Vec::new();
    let written = message.serialize(&mut serde_json::Serializer::with_formatter(&mut json, BytesAsBase64));
    written.ok().and_then(|()| String::from_utf8(json).ok()).expect("our messages have only string keys")
}

/// Writes base64 straight into the output. An intermediate string would copy megabytes and scan them for
/// characters to escape.
struct BytesAsBase64;

impl Formatter for BytesAsBase64 {
    fn write_byte_array<W: ?Sized + io::Write>(&mut self, json: &mut W, bytes: &[u8]) -> io::Result<()> {
        json.write_all(b"\"")?;
        let mut encoder = EncoderWriter::new(json, &*BASE64);
        io::Write::write_all(&mut encoder, bytes)?;
        encoder.finish()?.write_all(b"\"")
    }
}

/// Bytes to send.
#[derive(Clone, Debug, Default)]
pub(crate) struct Data(pub Bytes);

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

/// Bytes that were received, decoded without a copy of their text.
#[derive(Debug)]
pub(crate) struct Encoded(std::result::Result<Vec<u8>, base64::DecodeError>);

impl Encoded {
    /// Returns the bytes. The caller chooses the error, because methods use different codes for invalid
    /// base64.
    pub fn or(self, error: fn(String) -> Error) -> Result<Vec<u8>> {
        self.0.map_err(|problem| error(format!("the bytes are not valid base64: {problem}")))
    }
}

impl<'de> Deserialize<'de> for Encoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        struct Text;

        impl Visitor<'_> for Text {
            type Value = Encoded;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string of base64")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Encoded, E> {
                Ok(Encoded(BASE64.decode(text)))
            }
        }

        deserializer.deserialize_str(Text)
    }
}
