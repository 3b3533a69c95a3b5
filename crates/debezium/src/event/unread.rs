//! Values that decoding cannot be sure of. They stop only a sink whose rules let it see their column.

use deltafan_core::{Change, Failure, Kind, Table, Value};

use crate::error::DecodeError;
use crate::schema::layout::RowLayout;
use crate::value::codec::Codec;

/// Those of one change.
#[derive(Default)]
pub struct UnreadValues {
    by_column: Vec<(String, DecodeError)>,
    /// The indexes of the columns whose new value may as well be NULL.
    pub zero_or_null: Vec<usize>,
}

impl UnreadValues {
    /// A stream sink gets Protobuf's zero as any reader of Protobuf would. A replica has to know if it is NULL.
    pub fn of(change: &Change, layout: &RowLayout, is_for_replica: bool) -> Self {
        let mut unread = Self::default();
        for (index, (layout, column)) in layout.columns.iter().zip(&change.table.columns).enumerate() {
            let [old, new] = [&change.before, &change.after].map(|row| row.as_ref().and_then(|row| row.get(index)));
            let has_value = old.into_iter().chain(new).any(|value| !matches!(value, Value::Null | Value::Unchanged));
            let may_be_null = layout.hides_null
                && !change.table.key.contains(&index)
                && new.is_some_and(|value| is_protobuf_zero(&column.kind, value));
            unread.zero_or_null.extend(may_be_null.then_some(index));
            let error = match layout.codec.innermost() {
                Codec::Unsupported(name) if has_value => {
                    DecodeError::new(format!("its type {name:?} is not one that deltafan reads"))
                        .with_fix("leave the column out with the sink's column rules")
                }
                _ if is_for_replica && may_be_null => {
                    DecodeError::new("it is zero, empty or NULL, which this Protobuf does not tell apart").with_fix(
                        "if the source's column is NOT NULL, make the replica's so too; or else leave it out with the \
                         sink's column rules, or, unless it is an array, set the connector's \
                         value.converter.optional.for.nullables=true and run `deltafan backfill`",
                    )
                }
                _ => continue,
            };
            unread.by_column.push((column.name.clone(), error));
        }
        unread
    }

    pub fn refuse_in(&self, table: &Table) -> Result<(), Failure> {
        let seen = self.by_column.iter().find(|(name, _)| table.index_of(name).is_some());
        seen.map_or(Ok(()), |(name, error)| {
            Err(error.clone().in_column(name).within(&table.id).of_every_record().into())
        })
    }
}

/// Of the texts that pad an old row, such as `0.00`, only the empty one is Protobuf's zero.
fn is_protobuf_zero(kind: &Kind, value: &Value) -> bool {
    match value {
        Value::Text(text) if *kind == Kind::Text => text.is_empty(),
        _ => super::padding::is_zero(kind, value),
    }
}
