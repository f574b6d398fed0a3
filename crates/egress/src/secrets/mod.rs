//! Secrets: the sandbox holds a placeholder, which becomes the real value only on the way to that secret's hosts.

mod scrubber;

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sandtest_spec::config::{HOST_LOOPBACK, HostPattern};

pub(crate) use self::scrubber::Scrubber;
use crate::destination::Destination;

/// The prefix of every placeholder. Placeholders use only characters that common encodings leave unchanged.
pub(crate) const PLACEHOLDER_START: &str = "sandtest-secret-";

/// A value of the host that the sandbox may use but not see.
#[derive(Clone)]
pub struct Secret {
    /// The variable that holds its placeholder.
    pub name: String,
    /// The real value. Without one, stubs and replays still work, and a call that needs it fails.
    pub value: Option<String>,
    /// Where it may be sent. This does not allow those hosts.
    pub hosts: Vec<HostPattern>,
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("name", &self.name).field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

/// Why a secret was not put into a request that asked for it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SecretError {
    #[error("it needs the secret {0}, which is not set on the host")]
    Unset(String),
    #[error("the secret {0} would go unencrypted; use HTTPS, or name the port in its `hosts`")]
    Unencrypted(String),
    #[error("the secret {0} is not sent with a Host header that names another site")]
    OtherSite(String),
    #[error("a secret's value cannot stand in a header or URL; look for a line break in it")]
    Unfit,
}

/// How text must be written where it is put.
#[derive(Clone, Copy)]
enum Escape {
    None,
    Url,
    Json,
}

impl Escape {
    fn apply(self, text: &str) -> String {
        const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
        match self {
            Self::None => text.to_owned(),
            Self::Url => utf8_percent_encode(text, RESERVED).to_string(),
            Self::Json => {
                let quoted = serde_json::Value::from(text).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
        }
    }
}

/// Where a request is going and how, which decides whether a secret may be sent with it.
#[derive(Clone, Copy)]
pub(crate) struct OutboundTarget<'a> {
    pub destination: &'a Destination,
    pub secure: bool,
    /// Whether the `Host` header names the destination. One server may host other people's sites too.
    pub same_site: bool,
}

impl Secret {
    /// The placeholder is the same in every run, so that recordings and resumed sandboxes keep working.
    fn placeholder(&self) -> String {
        format!("{PLACEHOLDER_START}{}-placeholder", self.name)
    }

    fn value(&self) -> Option<&str> {
        self.value.as_deref().filter(|value| !value.is_empty())
    }

    fn goes_to(&self, destination: &Destination) -> bool {
        self.hosts.iter().any(|hosts| destination.is_among(hosts))
    }

    fn value_for(&self, target: OutboundTarget<'_>) -> Result<&str, SecretError> {
        let names_port = |hosts: &HostPattern| hosts.port.is_some() && target.destination.is_among(hosts);
        if !target.same_site {
            Err(SecretError::OtherSite(self.name.clone()))
        } else if !(target.secure
            || target.destination.host == HOST_LOOPBACK
            || self.hosts.iter().any(names_port))
        {
            Err(SecretError::Unencrypted(self.name.clone()))
        } else {
            self.value().ok_or_else(|| SecretError::Unset(self.name.clone()))
        }
    }
}

#[derive(Clone)]
pub(crate) struct Secrets(Vec<Secret>);

impl Secrets {
    pub fn new(secrets: Vec<Secret>) -> Self {
        Self(secrets)
    }

    pub fn placeholders(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.iter().map(|secret| (secret.name.as_str(), secret.placeholder()))
    }

    pub fn go_to(&self, destination: &Destination) -> bool {
        self.0.iter().any(|secret| secret.goes_to(destination))
    }

    /// Turns every secret, in each form that a server may echo, back into its placeholder.
    pub fn scrubber(&self) -> Scrubber {
        let mut pairs = Vec::new();
        for (secret, value) in self.0.iter().filter_map(|secret| Some((secret, secret.value()?))) {
            let (url, json) = (Escape::Url.apply(value), Escape::Json.apply(value));
            let variants = [url.replace("%20", "+"), url.replace("%2F", "/"), json.replace('/', "\\/")];
            let forms = [value.to_owned(), url, json].into_iter().chain(variants);
            pairs.extend(forms.map(|form| (form, secret.placeholder())));
            // Inside base64, such as an echoed Basic header, the replacement must have the same length so
            // that the rest still decodes.
            pairs.extend(base64_cores(value).map(|core| (core.clone(), "A".repeat(core.len()))));
        }
        Scrubber::new(pairs)
    }

