//! Limits a message's parts before it is parsed. The parser recurses for each nested message, so deep nesting
//! could overflow the stack.

use mail_parser::{Encoding, MessageParser, MessagePart, MimeHeaders};
use regex::bytes::regex;

pub(super) const MAX_PARTS: usize = 1000;
/// How many levels of nested messages are searched. Deeper nesting counts as too many parts.
const MAX_DEPTH: usize = 20;
/// Replaces the content types that make the parser recurse into a nested message.
const OPAQUE_TYPE: &str = "x-closed";

pub(super) fn are_few_enough(raw: &[u8]) -> bool {
    count(raw, 0).is_some()
}

/// Counts the parts by their `Content-Type` headers. Returns `None` if there are too many.
fn count(raw: &[u8], depth: usize) -> Option<usize> {
    let within_limit = |count: usize| if count <= MAX_PARTS { Some(count) } else { None };
    let visible = within_limit(regex!("(?i-u)content-type").find_iter(raw).count())?;
    within_limit(visible + hidden(raw, depth)?)
}

/// Counts the parts inside nested messages that are encoded as base64 or quoted-printable.
fn hidden(raw: &[u8], depth: usize) -> Option<usize> {
    if !regex!("(?i-u)content-transfer-encoding").is_match(raw) {
        return Some(0);
    } else if depth > MAX_DEPTH {
        return None;
    }
    let container_types = regex!(r#"(?i-u)([\s:)/"])(?:message|digest)([\s/;("])"#);
    let flattened = container_types.replace_all(raw, format!("${{1}}{OPAQUE_TYPE}${{2}}").as_bytes());
    let parts = MessageParser::default().parse(&flattened).map(|message| message.parts).unwrap_or_default();
    // In a digest, a part with no type is a message.
    let has_digest = parts.iter().any(|part| part.is_content_type("multipart", OPAQUE_TYPE));
    let messages = parts
        .iter()
        .filter(|part| part.content_type().map_or(has_digest, |kind| kind.ctype() == OPAQUE_TYPE));
    let inside = |part: &MessagePart<'_>| match part.encoding {
        Encoding::None => hidden(part.contents(), depth + 1),
        Encoding::Base64 | Encoding::QuotedPrintable => count(part.contents(), depth + 1),
    };
    messages.map(inside).sum()
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    const NESTED: &str = "Content-Type: message/rfc822\r\n\r\n";

    fn encoded(kind: &str, contents: &str) -> String {
        let contents = BASE64_STANDARD.encode(contents);
        format!("Content-Type: {kind}\r\nContent-Transfer-Encoding: base64\r\n\r\n{contents}\r\n")
    }

    #[test]
    fn parts_count_inside_an_encoded_message_and_not_inside_an_attached_text() {
        let nested = |depth| NESTED.repeat(depth);
        let hidden = |depth| encoded("Message/RFC822", &encoded("message/rfc822", &nested(depth)));
        assert!(are_few_enough(hidden(MAX_PARTS - 2).as_bytes()));
        assert!(!are_few_enough(hidden(MAX_PARTS - 1).as_bytes()));
        assert!(are_few_enough(
            format!("Subject: a message \r\n{}", encoded("text/plain", &nested(5000))).as_bytes()
        ));
    }

    #[test]
    fn an_encoded_message_is_found_inside_any_other() {
        for wrapper in [
            "Content-Type: message/rfc822\r\n\r\nINNER",
            "Content-Type: message/rfc822\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\nINNER",
            "Content-Type: multipart/digest; boundary=b\r\n\r\n--b\r\n\r\nINNER\r\n--b--\r\n",
        ] {
            let with = |depth| wrapper.replace("INNER", &encoded("message/rfc822", &NESTED.repeat(depth)));
            assert!(are_few_enough(with(30).as_bytes()), "{wrapper}");
            assert!(!are_few_enough(with(3000).as_bytes()), "{wrapper}");
        }
    }
}
