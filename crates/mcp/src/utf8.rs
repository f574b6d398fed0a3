//! Cutting bytes at UTF-8 character boundaries.

/// The length of `bytes` without an incomplete UTF-8 character at the end.
pub(crate) fn complete_utf8_len(bytes: &[u8]) -> usize {
    let is_unfinished = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(is_unfinished).unwrap_or(bytes.len())
}
