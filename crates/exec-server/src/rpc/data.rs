//! Bytes, which travel as base64.

use std::fmt;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::PAD;
use bytes::Bytes;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Error, Result};

static BASE64: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD));

pub(crate) fn encode(bytes: &[u8]) -> String {
    BASE64.encode(bytes)
}

/// Bytes to send.
#[derive(Clone, Debug, Default)]
pub(crate) struct Data(pub Bytes);

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_str(&encode(&self.0))
    }
}

/// Bytes that were received, decoded without a copy of their text.
#[derive(Debug)]
pub(crate) struct Encoded(std::result::Result<Vec<u8>, base64::DecodeError>);

impl Encoded {
    /// Methods differ in the code that they give for bad base64.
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
