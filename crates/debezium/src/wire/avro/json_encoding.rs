//! Avro's own JSON, which the Avro console consumer prints: each union's value is wrapped in its type's name.

use super::translate::base64_of_latin1;
use crate::error::DecodeError;
use crate::json::datum::{Datum, Fields};
use crate::json::writer::Object;

/// An envelope, a row, an array and a struct, each inside its union.
const MAX_DEPTH: usize = 8;

/// The same value without its wrappers, if it has any. `{"amount":{"int":77}}` becomes `{"amount":77}`.
pub fn unwrap_unions(json: &str) -> Option<String> {
    let members = Datum::parse(json).and_then(|whole| whole.fields()).ok()?;
    // A row of JSON without schemas may be an object of one member too, but a column's name has no dot.
    let is_wrapped = |name: &str, value| {
        branch(value).is_some_and(|(kind, _)| kind.contains('.') || !["before", "after"].contains(&name))
    };
    members.0.iter().any(|(name, value)| is_wrapped(name, value)).then(|| unwrap_members(&members, MAX_DEPTH).ok())?
}

/// The type's name and the value, if this is a union's wrapper.
fn branch<'a>(datum: &Datum<'a>) -> Option<(String, Datum<'a>)> {
    const UNNAMED: [&str; 9] = ["boolean", "int", "long", "float", "double", "bytes", "string", "array", "map"];
    let [(kind, value)] = <[_; 1]>::try_from(datum.fields().ok()?.0).ok()?;
    let is_type = UNNAMED.contains(&&*kind) || (kind.contains('.') && matches!(value, Datum::Object(_)));
    is_type.then(|| (kind.into_owned(), value))
}

fn write(datum: &Datum<'_>, out: &mut String, depth: usize) -> Result<(), DecodeError> {
    let depth = depth.checked_sub(1).ok_or_else(|| DecodeError::new("nested too deeply"))?;
    let (kind, datum) = branch(datum).unwrap_or_else(|| (String::new(), datum.clone()));
    match &datum {
        Datum::Text(text) if kind == "bytes" => Datum::Text(base64_of_latin1(text).into()).write_json(out),
        Datum::Object(_) => out.push_str(&unwrap_members(&datum.fields()?, depth)?),
        Datum::List(_) => {
            out.push('[');
            for (index, item) in datum.items()?.iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                write(item, out, depth)?;
            }
            out.push(']');
        }
        _ => datum.write_json(out),
    }
    Ok(())
}

fn unwrap_members(members: &Fields<'_>, depth: usize) -> Result<String, DecodeError> {
    let mut object = Object::default();
    members.0.iter().try_for_each(|(name, value)| write(value, object.member(name), depth))?;
    Ok(object.finish())
}
