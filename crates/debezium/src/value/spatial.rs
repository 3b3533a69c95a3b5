//! The text forms of points and other shapes, PostGIS geometries and pgvector vectors.

use super::number::float;
use crate::error::DecodeError;
use crate::json::datum::{Datum, Fields};

/// Set in the type word of extended well-known binary when an SRID follows it.
const HAS_SRID: u32 = 0x2000_0000;

pub fn point(datum: &Datum<'_>) -> Result<String, DecodeError> {
    let parts = datum.fields()?;
    Ok(format!("({},{})", parts.read("x", coordinate)?, parts.read("y", coordinate)?))
}

/// One of PostgreSQL's own shapes in its text form, or else a geometry as extended well-known binary.
pub fn shape(datum: &Datum<'_>) -> Result<String, DecodeError> {
    let parts = datum.fields()?;
    if parts.find("radius").is_some() {
        return Ok(format!("<{},{}>", parts.read("center", point)?, parts.read("radius", coordinate)?));
    }
    if parts.find("wkb").is_none() {
        let [a, b, c] = ["a", "b", "c"].map(|name| parts.read(name, coordinate));
        return Ok(format!("{{{},{},{}}}", a?, b?, c?));
    }
    let extensions = parts.get("extensions").entries().unwrap_or_default();
    let extension = |name| extensions.iter().find(|(key, _)| key.text().is_ok_and(|key| key == name))?.1.text().ok();
    let Some(kind @ ("box" | "lseg" | "path" | "polygon")) = extension("type") else { return extended_wkb(&parts) };
    let points = points(&parts.read("wkb", Datum::bytes)?).ok_or_else(|| DecodeError::expected("a line or a ring"))?;
    let list = |points: &[[f64; 2]]| {
        Vec::from_iter(points.iter().map(|&[x, y]| format!("({},{})", shortest(x), shortest(y)))).join(",")
    };
    Ok(match (kind, points.as_slice()) {
        ("box", &[[x, y], _, [other_x, other_y], _, _]) => {
            list(&[[x.max(other_x), y.max(other_y)], [x.min(other_x), y.min(other_y)]])
        }
        // A ring ends with its first point again.
        ("polygon", [corners @ .., _]) => format!("({})", list(corners)),
        ("path", _) if extension("closed") == Some("true") => format!("({})", list(&points)),
        ("path" | "lseg", _) => format!("[{}]", list(&points)),
        _ => return Err(DecodeError::expected("the corners of a shape")),
    })
}

/// Those of a line, or of a polygon with one ring, in little-endian well-known binary.
fn points(wkb: &[u8]) -> Option<Vec<[f64; 2]>> {
    let counted = wkb.strip_prefix(b"\x01\x02\0\0\0").or(wkb.strip_prefix(b"\x01\x03\0\0\0\x01\0\0\0"))?;
    let (count, numbers) = counted.split_first_chunk()?;
    let points = numbers.as_chunks().0.as_chunks().0.iter().map(|pair: &[_; 2]| pair.map(f64::from_le_bytes));
    Some(Vec::from_iter(points)).filter(|points| u32::try_from(points.len()) == Ok(u32::from_le_bytes(*count)))
}

/// Debezium sends the SRID beside the shape, and PostGIS wants it inside.
fn extended_wkb(parts: &Fields<'_>) -> Result<String, DecodeError> {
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

fn coordinate(datum: &Datum<'_>) -> Result<String, DecodeError> {
    float(datum).map(shortest)
}

/// The shortest text that reads back as the same number.
fn shortest(number: f64) -> String {
    format!("{number:?}").replace("inf", "Infinity").trim_end_matches(".0").to_owned()
}
