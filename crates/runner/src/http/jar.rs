//! Cookies, after RFC 6265.

use std::cmp::Reverse;

use cookie_store::{CookieStore, RawCookie};
use http::{HeaderMap, header};
use jiff::civil::DateTime;
use url::Url;

#[derive(Default)]
pub(super) struct Jar(CookieStore);

impl Jar {
    /// Takes the cookies that an answer from `url` sets.
    pub fn store(&mut self, headers: &HeaderMap, url: &Url) {
        self.0.store_response_cookies(set_by(headers), url);
    }

    /// The names and values to send to `url`: those with longer paths first, and then the older.
    pub fn cookies_for(&self, url: &Url) -> Vec<(String, String)> {
        // Every host is local, and so as good as secure.
        let mut secure = url.clone();
        secure.set_scheme("https").ok();
        let mut cookies = self.0.matches(&secure);
        cookies.sort_by_key(|cookie| Reverse(cookie.path.len()));
        cookies.into_iter().map(|cookie| pair(cookie)).collect()
    }
}

pub(super) fn pair(cookie: &RawCookie<'_>) -> (String, String) {
    (cookie.name().to_owned(), cookie.value().to_owned())
}

/// Like a browser, this ignores a `Set-Cookie` that does not parse.
pub(super) fn set_by(headers: &HeaderMap) -> impl Iterator<Item = RawCookie<'static>> {
    let values = headers.get_all(header::SET_COOKIE).iter();
    values.filter_map(|value| {
        RawCookie::parse(with_usual_date(&String::from_utf8_lossy(value.as_bytes()))).ok()
    })
}

/// The parser knows four spellings of a date. With any other, a cookie that is deleted would stay.
fn with_usual_date(cookie: &str) -> String {
    let attributes = cookie.split(';').skip(1).filter_map(|attribute| attribute.split_once('='));
    let dates = attributes.filter(|(name, _)| name.trim().eq_ignore_ascii_case("expires"));
    match dates.filter_map(|(_, text)| parse_date(text)).last() {
        Some(date) => format!("{cookie}; Expires={}", date.strftime("%d %b %Y %H:%M:%S GMT")),
        None => cookie.to_owned(),
    }
}

/// Section 5.1.1: each word is the first of the time, day, month and year that it can be and that is still missing.
fn parse_date(text: &str) -> Option<DateTime> {
    const MONTHS: [&str; 12] =
        ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
    let (mut time, mut day, mut month, mut year) = (None, None, None, None);
    for word in
        text.to_ascii_lowercase().split(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && c != ':')
    {
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        let small = |text: &str| text[..digits(text)].parse::<i8>().ok().filter(|_| digits(text) <= 2);
        let clock = word.split(':').map(small).take(3).collect::<Option<Vec<_>>>();
        let named = (1..).zip(MONTHS).find(|(_, name)| word.starts_with(name));
        if let (None, Some(&[hour, minute, second])) = (time, clock.as_deref()) {
            time = Some((hour, minute, second));
        } else if let (None, Some(number)) = (day, small(word)) {
            day = Some(number);
        } else if let (None, Some((number, _))) = (month, named) {
            month = Some(number);
        } else if year.is_none() && (2..=4).contains(&digits(word)) {
            year = word[..digits(word)].parse::<i16>().ok();
        }
    }
    let year = match year? {
        short @ 0..70 => short + 2000,
        short @ 70..100 => short + 1900,
        full => Some(full).filter(|&year| year > 1600)?,
    };
    let (hour, minute, second) = time?;
    DateTime::new(year, month?, day?, hour, minute, second, 0).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What goes back to `url` after it has set these.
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

    proptest! {
        #[test]
        fn a_date_reads_back_in_each_spelling(
            second in 0..4_000_000_000_i64,
            format in prop::sample::select(&["%a, %d %b %Y %T GMT", "%A, %d-%b-%Y %T -0000", "%a %b %e %T %Y", "%Y/%B/%-d %T"]),
        ) {
            let date = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_second(second).unwrap());
            prop_assert_eq!(parse_date(&date.strftime(format).to_string()), Some(date));
        }
    }
}
