//! What decoding may have to ask of a registry or a replica before it can go on.

use deltafan_core::{Failure, TargetType};
use futures_util::future::BoxFuture;

use super::Registered;
use super::error::DecodeError;
use super::inferred::Question;

/// Why a record has no result yet.
pub enum Undecoded {
    Failed(Failure),
    /// It can be decoded once the answer has been given to [`Decoder::learn`](super::Decoder::learn).
    NeedsLookup(BoxFuture<'static, Result<LookupResult, Failure>>),
}

pub enum LookupResult {
    Schema(u32, Option<Registered>),
    Types(Box<Question>, Vec<Option<TargetType>>),
}

impl From<DecodeError> for Undecoded {
    fn from(error: DecodeError) -> Self {
        Self::Failed(error.into())
    }
}
