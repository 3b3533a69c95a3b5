//! Makes a message what its receiver expects: [`Template`]s for addresses and headers, and CEL for the body.
//!
//! All of it sees the change after the sink's rules.

mod column;
mod content;
mod template;

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

pub use self::column::{ColumnPath, column_of};
pub use self::content::{Content, ContentShape, HeaderTemplate};
pub use self::template::{Piece, Template};
use crate::{Change, Failure};

/// What has to be percent-encoded for text to mean nothing to a URL, in whichever part.
pub const URL_COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What `deltafan check` shows in place of what may be a secret.
pub const HIDDEN: &str = "<hidden>";

/// A setting cannot be applied to a change. `why` quotes no value.
pub fn unshapeable(setting: &str, change: &Change, why: impl Display, fix: &str) -> Failure {
    let Change { op, table, .. } = change;
    Failure::rejected("shaping", format!("{setting} fails on this {op} of {}: {why}", table.id)).with_fix(fix)
}

/// Refuses a template that needs a single change, for a sink that sends transactions.
pub fn check_for_transactions(setting: &str, template: &Template) -> Result<(), Failure> {
    if !template.needs_one_change() {
        return Ok(());
    }
    let message = format!("{setting} needs a table or a row, and a transaction's message has many");
    Err(Failure::blocked("config", message).with_fix("use only {source}, {database}, {op}, {type} and {id} in it"))
}
