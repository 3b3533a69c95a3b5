//! What decoding may have to ask of a registry or a replica before it can go on.

use deltafan_core::{Failure, TargetType};
use futures_util::future::BoxFuture;

use crate::error::DecodeError;
use crate::schema::inferred::TypesQuery;
use crate::{Registered, SchemaId};

/// Why a record has no result yet.
pub enum Undecoded {
    Failed(Failure),
    /// It can be decoded once the result has been given to [`Decoder::learn`](crate::Decoder::learn).
    NeedsLookup(BoxFuture<'static, Result<LookupResult, Failure>>),
}

pub enum LookupResult {
    Schema(SchemaId, Option<Registered>),
    Types(Box<TypesQuery>, Vec<Option<TargetType>>),
}

impl From<DecodeError> for Undecoded {
    fn from(error: DecodeError) -> Self {
        Self::Failed(error.into())
    }
}
