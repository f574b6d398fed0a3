//! `METHOD ADDRESS`, as steps and stubs write it.

use http::Method;

use crate::Invalid;

const METHODS: &[&str] = &["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

/// Splits `METHOD ADDRESS`. The method may be in any case, and may be one that we do not know.
pub fn split_request_line(text: &str) -> Result<(Method, &str), Invalid> {
    let invalid = || {
        Invalid::new(format!("expected a method and an address, found `{text}`"))
            .help("write it like `GET /items`")
    };
    let (method, address) = text.trim().split_once(char::is_whitespace).ok_or_else(invalid)?;
    let method = method.to_ascii_uppercase();
    let is_typo = |known: &&&str| strsim::osa_distance(known, &method) == 1;
    if !METHODS.contains(&&*method)
        && let Some(meant) = METHODS.iter().find(is_typo)
    {
        return Err(
            Invalid::new(format!("unknown method `{method}`")).help(format!("did you mean `{meant}`?"))
        );
    }
    Ok((method.parse().map_err(|_| invalid())?, address.trim_start()))
}
