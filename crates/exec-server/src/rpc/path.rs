//! Paths. Current clients send `file:` URIs, and older clients send plain absolute paths.

use std::path::{Component, Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::Deserialize;
use url::Url;

use super::{Error, Result};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A path as the client wrote it.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Location(String);

impl Location {
    /// The absolute path, with `..` resolved as text.
    pub fn path(&self) -> Result<PathBuf> {
        let path = if self.0.starts_with('/') { self.0.clone() } else { self.decode()? };
        if path.contains('\0') {
            return Err(self.invalid("it holds a NUL character"));
        }
        let mut resolved = PathBuf::new();
        for component in Path::new(&path).components() {
            if component == Component::ParentDir {
                resolved.pop();
            } else {
                resolved.push(component);
            }
        }
        Ok(resolved)
    }

    fn decode(&self) -> Result<String> {
        let is_absolute =
            self.0.get(.."file:/".len()).is_some_and(|start| start.eq_ignore_ascii_case("file:/"));
        let url = match Url::parse(&self.0) {
            Ok(url) if is_absolute => url,
            _ => return Err(self.invalid("it is neither a file:/// URI nor absolute")),
        };
        if url.query().or(url.fragment()).is_some() {
            return Err(self.invalid("`?` and `#` must be percent-encoded"));
        }
        if let Some(host) = url.host() {
            return Err(Error::refused(format_args!("{:?} is on another host, {host}", self.0)));
        }
        let path = percent_decode_str(url.path()).decode_utf8();
        path.map(String::from).map_err(|_| self.invalid("it is not UTF-8"))
    }

    fn invalid(&self, reason: &str) -> Error {
        Error::invalid(format_args!("{:?} is not a valid path: {reason}", self.0))
    }
}

/// The URI of an absolute path.
pub(crate) fn uri(path: &Path) -> String {
    format!("file://{}", percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> std::result::Result<String, i32> {
        Location(text.to_owned()).path().map(|path| path.display().to_string()).map_err(|error| error.code)
    }

    #[test]
    fn only_uris_are_decoded() {
        assert_eq!(parse("file:///a%20b/%C3%A9").unwrap(), "/a b/é");
        assert_eq!(parse("file://localhost/a").unwrap(), "/a");
        assert_eq!(parse("/a%20b?#").unwrap(), "/a%20b?#");
    }

    #[test]
    fn dots_are_resolved_as_text_however_they_are_written() {
        for text in ["/../a/b/../c/", "file:///a/./b/../c", "file:///a/b%2F..%2Fc"] {
            assert_eq!(parse(text).unwrap(), "/a/c", "{text}");
        }
    }

    #[test]
    fn malformed_paths_are_invalid_and_foreign_ones_refused() {
        for text in
            ["", "a", "file:a", "x:///a", "file:///a?", "file:///a#b", "file:///%00", "/\0", "file:///%FF"]
        {
            assert_eq!(parse(text), Err(-32602), "{text}");
        }
        assert_eq!(parse("file://elsewhere/a"), Err(-32600));
    }

    #[test]
    fn a_uri_leads_back_to_its_path() {
        let path = "/C:/a b#?%é\\|\t\n ";
        assert_eq!(parse(&uri(Path::new(path))).unwrap(), path);
    }
}
