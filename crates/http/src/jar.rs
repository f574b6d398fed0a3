//! Cookies, after RFC 6265bis.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::{Add, Sub};
use std::time::Duration;

use cookie_store::{Cookie, CookieExpiration, CookieStore, RawCookie};
use http::{HeaderMap, HeaderValue, header};
use jiff::SignedDuration;
use sandtest_logging::LogIgnored;
use sandtest_spec::preview;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::cookie_date::with_usual_date;

/// The maximum size of a cookie's name and value together.
const MAX_BYTES: usize = 4096;
/// A cookie that expires in this year or later lasts whatever the clock shows, and moving its date could overflow.
const LAST_YEAR: i32 = 9000;
const REFUSALS_SHOWN: usize = 3;
/// The parser takes text, but a cookie may have any bytes. So each byte beyond ASCII is mapped to the letter
/// whose code point is this much higher.
const NON_ASCII_OFFSET: u32 = 0x100;

#[derive(Default)]
pub(crate) struct Jar {
    /// The store goes by the real clock, so each expiry is kept as the real time at which it comes.
    cookies: CookieStore,
    /// How far the server's clock is ahead of the real one.
    clock_offset: SignedDuration,
    /// Why cookies were not kept, by their names.
    refused: BTreeMap<String, &'static str>,
}

/// The cookies of a [`Client`](crate::Client), to be stored between two runs. They expire by the server's clock.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SavedCookies(Vec<Cookie<'static>>);

impl Jar {
    pub fn save(&self) -> SavedCookies {
        SavedCookies(
            self.cookies
                .iter_unexpired()
                .map(|cookie| postponed(cookie.clone(), self.clock_offset))
                .collect(),
        )
    }

    pub fn restore(&mut self, SavedCookies(cookies): SavedCookies) {
        let cookies =
            cookies.into_iter().map(|cookie| Ok::<_, Infallible>(postponed(cookie, -self.clock_offset)));
        let Ok(cookies) = CookieStore::from_cookies(cookies, false);
        self.cookies = cookies;
    }

    pub fn set_clock_offset(&mut self, offset: SignedDuration) {
        if offset != self.clock_offset {
            let saved = self.save();
            self.clock_offset = offset;
            self.restore(saved);
        }
    }

    /// Stores the cookies that a response from `url` sets.
    pub fn store(&mut self, headers: &HeaderMap, url: &Url) {
        for mut cookie in set_by(headers) {
            if let Some(reason) = refusal_reason(&cookie) {
                self.refused.insert(pair(&cookie).0, reason);
                continue;
            }
            self.refused.remove(&pair(&cookie).0);
            self.evict_expired();
            if let Some(expiry) = cookie.expires_datetime().filter(|time| time.year() < LAST_YEAR) {
                cookie.set_expires(add(expiry, -self.clock_offset));
            }
            self.cookies.store_response_cookies([cookie].into_iter(), url);
        }
    }

    /// A message for each of the first few cookies that were refused.
    pub fn refusals(&self) -> Vec<String> {
        let line = |(name, reason): (&String, _)| {
            format!("the cookie {} was ignored, as browsers do: {reason}", preview(&name.as_str().into()))
        };
        self.refused.iter().take(REFUSALS_SHOWN).map(line).collect()
    }

    /// The names and values of the cookies for `url`.
    pub fn cookies_for(&self, url: &Url) -> Vec<(String, String)> {
        self.in_order(url).into_iter().map(|cookie| pair(cookie)).collect()
    }

    /// The `Cookie` header for `url`, if there is anything to send.
    pub fn header_for(&self, url: &Url) -> Option<HeaderValue> {
        let pairs =
            self.in_order(url).into_iter().map(|cookie| format!("{}={}", cookie.name(), cookie.value()));
        HeaderValue::try_from(narrow(&Vec::from_iter(pairs).join("; ")))
            .ok()
            .filter(|value| !value.is_empty())
    }