    /// Replaces the placeholders in the URL, the headers and the body, for the secrets that may go to
    /// `target`.
    pub fn reveal(
        &self,
        target: OutboundTarget<'_>,
        head: &mut Parts,
        body: &mut Bytes,
    ) -> Result<(), SecretError> {
        let reveal = |text: &[u8], escape| self.reveal_in(target, text, escape);
        if let Some(uri) = reveal(head.uri.to_string().as_bytes(), Escape::Url)? {
            head.uri = Uri::try_from(uri).map_err(|_| SecretError::Unfit)?;
        }
        for value in head.headers.values_mut() {
            let revealed = match basic_credentials(value.as_bytes()) {
                Some(login) => reveal(&login, Escape::None)?
                    .map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)).into()),
                None => reveal(value.as_bytes(), Escape::None)?,
            };
            if let Some(revealed) = revealed {
                *value = HeaderValue::from_bytes(&revealed).map_err(|_| SecretError::Unfit)?;
                value.set_sensitive(true);
            }
        }
        let escape = match head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()) {
            Some(kind) if kind.contains("json") => Escape::Json,
            Some(kind) if kind.contains("urlencoded") => Escape::Url,
            _ => Escape::None,
        };
        if let Some(revealed) = reveal(body, escape)? {
            head.headers.insert(CONTENT_LENGTH, revealed.len().into());
            *body = revealed.into();
        }
        Ok(())
    }

    /// `None` means that `text` stays as it is.
    fn reveal_in(
        &self,
        target: OutboundTarget<'_>,
        text: &[u8],
        escape: Escape,
    ) -> Result<Option<Vec<u8>>, SecretError> {
        let mut pairs = Vec::new();
        for secret in self.0.iter().filter(|secret| secret.goes_to(target.destination)) {
            let placeholder = secret.placeholder();
            if text.windows(placeholder.len()).any(|window| window == placeholder.as_bytes()) {
                pairs.push((placeholder, escape.apply(secret.value_for(target)?)));
            }
        }
        if pairs.is_empty() { Ok(None) } else { Ok(Some(Scrubber::new(pairs).whole(text))) }
    }
}

/// The `user:password` in an `Authorization` header.
pub(crate) fn basic_credentials(header: &[u8]) -> Option<Vec<u8>> {
    let (scheme, encoded) = header.split_at_checked("basic ".len())?;
    if scheme.eq_ignore_ascii_case(b"basic ") { BASE64_STANDARD.decode(encoded).ok() } else { None }
}

/// The base64 characters that depend only on `value`, for each of its three possible alignments.
fn base64_cores(value: &str) -> impl Iterator<Item = String> {
    /// Shorter runs would turn up by chance.
    const MIN_LENGTH: usize = 8;
    let core = |offset: usize| {
        let encoded = BASE64_STANDARD.encode(" ".repeat(offset) + value);
        encoded[(offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6].to_owned()
    };
    (0..3).map(core).filter(|core| core.len() >= MIN_LENGTH)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUE: &str = r#"real "key"/&+1"#;
    const PLACEHOLDER: &str = "sandtest-secret-KEY-placeholder";

    fn secrets(value: Option<&str>) -> Secrets {
        let hosts = vec!["api.example.com".parse().unwrap()];
        Secrets::new(vec![Secret { name: "KEY".into(), value: value.map(Into::into), hosts }])
    }

    /// The URL, headers and body of a request with the placeholder in each, as they would be sent.
    fn sent(
        secrets: &Secrets,
        host: &str,
        secure: bool,
        same_site: bool,
    ) -> Result<[String; 4], SecretError> {
        let request = http::Request::post(format!("/?key={PLACEHOLDER}"))
            .header("authorization", format!("Basic {}", BASE64_STANDARD.encode(format!("me:{PLACEHOLDER}"))))
            .header("x-key", PLACEHOLDER)
            .header("content-type", "application/json");
        let (mut head, mut body) =
            request.body(Bytes::from(format!(r#"["{PLACEHOLDER}"]"#))).unwrap().into_parts();
        secrets.reveal(
            OutboundTarget { destination: &Destination::new(host, 443), secure, same_site },
            &mut head,
            &mut body,
        )?;
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        let login = basic_credentials(head.headers["authorization"].as_bytes()).unwrap();
        Ok([head.uri.to_string(), text(&login), text(head.headers["x-key"].as_bytes()), text(&body)])
    }

    #[test]
    fn the_value_is_escaped_for_where_it_goes() {
        assert_eq!(
            sent(&secrets(Some(VALUE)), "api.example.com", true, true).unwrap(),
            ["/?key=real%20%22key%22%2F%26%2B1", &format!("me:{VALUE}"), VALUE, r#"["real \"key\"/&+1"]"#]
        );
    }

    #[test]
    fn the_value_goes_only_to_its_hosts_and_safely() {
        let (set, host) = (secrets(Some(VALUE)), "api.example.com");
        assert!(sent(&set, "example.com", true, true).unwrap().iter().all(|part| part.contains(PLACEHOLDER)));
        assert!(matches!(sent(&set, host, false, true), Err(SecretError::Unencrypted(_))));
        assert!(matches!(sent(&set, host, true, false), Err(SecretError::OtherSite(_))));
        assert!(matches!(sent(&secrets(None), host, true, true), Err(SecretError::Unset(_))));
        assert!(matches!(sent(&secrets(Some("a\r\nb: c")), host, true, true), Err(SecretError::Unfit)));
    }

    #[test]
    fn every_form_that_was_sent_is_scrubbed() {
        let secrets = secrets(Some(VALUE));
        for part in sent(&secrets, "api.example.com", true, true).unwrap() {
            assert!(secrets.scrubber().text(&part).contains(PLACEHOLDER), "{part}");
        }
        for user in ["", "a", "ab"] {
            let echoed = secrets.scrubber().text(&BASE64_STANDARD.encode(format!("{user}:{VALUE}:tail")));
            let decoded = String::from_utf8_lossy(&BASE64_STANDARD.decode(echoed).unwrap()).into_owned();
            assert!(decoded.ends_with(":tail") && !decoded.contains("key"), "{decoded}");
        }
        assert!(!format!("{:?}", secrets.0).contains("real"));
    }
}
