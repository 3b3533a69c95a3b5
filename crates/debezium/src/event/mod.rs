//! Events: what a record says has happened, to which table, and with which rows.

pub mod envelope;
pub mod flattened;
pub mod outbox;
mod padding;
pub mod rows;
pub mod schema_change;
pub mod source_block;
pub mod table_name;
pub mod toast_warning;
pub mod transaction_metadata;
pub mod unread;
