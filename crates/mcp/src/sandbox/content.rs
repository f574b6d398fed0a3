//! The bytes of files and outputs, as arguments and replies carry them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;

use crate::call::Call;
use crate::failure::{Failure, Result};

pub(super) fn encode(bytes: &[u8]) -> String {
    BASE64.encode(bytes)
}

pub(super) fn decode(argument: &str, mut base64: String) -> Result<Vec<u8>> {
    base64.retain(|character| !character.is_ascii_whitespace());
    BASE64.decode(base64).map_err(|error| Failure::invalid(format!("`{argument}` is not base64: {error}")))
}

/// The bytes of an argument that can be given as text or as base64. If both are given, base64 wins.
pub(super) fn bytes(
    call: &Call,
    argument: &str,
    text: Option<String>,
    base64: Option<String>,
) -> Result<Option<Vec<u8>>> {
    let Some(base64) = base64 else { return Ok(text.map(String::into_bytes)) };
    call.warn_of_unused(argument, &text);
    decode(&format!("{argument}Base64"), base64).map(Some)
}

/// The most bytes of an output or a file in one reply, whatever `maxBytes` says.
pub(super) const MAX_REPLY_BYTES: usize = 64 << 20;

pub(super) fn byte_limit(call: &Call, max_bytes: Option<usize>) -> usize {
    max_bytes.map_or(call.settings.max_output_bytes, |asked| asked.min(MAX_REPLY_BYTES))
}
