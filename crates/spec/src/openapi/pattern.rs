//! From JavaScript's regular expressions, which documents use, to those of the validator.

/// Rewrites what JavaScript without the `u` flag reads differently, or alone accepts.
pub(super) fn from_javascript(pattern: &str) -> String {
    let (mut result, mut rest) = (String::new(), pattern);
    // `Some` in a class, with whether the last item was a set such as `\w`, which cannot start a range.
    let mut class: Option<bool> = None;
    while let Some(first) = rest.chars().next() {
        let (mut length, mut is_set) = (first.len_utf8(), false);
        let literal = || regex::escape(&rest[..first.len_utf8()]);
        let piece = match (first, class) {
            ('\\', _) if let Some(second) = rest[1..].chars().next() => {
                let property = regex::regex!(r"^\\([pP]|u)\{[^}]*\}").find(rest);
                length = property.map_or(1 + second.len_utf8(), |found| found.end());
                is_set = "dDsSwWpP".contains(second);
                match second {
                    '0' => r"\x00".into(),
                    'b' if class.is_some() => r"\x08".into(),
                    _ if second.is_ascii_digit() || "bBcdDfknpPrsStuvwWx".contains(second) => {
                        rest[..length].into()
                    }
                    _ => regex::escape(&rest[1..length]),
                }
            }
            ('[', None) if rest.starts_with("[^]") || rest.starts_with("[]") => {
                length = rest.find(']').unwrap_or_default() + 1;
                if length == 3 { r"[\s\S]" } else { r"[^\s\S]" }.into()
            }
            ('{', None) => match regex::regex!(r"^\{\d+(,\d*)?\}").find(rest) {
                Some(repetition) => {
                    length = repetition.end();
                    repetition.as_str().into()
                }
                None => literal(),
            },
            ('-', Some(after_set)) if after_set || regex::regex!(r"^-\\[dDsSwW]").is_match(rest) => literal(),
            ('}' | ']', None) | ('[' | '&' | '~', Some(_)) => literal(),
            _ => first.into(),
        };
        class = match (first, class) {
            ('[', None) if length == 1 => Some(false),
            (']', _) | (_, None) => None,
            _ => Some(is_set),
        };
        result += &piece;
        rest = &rest[length..];
    }
    result
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pattern_matches_what_it_does_in_javascript() {
        for (pattern, accepted, refused) in [
            (r"^[\w-\.]+@([\w-]+\.)+[\w-]{2,4}$", "a-b.c@shop.test", "a+b@shop.test"),
            ("^{[a-z]+}$", "{a}", "a"),
            ("^a[^]b$", "a\nb", "ab"),
            ("^a[]?$", "a", "ab"),
            (r"^\<[a-z]+\>\/$", "<a>/", "a/"),
            ("^[[a&&b]+]$", "[&]", "c]"),
            (r"^\p{L}{2}(?!x)\d$", "é\u{e0}1", "ab"),
        ] {
            let validator =
                jsonschema::validator_for(&json!({ "pattern": from_javascript(pattern) })).unwrap();
            assert!(
                validator.is_valid(&accepted.into()) && !validator.is_valid(&refused.into()),
                "{pattern}"
            );
        }
    }
}
