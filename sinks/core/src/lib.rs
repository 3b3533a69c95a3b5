//! What deltafan's sinks share: the [`Change`] model, the [`Sink`] contracts and the [`Failure`] classes. Stream sinks
//! also share the [`Message`], and its [`shaping`] by templates and by the [`expression`]s that filters use too.
//!
//! This crate is a part of `deltafan`. Only what that crate re-exports is a stable interface.

mod binary;
mod change;
mod decimal;
pub mod expression;
mod failure;
mod field_name;
mod finding;
mod id;
pub mod iso;
mod kafka;
mod list;
mod message;
pub mod outbox;
mod partition_name;
mod position;
mod record;
mod replica;
mod secret;
pub mod shaping;
mod sink;
mod stored_rows;
mod table;
mod time;
mod tls;
mod trace;
mod value;

pub use binary::BinaryMode;
pub use change::{Change, Op, Row, RowKey, Source};
pub use decimal::Decimal;
pub use failure::{Class, Failure, KEY_NOT_UNIQUE_FIX, code};
pub use field_name::{is_field_of, is_same_column, unescape_field};
pub use finding::{Finding, Severity};
pub use id::ChangeId;
pub use kafka::{Checkpoint, Offset, Origin, Partition};
pub use list::List;
pub use message::{Bigints, Encoder, Message, MessageFormat, TransactionPart};
pub use partition_name::is_numbered_partition;
pub use position::Position;
pub use record::{Headers, Record};
pub use replica::{
    Advance, ApplyError, Batch, Claim, LongTransaction, Note, Replayed, ReplicaSink, Rewind, Step, TargetType,
};
pub use secret::Secret;
pub use sink::{BatchLimits, Destination, MessageBatch, Sink, StreamLimits, StreamSink};
pub use stored_rows::{ColumnView, StoredRowRules, TableRules};
pub use table::{Column, Kind, SourceType, Table, TableId};
pub use time::{Date, Time, Timestamp};
pub use tls::{Pem, Tls};
pub use trace::TraceContext;
pub use value::Value;
