//! Keys that are no structure of columns: one that `ExtractField` has reduced to a value, and `StringConverter`'s text.
//!
//! Each is made into the key that the connector had at first. Its names come from the text or from the connector's
//! settings, and its types from the row, which has the same columns.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use deltafan_core::Kind;
use foldhash::HashMap;

use super::Encoding;
use super::frame::Frame;
use crate::Settings;
use crate::error::DecodeError;
use crate::json::datum::{Datum, Fields};
use crate::predicate::Predicate;
use crate::schema::layout::RowLayout;

/// PostgreSQL's limit, and twice MySQL's.
const MAX_KEY_COLUMNS: usize = 32;

/// An `ExtractField$Key` transformation.
#[derive(Clone, Debug)]
pub struct KeyField {
    name: String,
    predicate: Option<Predicate>,
}

impl KeyField {
    /// The transformation of this name, in a connector's settings.
    pub fn new(connector: &BTreeMap<String, String>, transform: &str) -> Option<Self> {
        let name = connector.get(&format!("transforms.{transform}.field"))?.trim().to_owned();
        Some(Self { name, predicate: Predicate::of(connector, transform) })
    }
}

pub struct KeyReader {
    fields: Vec<KeyField>,
    /// Whether a key is an integer's bytes.
    is_big_endian: bool,
    /// Whether keys are known to be `StringConverter`'s, whose quotes and `null` are text like any other.
    is_text: bool,
    /// By topic, the members of the last row's key, and whether each was a text. A tombstone has no row to say that.
    latest: HashMap<Arc<str>, Vec<(String, bool)>>,
}

impl KeyReader {
    pub fn new(settings: &Settings) -> Self {
        let is_converter = |name| settings.key_converter.as_deref().is_some_and(|class| class.trim().ends_with(name));
        Self {
            fields: settings.key_fields.clone(),
            is_big_endian: ["LongConverter", "IntegerConverter", "ShortConverter"].into_iter().any(is_converter),
            is_text: is_converter("StringConverter"),
            latest: HashMap::default(),
        }
    }

    /// The key's number, if the connector writes keys so.
    pub fn number(&self, bytes: &[u8]) -> Option<i64> {
        let (first, rest) = bytes.split_first().filter(|_| self.is_big_endian && matches!(bytes.len(), 2 | 4 | 8))?;
        Some(rest.iter().fold(i64::from(first.cast_signed()), |high, &byte| high << 8 | i64::from(byte)))
    }

    /// Whether a key is a JSON object or JSON's null, and not a text that only begins like one, such as a GUID.
    pub fn is_json(&self, bytes: &[u8]) -> bool {
        let first_member = bytes.strip_prefix(b"{").and_then(|rest| rest.trim_ascii_start().first());
        matches!(first_member, Some(b'"' | b'}')) || (bytes == b"null" && !self.is_text)
    }

    /// The column of a key that is one value.
    pub fn column(&self, topic: &str, key: &Datum<'_>, row: Option<&Fields<'_>>) -> Result<&str, DecodeError> {
        let applies =
            |field: &&KeyField| self.fields.len() == 1 || field.predicate.as_ref().is_none_or(|it| it.holds_for(topic));
        let mut names = self.fields.iter().filter(applies).map(|field| field.name.as_str());
        let name = names.next().filter(|first| names.all(|name| name == *first));
        let differs = |name: &&str| match (row.and_then(|row| row.find(name)), key) {
            (Some(Datum::Number(own)), Datum::Number(key)) => own != key,
            (Some(Datum::Text(own)), Datum::Text(key)) => own != key,
            _ => false,
        };
        name.filter(|name| !differs(name)).ok_or_else(|| unnamed(key, row))
    }

    /// `None` if the text cannot be a key of this row.
    pub fn of_text<'a>(
        &mut self,
        topic: &Arc<str>,
        text: &'a str,
        row: Option<&Fields<'a>>,
    ) -> Result<Option<Frame<'a>>, DecodeError> {
        let latest = self.latest.get(topic).filter(|_| row.is_none()).map_or(&[][..], Vec::as_slice);
        let list = text.strip_prefix("Struct{").and_then(|rest| rest.strip_suffix('}'));
        let literal = |text| match Datum::parse(text) {
            Ok(quoted @ Datum::Text(_)) if list.is_none() && !self.is_text => quoted,
            _ => literal(text),
        };
        let mut members = match list {
            Some(list) => split(list, row, latest).ok_or_else(|| DecodeError::expected("names and values"))?,
            None if self.fields.is_empty() && columns_with(&literal(text), row).is_empty() => return Ok(None),
            None => vec![(self.column(topic, &literal(text), row)?.to_owned().into(), text)],
        };
        let typed = |(name, text): &(Cow<'a, str>, &'a str)| {
            let own = row.and_then(|row| row.find(name)).filter(|own| !own.is_null());
            let was_text = latest.iter().any(|(known, is_text)| known == name && *is_text);
            Ok((name.clone(), member((text, literal(text)), own, was_text)?))
        };
        let mut payload = Fields(members.iter().map(typed).collect::<Result<_, DecodeError>>()?);
        if let Some(row) = row {
            // The text leaves out a member that is NULL.
            for (index, (name, _)) in self.latest.get(topic).into_iter().flatten().enumerate() {
                if payload.find(name).is_none() && row.find(name).is_some_and(Datum::is_null) {
                    let index = index.min(members.len());
                    members.insert(index, (name.clone().into(), ""));
                    payload.0.insert(index, (name.clone().into(), Datum::Null));
                }
            }
            let is_text = |(name, text): &(Cow<'_, str>, &str)| {
                (name.to_string(), *payload.get(name) == Datum::Text((*text).into()))
            };
            self.latest.insert(topic.clone(), members.iter().map(is_text).collect());
        }
        Ok(Some(Frame { encoding: Encoding::Text, is_reduced: list.is_none(), ..Frame::new(None, payload) }))
    }
}

