//! The JSON form of a CEL value.

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use cel::common::types::{CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelString, CelUInt, Kind};
use cel::common::value::Val;
use serde::ser::Error;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::decimal::CelDecimal;
use crate::Value;
use crate::message::cells::Cell;

/// Its errors name only types.
pub struct Json<'a, 'v>(pub &'a (dyn Val + 'v));

impl Serialize for Json<'_, '_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let value = self.0;
        if let Some(text) = value.downcast_ref::<CelString>() {
            out.serialize_str(text.inner())
        } else if let Some(number) = value.downcast_ref::<CelInt>() {
            out.serialize_i64(*number.inner())
        } else if let Some(number) = value.downcast_ref::<CelDecimal>() {
            RawValue::from_string(number.to_string())
                .map_err(|_| Error::custom("a decimal is out of range"))?
                .serialize(out)
        } else if let Some(flag) = value.downcast_ref::<CelBool>() {
            out.serialize_bool(*flag.inner())
        } else if let Some(number) = value.downcast_ref::<CelUInt>() {
            out.serialize_u64(*number.inner())
        } else if let Some(number) = value.downcast_ref::<CelDouble>() {
            Cell::new(&Value::Float64(*number.inner())).serialize(out)
        } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
            out.collect_str(&Base64Display::new(bytes.inner(), &STANDARD))
        } else if let Some(list) = value.downcast_ref::<CelList>() {
            out.collect_seq(list.iter().map(|item| Json(item.as_ref())))
        } else if let Some(map) = value.downcast_ref::<CelMap>() {
            // A map has no order of its own, and each try must send the same bytes.
            let mut members: Vec<_> = map.iter().collect();
            members.sort_unstable_by_key(|(name, _)| *name);
            out.collect_map(members.into_iter().map(|(name, value)| (Json(name.inner()), Json(value.as_ref()))))
        } else if value.get_type().kind() == Kind::NullType {
            out.serialize_none()
        } else {
            Err(Error::custom(format_args!("a {} has no JSON form here", value.get_type().name())))
        }
    }
}
