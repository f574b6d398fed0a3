//! Comparing JSON numbers by value, without rounding.

use std::cmp::Ordering;

use serde_json::Number;

pub(super) fn compare(left: &Number, right: &Number) -> Ordering {
    if let (Some(left), Some(right)) = (left.as_i64(), right.as_i64()) {
        return left.cmp(&right);
    }
    let (left, right) = (Decimal::from(left), Decimal::from(right));
    let by_size = (left.exponent, &left.digits).cmp(&(right.exponent, &right.digits));
    left.sign.cmp(&right.sign).then(if left.sign < 0 { by_size.reverse() } else { by_size })
}

pub(super) fn is_integer(number: &Number) -> bool {
    let decimal = Decimal::from(number);
    usize::try_from(decimal.exponent).map_or(decimal.exponent > 0, |whole| whole >= decimal.digits.len())
}

/// `sign` × 0.`digits` × 10^`exponent`, with no zero at either end of `digits`.
#[derive(Default, Hash)]
pub(super) struct Decimal {
    sign: i8,
    exponent: i128,
    digits: String,
}

impl From<&Number> for Decimal {
    fn from(number: &Number) -> Self {
        let text = number.as_str();
        let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent =
            exponent.parse().unwrap_or(if exponent.starts_with('-') { i128::MIN } else { i128::MAX });
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [whole, fraction].concat();
        let significant = digits.trim_start_matches('0');
        if significant.is_empty() {
            return Self::default();
        }
        let exponent = exponent.saturating_add(significant.len() as i128 - fraction.len() as i128);
        Self { sign, exponent, digits: significant.trim_end_matches('0').to_owned() }
    }
}
