//! A caught message, decoded.

use std::sync::LazyLock;

use mail_parser::decoders::html::html_to_text;
use mail_parser::{MessageParser, MessagePart, MimeHeaders, PartType};
use regex::Regex;
use serde::{Deserialize, Serialize};

/// A message as a reader would see it. As JSON, it is what a `mail` step matches.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// The address in `From`, or else the envelope's sender.
    pub from: String,
    /// Every address that it would be delivered to, blind copies included.
    pub to: Vec<String>,
    /// The subject. It is empty if the message has none.
    pub subject: String,
    /// The plain text, with `\n` for line ends. Without such a part, it is the text of the HTML.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The HTML part, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub html: Option<String>,
    /// The web addresses in the text and then in the HTML's links, each once.
    pub links: Vec<String>,
    /// The attached files.
    #[serde(default)]
    pub attachments: Vec<Attachment>,
}

/// A file in a [`Message`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    /// Its file name, which may be empty.
    pub name: String,
    /// Its media type.
    #[serde(rename = "type")]
    pub media_type: String,
    /// Its size in bytes, once decoded.
    pub size: usize,
    /// Its contents, if they are text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl Attachment {
    fn of(part: &MessagePart<'_>) -> Self {
        let media_type =
            part.content_type().map(|it| format!("{}/{}", it.ctype(), it.subtype().unwrap_or_default()));
        Self {
            name: part.attachment_name().unwrap_or_default().to_owned(),
            media_type: media_type.unwrap_or_else(|| "text/plain".into()),
            size: part.contents().len(),
            text: part.text_contents().map(str::to_owned),
        }
    }
}

impl Message {
    /// Whether `address` is among the recipients, ignoring case.
    pub fn is_for(&self, address: &str) -> bool {
        self.to.iter().any(|to| to.to_lowercase() == address.to_lowercase())
    }

    pub(super) fn decode(sender: String, to: Vec<String>, raw: &[u8]) -> Self {
        let Some(parsed) = MessageParser::default().parse(raw) else {
            return Self {
                from: sender,
                to,
                text: Some(String::from_utf8_lossy(raw).into()),
                ..Self::default()
            };
        };
        let unix = |text: &str| text.replace("\r\n", "\n");
        let parameter = |name, value: &str| {
            let found = parsed.text_part(0).and_then(|part| part.content_type()?.attribute(name));
            found.is_some_and(|found| found.eq_ignore_ascii_case(value))
        };
        let text = parsed.body_text(0).as_deref().map(unix);
        let text = text.map(|text| {
            if parameter("format", "flowed") { unflow(&text, parameter("delsp", "yes")) } else { text }
        });
        let html = parsed.html_bodies().find_map(|part| match &part.body {
            PartType::Html(html) => Some(unix(html)),
            _ => None,
        });
        Self {
            from: parsed.from().and_then(|from| from.first()?.address()).map_or(sender, str::to_owned),
            to,
            subject: parsed.subject().unwrap_or_default().to_owned(),
            links: links(text.as_deref().unwrap_or_default(), html.as_deref().unwrap_or_default()),
            text,
            html,
            attachments: parsed.attachments().map(Attachment::of).collect(),
        }
    }
}

/// Joins the lines that `format=flowed` has wrapped, which end in a space (RFC 3676).
fn unflow(text: &str, deletes_space: bool) -> String {
    text.split_inclusive('\n')
        .map(|line| match line.strip_prefix(' ').unwrap_or(line) {
            line if line.ends_with(" \n") && line != "-- \n" => {
                &line[..line.len() - 1 - usize::from(deletes_space)]
            }
            line => line,
        })
        .collect()
}

fn links(text: &str, html: &str) -> Vec<String> {
    const MAX_LINKS: usize = 1000;
    static IN_TEXT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"https?://[^\s<>"]+"#).expect("the pattern is valid"));
    static IN_HTML: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r#"(?i)<a\s[^>]*?href\s*=\s*(?:"\s*(https?://[^"]+)|'\s*(https?://[^']+)|(https?://[^\s>]+))"#,
        )
        .expect("the pattern is valid")
    });
    let written = IN_TEXT.find_iter(text).map(|found| without_punctuation(found.as_str()).to_owned());
    let linked =
        IN_HTML.captures_iter(html).map(|found| html_to_text(found.extract::<1>().1[0]).trim().to_owned());
    let mut links = Vec::new();
    for link in written.chain(linked).take(MAX_LINKS) {
        if !links.contains(&link) {
            links.push(link);
        }
    }
    links
}

/// Removes trailing punctuation, which belongs to the sentence and not to the link.
fn without_punctuation(link: &str) -> &str {
    let unopened = |open, close, end| end == close && !link.contains(open);
    link.trim_end_matches(|end| ".,;:!?'".contains(end) || unopened('(', ')', end) || unopened('[', ']', end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_and_parts_are_decoded() {
        let raw = "From: App <app@example.com>\nSubject: =?utf-8?q?Gr=C3=BC=C3=9Fe?=\n\
            Content-Type: multipart/alternative; boundary=b\n\n\
            --b\nContent-Type: text/plain; charset=iso-8859-1\nContent-Transfer-Encoding: quoted-printable\n\n\
            Voil=E0 (http://localhost/go?a=3D1&b=\n=3D2).\n\
            --b\nContent-Type: text/html\nContent-Transfer-Encoding: base64\n\n\
            PGEgaHJlZj0iaHR0cDovL2xvY2FsaG9zdC9nbz9hPTEmYW1wO2I9MiI+eDwvYT48QSBIUkVGPSdodHRwczovL2IvP3g9MSZ5PTInPg==\n--b--\n";
        let message =
            Message::decode("bounce@example.com".into(), vec![], raw.replace('\n', "\r\n").as_bytes());
        assert_eq!((&*message.from, &*message.subject), ("app@example.com", "Grüße"));
        assert_eq!(message.text.unwrap(), "Voilà (http://localhost/go?a=1&b=2).");
        assert!(message.html.unwrap().starts_with("<a href="));
        assert_eq!(message.links, ["http://localhost/go?a=1&b=2", "https://b/?x=1&y=2"]);
    }

    #[test]
    fn flowed_lines_are_joined_and_attachments_listed() {
        let raw = "Content-Type: multipart/mixed; boundary=b\n\n\
            --b\nContent-Type: text/plain; format=flowed; delsp=yes\n\nOpen http://localhost/re \nset?t=1 now\n-- \nShop\n\
            --b\nContent-Type: text/csv\nContent-Disposition: attachment; filename=a.csv\n\n1,2\n--b--\n";
        let message = Message::decode(String::new(), vec![], raw.replace('\n', "\r\n").as_bytes());
        assert_eq!(message.text.unwrap(), "Open http://localhost/reset?t=1 now\n-- \nShop");
        assert_eq!(message.links, ["http://localhost/reset?t=1"]);
        let expected = serde_json::json!([{ "name": "a.csv", "type": "text/csv", "size": 3, "text": "1,2" }]);
        assert_eq!(serde_json::json!(message.attachments), expected);
    }

    #[test]
    fn a_plain_message_has_no_html() {
        assert_eq!(Message::decode(String::new(), vec![], b"Subject: s\r\n\r\ntext").html, None);
    }
}
