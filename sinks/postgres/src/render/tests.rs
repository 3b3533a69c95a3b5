use deltafan_core::{Date, Decimal, Time};

use super::*;
use crate::schema::types::{Digits, IntervalResolution};

fn rendered(value: &Value, scalar: Scalar, strip_nul: bool) -> Result<String, ValueError> {
    rendered_as(value, scalar, RenderOptions { strip_nul, ..READING })
}

const READING: RenderOptions<'_> = RenderOptions {
    kind: &Kind::Text,
    binary_mode: BinaryMode::Hex,
    strip_nul: false,
    rounding: TimeRounding::Refuse,
    drops_padding: false,
};

fn rendered_as(value: &Value, scalar: Scalar, options: RenderOptions<'_>) -> Result<String, ValueError> {
    let mut out = String::new();
    render(value, &Type { scalar, array: false }, options, &mut out).map(|()| out)
}

fn assert_all<const N: usize>(cases: [(Value, Scalar, Result<&str, ValueError>); N]) {
    for (value, scalar, expected) in cases {
        let label = format!("{value:?} as {scalar}");
        assert_eq!(rendered(&value, scalar, false), expected.map(str::to_owned), "{label}");
    }
}

#[test]
fn numbers_fit_exactly_or_not_at_all() {
    let decimal = |text| Value::Decimal(Decimal::parse(text).unwrap());
    let numeric = |precision, scale| Scalar::Numeric(Some(Digits { precision, scale }));
    assert_all([
        (Value::Int(-32_768), Scalar::Int { bits: 16 }, Ok("-32768")),
        (Value::Int(32_768), Scalar::Int { bits: 16 }, Err(ValueError::OutOfRange)),
        (decimal("7.00"), Scalar::Int { bits: 32 }, Ok("7")),
        (Value::text("007"), Scalar::Int { bits: 32 }, Err(ValueError::WrongType)),
        (Value::Float64(7.5), Scalar::Int { bits: 32 }, Err(ValueError::TooPrecise)),
        (decimal("-999.990"), numeric(5, 2), Ok("-999.990")),
        (decimal("1000"), numeric(5, 2), Err(ValueError::OutOfRange)),
        (decimal("1200"), numeric(2, -2), Ok("1200")),
        (decimal("1210"), numeric(2, -2), Err(ValueError::TooPrecise)),
        (decimal("0.0012"), numeric(2, 4), Ok("0.0012")),
        (decimal("0.012"), numeric(2, 4), Err(ValueError::OutOfRange)),
        (Value::Float64(f64::NEG_INFINITY), Scalar::Numeric(None), Ok("-Infinity")),
        (Value::Int(i64::MAX), Scalar::Double, Err(ValueError::TooPrecise)),
        (Value::Int(1 << 24), Scalar::Real, Ok("1.6777216e7")),
        (Value::Float64(1e300), Scalar::Real, Err(ValueError::TooPrecise)),
        (Value::text("0.1"), Scalar::Double, Ok("1e-1")),
        (Value::text("0.12345678901234567890"), Scalar::Double, Err(ValueError::TooPrecise)),
    ]);
}

#[test]
fn times_keep_every_digit_and_their_era() {
    let seconds = |precision| Scalar::Interval(IntervalResolution::Second(precision));
    assert_all([
        (Value::Date(Date(-719_163)), Scalar::Timestamp(0), Ok("0001-12-31 00:00:00 BC")),
        (Value::Time(Time(1)), Scalar::Time(6), Err(ValueError::TooPrecise)),
        (Value::Time(Time(-1_000)), Scalar::Time(6), Err(ValueError::OutOfRange)),
        (Value::text("10:00:00.50-03:30"), Scalar::TimeTz(1), Ok("10:00:00.50-03:30")),
        (Value::text("today"), Scalar::Date, Err(ValueError::WrongType)),
        (Value::text("P1Y-1MT-0.5S"), seconds(1), Ok("11 months 0 days 0 hours 0 seconds -500000 microseconds")),
        (Value::text("PT0.05S"), seconds(1), Err(ValueError::TooPrecise)),
        (Value::text("P1.5Dé"), seconds(6), Err(ValueError::WrongType)),
    ]);
}

