//! The dates in cookies, which come in many spellings.

use jiff::civil::DateTime;

/// Appends the cookie's expiry date in the standard format. The cookie parser knows only four formats, and
/// with any other a deleted cookie would stay.
pub(crate) fn with_usual_date(cookie: &str) -> String {
    let attributes = cookie.split(';').skip(1).filter_map(|attribute| attribute.split_once('='));
    let dates = attributes.filter(|(name, _)| name.trim().eq_ignore_ascii_case("expires"));
    match dates.filter_map(|(_, text)| parse_date(text)).last() {
        Some(date) => format!("{cookie}; Expires={}", date.strftime("%d %b %Y %H:%M:%S GMT")),
        None => cookie.to_owned(),
    }
}

/// RFC 6265, section 5.1.1: each word is the first of the time, day, month and year that it can be and that is still missing.
fn parse_date(text: &str) -> Option<DateTime> {
    const MONTHS: [&str; 12] =
        ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
    let (mut time, mut day, mut month, mut year) = (None, None, None, None);
    for word in
        text.to_ascii_lowercase().split(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && c != ':')
    {
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        let small = |text: &str| match digits(text) {
            count @ ..=2 => text[..count].parse::<i8>().ok(),
            _ => None,
        };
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
        full @ 1601.. => full,
        _ => return None,
    };
    let (hour, minute, second) = time?;
    DateTime::new(year, month?, day?, hour, minute, second, 0).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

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
