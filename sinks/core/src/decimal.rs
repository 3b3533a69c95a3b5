//! Exact numbers of any size.

use std::fmt;

use compact_str::CompactString;

/// An exact number in plain notation, such as `-12.50`, or one of `NaN`, `Infinity` and `-Infinity`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decimal(CompactString);

impl Decimal {
    /// The most digits before the point. It is PostgreSQL's limit.
    pub const MAX_INTEGER_DIGITS: usize = 131_072;
    /// The most digits after the point. It is PostgreSQL's limit.
    pub const MAX_SCALE: usize = 16_383;

    /// The number `digits × 10^-scale`. It is `None` if `digits` are not digits, or the number is past the limits.
    pub fn from_digits(negative: bool, digits: &str, scale: i64) -> Option<Self> {
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let digits = digits.trim_start_matches('0');
        let fraction = usize::try_from(scale).unwrap_or(0);
        let zeros = if scale < 0 && !digits.is_empty() { usize::try_from(scale.unsigned_abs()).ok()? } else { 0 };
        let (whole, part) = digits.split_at(digits.len().saturating_sub(fraction));
        if fraction > Self::MAX_SCALE || whole.len().saturating_add(zeros) > Self::MAX_INTEGER_DIGITS {
            return None;
        }
        let mut text = CompactString::const_new(if negative && !digits.is_empty() { "-" } else { "" });
        text.push_str(if whole.is_empty() { "0" } else { whole });
        text.extend(std::iter::repeat_n('0', zeros));
        if fraction > 0 {
            text.push('.');
            text.extend(std::iter::repeat_n('0', fraction - part.len()));
            text.push_str(part);
        }
        Some(Self(text))
    }

    /// Reads plain or scientific notation, or a special value in any letter case.
    pub fn parse(text: &str) -> Option<Self> {
        const SPECIAL: [(&str, &str); 5] = [
            ("NaN", "NaN"),
            ("Infinity", "Infinity"),
            ("-Infinity", "-Infinity"),
            ("POSITIVE_INFINITY", "Infinity"),
            ("NEGATIVE_INFINITY", "-Infinity"),
        ];
        if let Some((_, name)) = SPECIAL.iter().find(|(spelling, _)| text.eq_ignore_ascii_case(spelling)) {
            return Some(Self(CompactString::const_new(name)));
        }
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
            None => (unsigned, 0),
        };
        let (whole, part) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let scale = i64::try_from(part.len()).ok()? - i64::from(exponent);
        Self::from_digits(text.starts_with('-'), &(CompactString::new(whole) + part), scale)
    }

    /// The number with all the digits that the source sent.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The number without zeros at the end of its fraction: the same text for equal numbers.
    pub fn normalized(&self) -> &str {
        if self.0.contains('.') { self.0.trim_end_matches('0').trim_end_matches('.') } else { &self.0 }
    }

    /// Whether this is neither NaN nor an infinity.
    pub fn is_finite(&self) -> bool {
        self.0.ends_with(|last: char| last.is_ascii_digit())
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_becomes_plain() {
        for (text, plain) in [
            ("77.00", "77.00"),
            ("-0.01", "-0.01"),
            ("-0.00", "0.00"),
            ("+007", "7"),
            (".5", "0.5"),
            ("1E+3", "1000"),
            ("0E+3", "0"),
            ("-1.25e-4", "-0.000125"),
            ("NAN", "NaN"),
            ("NEGATIVE_INFINITY", "-Infinity"),
        ] {
            assert_eq!(Decimal::parse(text).unwrap().as_str(), plain, "{text}");
        }
    }

    #[test]
    fn malformed_and_boundless_numbers_are_refused() {
        for text in ["", "-", ".", "1.2.3", "1e", "--1", "1,5", "１", "1e2000000000", "1e-2000000000"] {
            assert_eq!(Decimal::parse(text), None, "{text}");
        }
    }

    #[test]
    fn equal_numbers_normalize_alike() {
        for (text, normal) in [("1.50", "1.5"), ("100", "100"), ("100.00", "100"), ("0.0", "0")] {
            assert_eq!(Decimal::parse(text).unwrap().normalized(), normal);
        }
    }
}