/// Gives a text key that came without its row the forms that its columns' types ask for, as far as those are known.
pub fn fit_to(key: &mut Frame<'_>, layout: &RowLayout) {
    for (name, datum) in &mut key.payload.0 {
        *datum = match (layout.column(name).map(|layout| &layout.column.kind), &*datum) {
            (Some(Kind::Text), &Datum::Number(text)) => Datum::Text(text.into()),
            (Some(Kind::Text), Datum::Bool(value)) => Datum::Text(value.to_string().into()),
            (
                Some(Kind::Decimal { .. } | Kind::Int16 | Kind::Int32 | Kind::Int64),
                &Datum::Text(Cow::Borrowed(text)),
            ) => literal(text),
            _ => continue,
        };
    }
}

/// The names and values in `id=1,name=a`. Nothing is quoted there, so the row's own value says where one ends.
fn split<'a>(
    mut rest: &'a str,
    row: Option<&Fields<'_>>,
    latest: &[(String, bool)],
) -> Option<Vec<(Cow<'a, str>, &'a str)>> {
    let is_name = |name: &str| match latest {
        [] => !name.is_empty() && !name.starts_with(' '),
        known => known.iter().any(|(known, _)| known == name),
    };
    let mut members = Vec::new();
    while !rest.is_empty() {
        let (name, after) = rest.split_once('=')?;
        let own = row.and_then(|row| row.find(name)).and_then(text_of);
        let own =
            own.filter(|own| after.strip_prefix(own).is_some_and(|rest| rest.is_empty() || rest.starts_with(',')));
        let inner = after.starts_with("Struct{").then(|| after.find('}')).flatten().map(|end| end + 1);
        let begins_member = |at: &usize| {
            let tail = &after[at + 1..];
            tail.find([',', '=']).is_some_and(|end| tail[end..].starts_with('=') && is_name(&tail[..end]))
        };
        let next = || after.match_indices(',').map(|(at, _)| at).find(begins_member);
        let (value, tail) = after.split_at(own.map(str::len).or(inner).or_else(next).unwrap_or(after.len()));
        members.push((name.into(), value));
        rest = tail.strip_prefix(',').unwrap_or(tail);
        if members.len() > MAX_KEY_COLUMNS {
            return None;
        }
    }
    Some(members)
}

/// The row's own value, unless that is a text which the key does not have, as when it is masked.
fn member<'a>(
    (text, literal): (&'a str, Datum<'a>),
    own: Option<&Datum<'a>>,
    was_text: bool,
) -> Result<Datum<'a>, DecodeError> {
    // Java prints bytes as their address, or as their buffer's size.
    let is_address = text.contains("[B@") || text.starts_with("java.nio.");
    match own {
        Some(Datum::Text(own)) if own != text && !is_address => Ok(literal),
        Some(own) => Ok(own.clone()),
        None if was_text => Ok(Datum::Text(text.into())),
        None if is_address => Err(DecodeError::new("StringConverter has lost its bytes, and no row has them")
            .with_fix("set the transformation's delete.tombstone.handling.mode=rewrite, or change key.converter")
            .of_every_record()),
        None => Ok(literal),
    }
}

fn literal(text: &str) -> Datum<'_> {
    let scalar = Datum::parse(text).ok().filter(|it| matches!(it, Datum::Number(_) | Datum::Bool(_)));
    scalar.filter(|_| text.trim() == text).unwrap_or(Datum::Text(text.into()))
}

fn text_of<'a>(datum: &'a Datum<'_>) -> Option<&'a str> {
    match datum {
        Datum::Text(text) => Some(text),
        Datum::Number(text) => Some(text),
        _ => None,
    }
}

fn columns_with<'r>(key: &Datum<'_>, row: Option<&'r Fields<'_>>) -> Vec<&'r str> {
    let equal =
        row.iter().flat_map(|row| &row.0).filter(|(_, own)| text_of(own).is_some() && text_of(own) == text_of(key));
    equal.map(|(name, _)| &**name).collect()
}

/// A column that has the key's value need not be the key, so it is only suggested.
fn unnamed(key: &Datum<'_>, row: Option<&Fields<'_>>) -> DecodeError {
    let likely = columns_with(key, row).first().copied().unwrap_or("COLUMN").to_owned();
    DecodeError::new("it is one value, and [source.connector] does not name the column that has it")
        .with_fix(format!(
            "copy the connector's transforms and its ExtractField$Key settings to [source.connector], such as \
             \"transforms.NAME.field\" = {likely:?}"
        ))
        .of_every_record()
}
