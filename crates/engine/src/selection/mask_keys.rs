//! Reads a rule's `mask`, whose keys may name members of a JSON column.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::Mask;

/// In TOML, a key with dots that is not quoted is a table within a table.
pub fn dotted_masks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Mask>, D::Error> {
    let masks = BTreeMap::<String, NestedMasks>::deserialize(deserializer)?.into_iter();
    Ok(masks
        .flat_map(|(name, inner)| inner.0.into_iter().map(move |(rest, mask)| (name.clone() + &rest, mask)))
        .collect())
}

/// Each with the rest of its key, from the first dot on.
struct NestedMasks(Vec<(String, Mask)>);

impl<'de> Deserialize<'de> for NestedMasks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for NestedMasks {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name of a mask")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Self, E> {
        Ok(Self(vec![(String::new(), Mask::deserialize(StrDeserializer::new(name))?)]))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self, A::Error> {
        let masks = dotted_masks(MapAccessDeserializer::new(table))?;
        if masks.is_empty() {
            return Err(de::Error::invalid_length(0, &self));
        }
        Ok(Self(masks.into_iter().map(|(name, mask)| (format!(".{name}"), mask)).collect()))
    }
}
