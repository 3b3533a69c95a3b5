//! A value as the converter wrote it, borrowed from the record and not yet given a type.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::scanner;
use super::writer::push_json_string;
use crate::error::DecodeError;

/// The most members of a row or another struct: twice the most columns, so that the schema's limit is met first.
const MAX_FIELDS: usize = 8_192;
/// The most items of an array or a map. An item of two bytes takes sixteen times that once parsed.
const MAX_ITEMS: usize = 1 << 20;

/// Containers stay text until they are read, so that only the schema decides how deep decoding goes.
#[derive(Clone, Debug, PartialEq)]
pub enum Datum<'a> {
    Null,
    Bool(bool),
    /// As written, since a parsed number may be rounded.
    Number(&'a str),
    Text(Cow<'a, str>),
    Object(&'a str),
    List(&'a str),
}

impl<'a> Datum<'a> {
    /// Checks that the text is one JSON value.
    pub fn parse(json: &'a str) -> Result<Self, DecodeError> {
        scanner::value(json)
    }

    /// Appends the value as JSON.
    pub fn write_json(&self, out: &mut String) {
        match self {
            Self::Null => out.push_str("null"),
            Self::Bool(flag) => out.push_str(if *flag { "true" } else { "false" }),
            Self::Text(text) => push_json_string(out, text),
            Self::Number(json) | Self::Object(json) | Self::List(json) => out.push_str(json),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn bool(&self) -> Result<bool, DecodeError> {
        match self {
            Self::Bool(flag) => Ok(*flag),
            _ => Err(DecodeError::expected("true or false")),
        }
    }

    pub fn int<T: TryFrom<i64>>(&self) -> Result<T, DecodeError> {
        let number = match self {
            Self::Number(text) => text.parse::<i64>().ok(),
            _ => None,
        };
        number.and_then(|number| T::try_from(number).ok()).ok_or_else(|| DecodeError::expected("an integer in range"))
    }

    pub fn text(&self) -> Result<&str, DecodeError> {
        match self {
            Self::Text(text) => Ok(text),
            _ => Err(DecodeError::expected("a string")),
        }
    }

    pub fn bytes(&self) -> Result<Vec<u8>, DecodeError> {
        self.text().ok().and_then(|text| STANDARD.decode(text).ok()).ok_or_else(|| DecodeError::expected("base64"))
    }

    pub fn fields(&self) -> Result<Fields<'a>, DecodeError> {
        match self {
            Self::Object(json) => Fields::parse(json),
            _ => Err(DecodeError::expected("an object")),
        }
    }

    pub fn items(&self) -> Result<Vec<Self>, DecodeError> {
        let Self::List(json) = self else { return Err(DecodeError::expected("an array")) };
        scanner::items(json, MAX_ITEMS)
    }

    /// A map's entries. The JSON converter writes an object if the keys are strings, and else a list of pairs.
    pub fn entries(&self) -> Result<Vec<(Self, Self)>, DecodeError> {
        if let Self::Object(json) = self {
            return Ok(scanner::members(json, MAX_ITEMS)?
                .into_iter()
                .map(|(name, value)| (Self::Text(name), value))
                .collect());
        }
        let pair = |item: &Self| match item.fields() {
            // Avro's converters write a list of records.
            Ok(entry) => Ok([entry.get("key").clone(), entry.get("value").clone()]),
            Err(_) => <[Self; 2]>::try_from(item.items()?).map_err(|_| DecodeError::expected("a pair")),
        };
        self.items()?.iter().map(|item| pair(item).map(Into::into)).collect()
    }
}

/// An object's members, in the order written.
#[derive(Clone, Debug, Default)]
pub struct Fields<'a>(pub Vec<scanner::Member<'a>>);

impl<'a> Fields<'a> {
    /// Checks that the text is one JSON object.
    pub fn parse(json: &'a str) -> Result<Self, DecodeError> {
        scanner::members(json, MAX_FIELDS).map(Self)
    }

    pub fn find(&self, name: &str) -> Option<&Datum<'a>> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, value)| value)
    }

    /// The member of this name, or null.
    pub fn get(&self, name: &str) -> &Datum<'a> {
        self.find(name).unwrap_or(&Datum::Null)
    }

    /// Reads a member, naming it in the error.
    pub fn read<'s, T>(
        &'s self,
        name: &str,
        read: impl FnOnce(&'s Datum<'a>) -> Result<T, DecodeError>,
    ) -> Result<T, DecodeError> {
        read(self.get(name)).map_err(|error| error.within(name))
    }
}

/// Objects that were parsed along with the one around them, so that their text is scanned only once.
#[derive(Default)]
pub struct NestedObjects<'a>(Vec<scanner::Inner<'a>>);

impl<'a> NestedObjects<'a> {
    /// As [`Fields::parse`].
    pub fn parse(json: &'a str) -> Result<(Fields<'a>, Self), DecodeError> {
        scanner::two_levels(json, MAX_FIELDS).map(|(outer, inner)| (Fields(outer), Self(inner)))
    }

    /// As [`Datum::fields`].
    pub fn fields(&mut self, datum: &Datum<'a>) -> Result<Fields<'a>, DecodeError> {
        let is_it = |(text, _): &scanner::Inner<'a>| matches!(datum, Datum::Object(json) if std::ptr::eq(*json, *text));
        self.0.iter().position(is_it).map_or_else(|| datum.fields(), |index| Ok(Fields(self.0.swap_remove(index).1)))
    }
}
