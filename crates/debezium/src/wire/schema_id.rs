//! Where a record names its schema: before its payload, or in a header.
//!
//! | converter | where | what |
//! |---|---|---|
//! | Confluent's | a zero byte, then 4 bytes | an id |
//! | Confluent's, with `HeaderSchemaIdSerializer` | the header `__value_schema_id` | a GUID |
//! | Apicurio's | the header `apicurio.value.globalId` or `.contentId` | that id |
//! | Apicurio's, without headers | a zero byte, then 8 bytes, or 4 | either id, as [`ApicurioIds`] says |
//! | Apicurio's `ExtJsonConverter` | `{"schemaId": …, "payload": …}` | a global id, or since version 3 a content id |

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use deltafan_core::Record;

use super::Part;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    /// Confluent's id, or Apicurio's of a schema's content.
    Content(u64),
    /// Apicurio's id of an artifact's version.
    Global(u64),
    Guid(u128),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Content(id) | Self::Global(id) => write!(f, "{id}"),
            Self::Guid(bits) => {
                let digits = format!("{bits:032x}");
                f.write_str(&[0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-"))
            }
        }
    }
}

/// What an id before a payload is. Both kinds count from 1, so the wrong kind would name another schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ApicurioIds {
    /// The converters' defaults: a global id in 8 bytes up to version 2, and a content id in 4 since.
    #[default]
    ByLength,
    Global,
    Content,
}

impl ApicurioIds {
    /// From the settings of `key.converter` or `value.converter`.
    pub fn of(connector: &BTreeMap<String, String>, converter: &str) -> Self {
        let setting = |name| connector.get(&format!("{converter}.apicurio.registry.{name}"));
        let is = |name, ending| setting(name).is_some_and(|value| value.trim().to_lowercase().ends_with(ending));
        if is("use-id", "globalid") {
            Self::Global
        } else if is("use-id", "contentid") || setting("url").is_some_and(|url| Self::is_version_3(url)) {
            Self::Content
        } else if is("as-confluent", "true") || is("id-handler", "legacy4byteidhandler") {
            Self::Global
        } else {
            Self::ByLength
        }
    }

    /// Whether a URL is that of the API which only the converters of version 3 use.
    pub fn is_version_3(url: &str) -> bool {
        url.contains("/apis/registry/v3")
    }
}

/// A key or a value whose schema is in a registry.
pub struct Framed<'a> {
    pub id: SchemaId,
    pub payload: Cow<'a, [u8]>,
}

impl<'a> Framed<'a> {
    /// JSON can be read without its schema, so it counts only if there is a registry to ask.
    pub fn of(record: &'a Record, part: Part, ids: ApicurioIds, has_registry: bool) -> Option<Self> {
        let bytes = part.of(record).filter(|bytes| has_registry || !bytes.starts_with(b"{\""))?;
        Self::by_header(record, part, bytes)
            .or_else(|| Self::by_prefix(bytes, ids))
            .or_else(|| Self::by_member(bytes, ids))
    }

    fn by_header(record: &'a Record, part: Part, bytes: &'a [u8]) -> Option<Self> {
        let [confluent, global, content]: [&[u8]; 3] = match part {
            Part::Key => [b"__key_schema_id", b"apicurio.key.globalId", b"apicurio.key.contentId"],
            Part::Value => [b"__value_schema_id", b"apicurio.value.globalId", b"apicurio.value.contentId"],
        };
        let (name, value) =
            record.headers.iter().filter(|(name, _)| [confluent, global, content].contains(name)).last()?;
        if name != confluent {
            let id = u64::from_be_bytes(value?.try_into().ok()?);
            let id = if name == global { SchemaId::Global(id) } else { SchemaId::Content(id) };
            return Some(Self { id, payload: bytes.into() });
        }
        let (id, rest) = match value?.split_first()? {
            (0, id) => {
                id.split_first_chunk().map(|(id, rest)| (SchemaId::Content(u32::from_be_bytes(*id).into()), rest))
            }
            (1, id) => id.split_first_chunk().map(|(id, rest)| (SchemaId::Guid(u128::from_be_bytes(*id)), rest)),
            _ => None,
        }?;
        // Protobuf's message indexes follow the id, wherever that is.
        Some(Self { id, payload: if rest.is_empty() { bytes.into() } else { [rest, bytes].concat().into() } })
    }

    /// No JSON begins with a zero byte, and no id is 0, so four more zeros are the upper half of 8 bytes.
    fn by_prefix(bytes: &'a [u8], ids: ApicurioIds) -> Option<Self> {
        let (is_long, rest) =
            bytes.strip_prefix(&[0; 5]).map_or((false, bytes.strip_prefix(&[0])?), |rest| (true, rest));
        let (id, payload) = rest.split_first_chunk()?;
        let is_global = ids == ApicurioIds::Global || (ids == ApicurioIds::ByLength && is_long);
        let id = u32::from_be_bytes(*id).into();
        Some(Self { id: if is_global { SchemaId::Global(id) } else { SchemaId::Content(id) }, payload: payload.into() })
    }

    fn by_member(bytes: &'a [u8], ids: ApicurioIds) -> Option<Self> {
        let rest = bytes.strip_prefix(br#"{"schemaId":"#)?.strip_suffix(b"}")?;
        let (id, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let id = str::from_utf8(id).ok()?.parse().ok()?;
        let id = if ids == ApicurioIds::Content { SchemaId::Content(id) } else { SchemaId::Global(id) };
        Some(Self { id, payload: rest.strip_prefix(br#","payload":"#)?.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_converters_version_and_settings_tell_the_kind_of_an_id() {
        let (v2, v3) = (("url", "http://a/apis/registry/v2"), ("url", "http://a/apis/registry/v3"));
        let (global, content) = (SchemaId::Global(7), SchemaId::Content(7));
        for (settings, in_four_bytes, in_json) in [
            (&[v2][..], content, global),
            (&[v2, ("as-confluent", "true")], global, global),
            (&[v2, ("use-id", "contentId")], content, content),
            (&[v3], content, content),
            (&[v3, ("as-confluent", "true")], content, content),
            (&[v3, ("use-id", "globalId")], global, global),
        ] {
            let named = settings.iter().map(|(name, value)| (format!("c.apicurio.registry.{name}"), (*value).into()));
            let ids = ApicurioIds::of(&named.collect(), "c");
            assert_eq!(Framed::by_prefix(b"\0\0\0\0\x07x", ids).unwrap().id, in_four_bytes, "{settings:?}");
            assert_eq!(Framed::by_member(br#"{"schemaId":7,"payload":{}}"#, ids).unwrap().id, in_json, "{settings:?}");
        }
    }
}
