//! A stub's `request`: which calls it matches.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::request_line::split_request_line;

/// `METHOD URL`, where `*` stands for any method or any run of characters.
///
/// What the URL leaves out matches anything: a bare path matches on any host, a URL with no scheme matches
/// any scheme and port, and one with no `?` matches any query.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// In upper case; `None` for `*`.
    pub method: Option<String>,
    /// The URL as typed.
    pub url: String,
}

impl Route {
    /// Whether the route matches a call. `url` is absolute: `https://api.example.com/v1/items?page=2`.
    pub fn matches(&self, method: &str, url: &str) -> bool {
        let (wanted, call) = (Parts::of(&self.url), Parts::of(url));
        // A wildcard at the end of the host runs on into the path, so `*/models` matches `/v1/models`.
        let path = match (wanted.host.ends_with('*') && wanted.port.is_none(), wanted.path) {
            (true, path) => format!("*{path}"),
            (false, "") => "/".into(),
            (false, path) => path.into(),
        };
        self.method.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(method))
            && wanted.matches_origin(&call)
            && glob_escaped(&path, if call.path.is_empty() { "/" } else { call.path })
            && wanted.query.is_none_or(|query| matches_query(query, call.query.unwrap_or_default()))
    }

    /// Whether the route could match calls to this host name.
    pub fn matches_host(&self, host: &str) -> bool {
        Parts::of(&self.url).matches_host(host)
    }

    /// The address that it names in place of a host, if it does.
    pub fn address(&self) -> Option<std::net::IpAddr> {
        Parts::of(&self.url).host.trim_matches(['[', ']']).parse().ok()
    }

    /// The one port that it is for, if there is one.
    pub fn port(&self) -> Option<u16> {
        Parts::of(&self.url).port()?.parse().ok()
    }
}

struct Parts<'a> {
    scheme: Option<String>,
    host: String,
    port: Option<&'a str>,
    path: &'a str,
    query: Option<&'a str>,
}

impl<'a> Parts<'a> {
    fn of(url: &'a str) -> Self {
        let (url, query) = url.split_once('?').map_or((url, None), |(url, query)| (url, Some(query)));
        let (scheme, rest) = match url.split_once("://") {
            Some((scheme, rest)) if !scheme.contains('/') => (Some(scheme.to_ascii_lowercase()), rest),
            _ => (None, url),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
            _ => (authority, None),
        };
        Self { scheme, host: host.trim_end_matches('.').to_ascii_lowercase(), port, path, query }
    }

    fn port(&self) -> Option<&str> {
        self.port.or(match self.scheme.as_deref() {
            Some("http") => Some("80"),
            Some("https") => Some("443"),
            _ => None,
        })
    }

    fn matches_host(&self, host: &str) -> bool {
        self.host.is_empty() || glob(&self.host, &host.trim_end_matches('.').to_ascii_lowercase())
    }

    fn matches_origin(&self, call: &Self) -> bool {
        let port = if self.port.is_none() && self.host.ends_with('*') { None } else { self.port() };
        self.scheme.as_ref().is_none_or(|scheme| glob(scheme, call.scheme.as_deref().unwrap_or_default()))
            && self.matches_host(&call.host)
            && port.is_none_or(|port| glob(port, call.port().unwrap_or_default()))
    }
}

/// The parameters may come in any order. With a `*` at the end there may be more of them.
fn matches_query(pattern: &str, query: &str) -> bool {
    let mut rest: Vec<_> = query.split('&').collect();
    let mut take =
        |wanted| rest.iter().position(|it| glob_escaped(wanted, it)).map(|at| rest.remove(at)).is_some();
    let has_all = pattern.split('&').filter(|wanted| *wanted != "*").all(&mut take);
    (has_all && (rest.is_empty() || pattern.ends_with('*'))) || glob_escaped(pattern, query)
}

/// Clients differ in what they escape, so both sides are compared unescaped.
fn glob_escaped(pattern: &str, text: &str) -> bool {
    let unescape = |text| percent_decode_str(text).decode_utf8_lossy();
    glob_parts(pattern.split('*').map(unescape), &unescape(text))
}

fn glob(pattern: &str, text: &str) -> bool {
    glob_parts(pattern.split('*'), text)
}

/// Whether `text` is these parts in order, with anything between them.
pub fn glob_parts(mut parts: impl DoubleEndedIterator<Item: AsRef<str>>, text: &str) -> bool {
    let Some(rest) = parts.next().and_then(|first| text.strip_prefix(first.as_ref())) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let after = |rest: &'_ str, part: &str| rest.find(part).map(|at| at + part.len());
    rest.strip_suffix(last.as_ref())
        .and_then(|middle| parts.try_fold(middle, |rest, part| Some(&rest[after(rest, part.as_ref())?..])))
        .is_some()
}

impl FromStr for Route {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (method, url) = split_request_line(text)?;
        let parts = Parts::of(url);
        let is_web = |scheme: &String| glob(scheme, "http") || glob(scheme, "https");
        let is_port = |port: &str| port.contains('*') || port.parse::<u16>().is_ok();
        let is_host = |c: char| c.is_ascii_alphanumeric() || "*.-_:[]".contains(c);
        let has_place = !parts.host.is_empty() || url.starts_with('/');
        if !(has_place
            && parts.scheme.iter().all(is_web)
            && parts.port.is_none_or(is_port)
            && parts.host.chars().all(is_host))
        {
            return Err(Invalid::new(format!("`{url}` is not an HTTP URL or a path"))
                .help("write it like `https://api.example.com/v1/*`, or `/v1/*` for any host"));
        }
        Ok(Self { method: (method != "*").then(|| method.to_string()), url: url.to_owned() })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method.as_deref().unwrap_or("*"), self.url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_matches_what_it_names_and_no_more() {
        let call = "https://api.example.com/v1/caf%C3%A9/items?page=2";
        for (route, expected) in [
            ("GET https://api.example.com/v1/café/items", true),
            ("get HTTPS://API.example.com:443/v1/*", true),
            ("* /v1/*/items", true),
            ("GET */items", true),
            ("GET *", true),
            ("GET api.example.com/*", true),
            ("GET https://*.example.com/*?page=*", true),
            ("POST /v1/*", false),
            ("GET /v1", false),
            ("GET /items", false),
            ("GET http://api.example.com/*", false),
            ("GET https://api.example.com:8443/*", false),
            ("GET https://example.com/*", false),
            ("GET https://api.example.com", false),
            ("GET /*?page=3", false),
            ("GET /*items*items", false),
        ] {
            assert_eq!(route.parse::<Route>().unwrap().matches("GET", call), expected, "{route}");
        }
    }

    #[test]
    fn parameters_match_in_any_order() {
        let matches = |route: &str, query| {
            route.parse::<Route>().unwrap().matches("GET", &format!("http://a/?{query}"))
        };
        assert!(matches("GET /?a=1&b=2", "b=2&a=1") && matches("GET /?a=1&*", "b=2&a=1"));
        assert!(!matches("GET /?a=1&b=2", "b=2&a=1&c=3") && !matches("GET /?a=1&a=1", "a=1&a=2"));
    }

    #[test]
    fn a_wildcard_in_the_host_stays_in_the_host() {
        let route: Route = "GET https://*.example.com/*".parse().unwrap();
        assert!(!route.matches("GET", "https://other.test/.example.com/"));
        assert!(route.matches_host("a.example.com") && !route.matches_host("example.com"));
    }
}
