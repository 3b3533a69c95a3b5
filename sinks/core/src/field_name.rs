//! The names that Debezium's `field.name.adjustment.mode` gives to columns whose own Avro would not take.

/// Whether one of the modes turns this column's name into that field's, or leaves it so.
pub fn is_field_of(field: &str, column: &str) -> bool {
    field == column
        || (field.contains('_') && field.chars().eq(with_underscores(column)))
        || (field.contains("_u") && unescape_field(field) == column)
}

/// Whether the names are equal, or one is the other's field.
pub fn is_same_column(one: &str, other: &str) -> bool {
    is_field_of(one, other) || is_field_of(other, one)
}

/// The `avro` mode. Several names can give the same field, so it cannot be undone.
fn with_underscores(column: &str) -> impl Iterator<Item = char> {
    let is_valid = |byte: &u8| byte.is_ascii_alphanumeric();
    let before = column.starts_with(|first: char| first.is_ascii_digit()).then_some('_');
    let units = column.encode_utf16().map(move |unit| u8::try_from(unit).ok().filter(is_valid).map_or('_', char::from));
    before.into_iter().chain(units)
}

/// Undoes the `avro_unicode` mode, which writes `_u0020` for a space and `_u005f` for an underscore.
pub fn unescape_field(field: &str) -> String {
    let mut parts = field.split("_u");
    let mut units: Vec<u16> = parts.next().unwrap_or_default().encode_utf16().collect();
    for part in parts {
        let escape = part.split_at_checked(4).filter(|(digits, _)| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
        match escape.and_then(|(digits, rest)| Some((u16::from_str_radix(digits, 16).ok()?, rest))) {
            Some((unit, rest)) => units.extend(std::iter::once(unit).chain(rest.encode_utf16())),
            None => units.extend("_u".encode_utf16().chain(part.encode_utf16())),
        }
    }
    String::from_utf16(&units).unwrap_or_else(|_| field.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The fields are those that Debezium 3.6 writes.
    #[test]
    fn both_modes_are_recognised() {
        for (column, avro, unicode) in [
            ("unit price", "unit_price", "unit_u0020price"),
            ("größe", "gr__e", "gr_u00f6_u00dfe"),
            ("1st_a", "_1st_a", "_u0031st_u005fa"),
            ("b$c", "b_c", "b_u0024c"),
        ] {
            assert!(is_field_of(avro, column) && is_field_of(unicode, column), "{column}");
            assert_eq!(unescape_field(unicode), column);
        }
    }

    #[test]
    fn other_names_are_left_alone() {
        assert!(!is_field_of("price", "unit price") && !is_field_of("unit price", "unit_price"));
        for field in ["last_update", "a_u", "_u+123", "_ud800", "x_uü12"] {
            assert_eq!(unescape_field(field), field);
        }
    }
}