    /// The cookies for `url`: those with longer paths first, and then the older ones.
    fn in_order(&self, url: &Url) -> Vec<&Cookie<'static>> {
        // Every host is local, and so counts as secure.
        let mut secure = url.clone();
        secure.set_scheme("https").log_ignored();
        let mut cookies = self.cookies.matches(&secure);
        cookies.sort_by_key(|cookie| Reverse(cookie.path.len()));
        cookies
    }

    /// Removes expired cookies. Otherwise a cookie that is set again would inherit the position of the
    /// deleted one.
    fn evict_expired(&mut self) {
        let expired = Vec::from_iter(self.cookies.iter_any().filter(|cookie| cookie.is_expired()).cloned());
        for cookie in expired {
            self.cookies.remove(&String::from(&cookie.domain), &cookie.path, cookie.name());
        }
    }
}

fn postponed(mut cookie: Cookie<'static>, by: SignedDuration) -> Cookie<'static> {
    if let CookieExpiration::AtUtc(expiry) = &mut cookie.expires
        && expiry.year() < LAST_YEAR
    {
        *expiry = add(*expiry, by);
    }
    cookie
}

fn add<T: Add<Duration, Output = T> + Sub<Duration, Output = T>>(time: T, duration: SignedDuration) -> T {
    if duration.is_negative() { time - duration.unsigned_abs() } else { time + duration.unsigned_abs() }
}

pub(crate) fn pair(cookie: &RawCookie<'_>) -> (String, String) {
    let text = |widened| String::from_utf8_lossy(&narrow(widened)).into_owned();
    (text(cookie.name()), text(cookie.value()))
}

/// A cookie's value, and those of its attributes that it has.
pub(crate) fn describe(cookie: &RawCookie<'_>) -> Value {
    let expires =
        cookie.expires_datetime().and_then(|time| jiff::Timestamp::from_second(time.unix_timestamp()).ok());
    let fields = [
        ("value", Some(pair(cookie).1.into())),
        ("domain", cookie.domain().map(Value::from)),
        ("path", cookie.path().map(Value::from)),
        ("expires", expires.map(|time| time.to_string().into())),
        ("max_age", cookie.max_age().map(|age| age.whole_seconds().into())),
        ("same_site", cookie.same_site().map(|sites| sites.to_string().into())),
        ("secure", Some((cookie.secure() == Some(true)).into())),
        ("http_only", Some((cookie.http_only() == Some(true)).into())),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// Like a browser, this ignores a `Set-Cookie` that does not parse.
pub(crate) fn set_by(headers: &HeaderMap) -> impl Iterator<Item = RawCookie<'static>> {
    let values = headers.get_all(header::SET_COOKIE).iter();
    values.filter_map(|value| RawCookie::parse(with_usual_date(&widen(value.as_bytes()))).ok())
}

/// Why browsers would refuse a cookie. Keeping it would let a test pass a login that works for no user.
fn refusal_reason(cookie: &RawCookie<'_>) -> Option<&'static str> {
    let (name, is_secure) = (cookie.name().to_ascii_lowercase(), cookie.secure() == Some(true));
    if name.chars().chain(cookie.value().chars()).count() > MAX_BYTES {
        Some("it has over 4096 bytes")
    } else if !is_secure && cookie.same_site().is_some_and(|sites| sites.is_none()) {
        Some("`SameSite=None` needs `Secure`")
    } else if !is_secure && name.starts_with("__secure-") {
        Some("`__Secure-` needs `Secure`")
    } else if name.starts_with("__host-")
        && !(is_secure && cookie.domain().is_none() && cookie.path() == Some("/"))
    {
        Some("`__Host-` needs `Secure`, `Path=/` and no `Domain`")
    } else {
        None
    }
}

fn widen(bytes: &[u8]) -> String {
    let letter =
        |&byte: &u8| char::from_u32(u32::from(byte) + if byte.is_ascii() { 0 } else { NON_ASCII_OFFSET });
    bytes.iter().filter_map(letter).collect()
}

fn narrow(text: &str) -> Vec<u8> {
    text.chars().filter_map(|letter| u8::try_from(u32::from(letter) % NON_ASCII_OFFSET).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cookies that are sent to `url` after it has set `set`.
    fn sent(url: &str, set: &[&str]) -> String {
        let (url, mut jar) = (Url::parse(url).unwrap(), Jar::default());
        jar.store(&set.iter().map(|value| (header::SET_COOKIE, value.parse().unwrap())).collect(), &url);
        Vec::from_iter(jar.cookies_for(&url).into_iter().map(|(name, value)| name + &value)).join(" ")
    }

    #[test]
    fn longer_paths_go_first_and_then_older_cookies() {
        assert_eq!(sent("http://localhost/a", &["z=1", "m=1", "a=1", "z=2", "n=1; Path=/a"]), "n1 z2 m1 a1");
    }

    #[test]
    fn a_cookie_that_comes_back_is_the_youngest() {
        assert_eq!(sent("http://localhost", &["a=1", "b=1", "a=; Max-Age=0", "a=2"]), "b1 a2");
    }

    #[test]
    fn what_browsers_refuse_is_not_kept() {
        let large = |bytes| format!("a={}", "x".repeat(bytes));
        for refused in [
            "a=1; SameSite=None",
            "__secure-a=1",
            "__Host-a=1; Path=/",
            "__Host-a=1; Secure",
            "__Host-a=1; Secure; Path=/; Domain=localhost",
            &large(MAX_BYTES),
        ] {
            assert_eq!(sent("http://localhost", &[refused]), "", "{refused}");
        }
        for kept in ["a=1; SameSite=None; Secure", "__Secure-a=1; Secure", &large(MAX_BYTES - 1)] {
            assert_ne!(sent("http://localhost", &[kept]), "", "{kept}");
        }
        let failed_logout = ["__Host-a=1; Secure; Path=/", "__Host-a=; Max-Age=0; Path=/"];
        assert_eq!(sent("http://localhost", &failed_logout), "__Host-a1");
    }

    #[test]
    fn cookies_expire_by_the_servers_clock() {
        let (url, mut jar) = (Url::parse("http://localhost").unwrap(), Jar::default());
        let mut sent_at = |time: &str, set: &[&str]| {
            jar.set_clock_offset(
                time.parse::<jiff::Timestamp>().unwrap().duration_since(jiff::Timestamp::now()),
            );
            jar.store(&set.iter().map(|value| (header::SET_COOKIE, value.parse().unwrap())).collect(), &url);
            String::from_iter(jar.cookies_for(&url).into_iter().map(|(name, _)| name))
        };
        let set =
            ["a=; Max-Age=3600", "b=; Expires=2 Jan 2001 00:00:00", "c=; Expires=31 Dec 9999 23:59:59", "d="];
        assert_eq!(sent_at("2001-01-01T00:00Z", &set), "abcd");
        assert_eq!(sent_at("2001-01-01T02:00Z", &[]), "bcd");
        assert_eq!(sent_at("2101-01-01T00:00Z", &["d=; Expires=1 Jan 2100 00:00:00"]), "c");
    }

    #[test]
    fn any_bytes_go_back_as_they_came() {
        let (url, mut jar) = (Url::parse("http://localhost").unwrap(), Jar::default());
        let set =
            [&b"a=Jos\xe9\xa0"[..], "b=Zoë".as_bytes()].map(|bytes| HeaderValue::from_bytes(bytes).unwrap());
        jar.store(&set.into_iter().map(|value| (header::SET_COOKIE, value)).collect(), &url);
        assert_eq!(jar.header_for(&url).unwrap().as_bytes(), b"a=Jos\xe9\xa0; b=Zo\xc3\xab");
        assert_eq!(jar.cookies_for(&url)[1].1, "Zoë");
    }

    #[test]
    fn secure_cookies_go_back_to_any_local_host() {
        for url in ["http://tenant.localhost:8080", "http://0.0.0.0:443"] {
            assert_eq!(sent(url, &["a=1; Secure"]), "a1");
        }
    }

    #[test]
    fn a_date_in_the_past_deletes_unless_it_is_no_date_or_there_is_an_age() {
        let after = |rest: &str| sent("http://localhost", &["a=1", &format!("a=2; expires={rest}")]);
        for past in [
            "Thu, 01 Jan 1970 00:00:00 -0000",
            "Thursday, 1 JANUARY 70 0:0:1 UTC",
            "Sun Nov  6 08:49:37 1994",
        ] {
            assert_eq!(after(past), "", "{past}");
        }
        for kept in
            ["1 Jan 2999 00:00:00 UTC", "31 Feb 1970 00:00:00", "1 Jan 1970", "1 Jan 1970 0:0:0; Max-Age=99"]
        {
            assert_eq!(after(kept), "a2", "{kept}");
        }
    }
}