#[test]
fn lengths_count_characters_and_bits() {
    assert_all([
        (Value::text("äöü"), Scalar::Varchar(Some(3)), Ok("äöü")),
        (Value::text("abc "), Scalar::Varchar(Some(3)), Err(ValueError::TooLong)),
        (Value::text("101"), Scalar::Bit(5), Ok("00101")),
        (Value::text("101"), Scalar::Varbit(Some(2)), Err(ValueError::TooLong)),
        (Value::text("00FF"), Scalar::Bytea, Ok("\\x00ff")),
    ]);
}

#[test]
fn only_a_real_nul_escape_is_stripped_from_jsonb() {
    let document = Value::Json(r#"["a\u0000b", "\\u0000", "\\\u0000"]"#.into());
    assert_eq!(rendered(&document, Scalar::Jsonb, false), Err(ValueError::Nul));
    assert_eq!(rendered(&document, Scalar::Jsonb, true).unwrap(), r#"["ab", "\\u0000", "\\"]"#);
}

#[test]
fn a_time_that_is_too_fine_is_cut_or_rounded_only_on_request() {
    let at = |nanos| Value::Timestamp(deltafan_core::Timestamp::from_unix_nanos(nanos).unwrap());
    for (value, scalar, cut, rounded) in [
        (at(1_499), Scalar::Timestamp(6), "1970-01-01 00:00:00.000001", "1970-01-01 00:00:00.000001"),
        (at(-100), Scalar::Timestamp(6), "1969-12-31 23:59:59.999999", "1970-01-01 00:00:00"),
        (Value::Time(Time(1_500_000_000)), Scalar::Time(0), "00:00:01", "00:00:02"),
    ] {
        let with = |rounding| rendered_as(&value, scalar.clone(), RenderOptions { rounding, ..READING });
        assert_eq!(with(TimeRounding::Refuse), Err(ValueError::TooPrecise));
        assert_eq!([with(TimeRounding::Truncate), with(TimeRounding::Round)], [Ok(cut.into()), Ok(rounded.into())]);
    }
}

#[test]
fn text_is_a_time_only_where_its_meaning_is_certain() {
    let interval = Scalar::Interval(IntervalResolution::Second(6));
    assert_all([
        (Value::text("2025-01-02 03:04:05"), Scalar::Timestamp(0), Ok("2025-01-02 03:04:05")),
        (Value::text("2025-01-02T03:04:05Z"), Scalar::Timestamp(0), Ok("2025-01-02 03:04:05")),
        (Value::text("2025-01-02 03:04:05 +08:00"), Scalar::TimestampTz(0), Ok("2025-01-01 19:04:05")),
        (Value::text("2025-01-02 03:04:05+08:00"), Scalar::Timestamp(0), Err(ValueError::Zone)),
        (Value::text("2025-01-02 03:04:05"), Scalar::TimestampTz(0), Err(ValueError::Zone)),
        (Value::text("2025-01-02 03:04:05.5"), Scalar::Timestamp(0), Err(ValueError::TooPrecise)),
        (Value::text("2025-01-02"), Scalar::Date, Ok("2025-01-02")),
        (Value::text("2025-01-02 03:04:05"), Scalar::Date, Err(ValueError::TooPrecise)),
        (Value::text("01/02/2025"), Scalar::Date, Err(ValueError::WrongType)),
        (Value::text("03:04:05"), Scalar::Time(0), Ok("03:04:05")),
        (Value::text("100:00:00"), Scalar::Time(0), Err(ValueError::OutOfRange)),
        (Value::text("-100:00:01"), interval, Ok("0 months 0 days -100 hours -1 seconds 0 microseconds")),
    ]);
}

#[test]
fn sixteen_bytes_are_a_uuid_in_any_binary_mode() {
    let (uuid, digits) = (|| Scalar::Other("uuid".into()), "1f2e3d4c5b6a47988a7b6c5d4e3f2a10");
    assert_all([
        (Value::Bytes(hex::decode(digits).unwrap()), uuid(), Ok(digits)),
        (Value::text("Hy49TFtqR5iKe2xdTj8qEA=="), uuid(), Ok(digits)),
        (Value::text(digits), uuid(), Ok(digits)),
        (Value::Bytes(vec![0xff; 15]), uuid(), Err(ValueError::WrongType)),
    ]);
}
