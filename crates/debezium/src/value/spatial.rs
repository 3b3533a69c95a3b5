//! The text forms of points, PostGIS shapes and pgvector vectors.

use super::number::float;
use crate::error::DecodeError;
use crate::json::datum::Datum;

/// Set in the type word of extended well-known binary when an SRID follows it.
const HAS_SRID: u32 = 0x2000_0000;

pub fn point(datum: &Datum<'_>) -> Result<String, DecodeError> {
    let parts = datum.fields()?;
    Ok(format!("({},{})", parts.read("x", coordinate)?, parts.read("y", coordinate)?))
}

/// Debezium sends the SRID beside the shape, and PostGIS wants it inside.
pub fn extended_wkb(datum: &Datum<'_>) -> Result<String, DecodeError> {
    let parts = datum.fields()?;
    let mut wkb = parts.read("wkb", Datum::bytes)?;
    let &[byte_order, a, b, c, d, ..] = wkb.as_slice() else { return Err(DecodeError::expected("well-known binary")) };
    let in_order = |word: u32| if byte_order == 0 { word.swap_bytes() } else { word };
    let shape = in_order(u32::from_le_bytes([a, b, c, d]));
    if shape & HAS_SRID == 0 && !parts.get("srid").is_null() {
        let words = [shape | HAS_SRID, parts.read("srid", Datum::int)?];
        wkb.splice(1..5, words.into_iter().flat_map(|word| in_order(word).to_le_bytes()));
    }
    Ok(hex::encode_upper(wkb))
}

pub fn vector(datum: &Datum<'_>) -> Result<String, DecodeError> {
    let items: Vec<_> = datum.items()?.iter().map(coordinate).collect::<Result<_, _>>()?;
    Ok(format!("[{}]", items.join(",")))
}

pub fn sparse_vector(datum: &Datum<'_>) -> Result<String, DecodeError> {
    let parts = datum.fields()?;
    let entry = |(index, value): &(Datum<'_>, Datum<'_>)| Ok((index.int::<i64>()?, coordinate(value)?));
    let mut entries: Vec<_> =
        parts.read("vector", Datum::entries)?.iter().map(entry).collect::<Result<_, DecodeError>>()?;
    entries.sort_unstable();
    let entries: Vec<_> = entries.iter().map(|(index, value)| format!("{index}:{value}")).collect();
    Ok(format!("{{{}}}/{}", entries.join(","), parts.read("dimensions", Datum::int::<i64>)?))
}

/// The shortest text that reads back as the same number.
fn coordinate(datum: &Datum<'_>) -> Result<String, DecodeError> {
    let text = format!("{:?}", float::<f64>(datum)?).replace("inf", "Infinity");
    Ok(text.trim_end_matches(".0").to_owned())
}
