//! What an unquoted YAML scalar means.
//!
//! Only JSON's numbers are numbers. YAML's other forms are refused, since whoever types `01234` or
//! `+15550100` seldom means 1234 or 15550100. `no`, `on` and dates are text, as in YAML 1.2.

use crate::Invalid;
use crate::node::Kind;

/// A colon and a no-break space, which `: ` often becomes on a web page. It looks the same, but does not end
/// a key.
pub(super) const NBSP_SEPARATOR: &str = ":\u{a0}";

pub(super) fn nbsp_error() -> Invalid {
    Invalid::new("a no-break space follows a `:` here")
        .help("use a plain space after a key, or quote the text")
}

pub(super) fn resolve(text: &str) -> Result<Kind, Invalid> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Kind::Null,
        "true" | "True" | "TRUE" => Kind::Bool(true),
        "false" | "False" | "FALSE" => Kind::Bool(false),
        _ if text.parse::<serde_json::Number>().is_ok() => Kind::Number(text.into()),
        _ if is_yaml_number(text) => {
            return Err(Invalid::new(format!("`{text}` could be text or a number")).help(format!(
                "quote it to keep it as typed, \"{text}\", or write the number as JSON does"
            )));
        }
        _ if text.contains(NBSP_SEPARATOR) => return Err(nbsp_error()),
        _ => Kind::Text(text.into()),
    })
}

/// What a scalar that [`resolve`] refuses most likely means: `.5` and `+1` are numbers, `01234` is text.
pub(super) fn guess(text: &str) -> Kind {
    let is_padded = text.starts_with('0') && !text.starts_with("0.");
    match text.parse().ok().filter(|number: &f64| number.is_finite() && !is_padded) {
        Some(number) => Kind::Number(number.to_string().into()),
        None => Kind::Text(text.into()),
    }
}

fn is_yaml_number(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let has_radix = |prefix, radix| {
        let digits = text.strip_prefix(prefix).unwrap_or_default();
        !digits.is_empty() && digits.chars().all(|c| c.is_digit(radix))
    };
    let is_decimal =
        unsigned.starts_with(|c: char| c == '.' || c.is_ascii_digit()) && text.parse::<f64>().is_ok();
    let is_special = matches!(unsigned, ".inf" | ".Inf" | ".INF" | ".nan" | ".NaN" | ".NAN");
    is_decimal || is_special || has_radix("0x", 16) || has_radix("0o", 8)
}
