//! Counts a message's parts before it is parsed, which takes stack for each message inside another.

use mail_parser::{Encoding, MessageParser, MimeHeaders};
use regex::bytes::regex;

pub(super) const MAX_PARTS: usize = 1000;
/// How many encoded messages inside each other the parser opens.
const MAX_ENCODED: usize = 3;
/// Takes the place of the types that make the parser look for a message inside.
const CLOSED: &str = "x-closed";

pub(super) fn are_few_enough(raw: &[u8]) -> bool {
    count(raw, MAX_ENCODED) <= MAX_PARTS
}

/// Each part has a `Content-Type`, which base64 or quoted-printable may hide.
fn count(raw: &[u8], encoded_levels: usize) -> usize {
    let visible = regex!("(?i-u)content-type").find_iter(raw).count();
    let holders = regex!(r#"(?i-u)([\s:)/"])(?:message|digest)([\s/;("])"#);
    if visible > MAX_PARTS || encoded_levels == 0 || !holders.is_match(raw) {
        return visible;
    }
    let closed = holders.replace_all(raw, format!("${{1}}{CLOSED}${{2}}").as_bytes());
    let parts = MessageParser::default().parse(&closed).map(|message| message.parts).unwrap_or_default();
    let encoded = parts.iter().filter(|part| part.encoding != Encoding::None);
    let messages = encoded.filter(|part| part.content_type().is_none_or(|kind| kind.ctype() == CLOSED));
    visible + messages.map(|part| count(part.contents(), encoded_levels - 1)).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    fn encoded(kind: &str, contents: &str) -> String {
        let contents = BASE64_STANDARD.encode(contents);
        format!("Content-Type: {kind}\r\nContent-Transfer-Encoding: base64\r\n\r\n{contents}\r\n")
    }

    #[test]
    fn parts_count_inside_an_encoded_message_and_not_inside_an_attached_text() {
        let nested = |depth| "Content-Type: message/rfc822\r\n\r\n".repeat(depth);
        let hidden = |depth| encoded("Message/RFC822", &encoded("message/rfc822", &nested(depth)));
        assert!(are_few_enough(hidden(MAX_PARTS - 2).as_bytes()));
        assert!(!are_few_enough(hidden(MAX_PARTS - 1).as_bytes()));
        assert!(are_few_enough(
            format!("Subject: a message \r\n{}", encoded("text/plain", &nested(5000))).as_bytes()
        ));
    }
}
