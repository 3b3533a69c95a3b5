//! The codes of this sink's failures. Operators filter dead letters by them, so they never change.

pub use deltafan_core::code::{BEHIND_DEAD_LETTER, CREDENTIALS, TLS};

// Outages.
pub const CONNECTION: &str = "connection";
pub const CONTENTION: &str = "contention";
pub const READ_ONLY: &str = "read_only";
pub const RESOURCES: &str = "resources";
pub const TIMEOUT: &str = "timeout";

// Refusals of one change.
pub const CONSTRAINT: &str = "constraint";
pub const INVALID_VALUE: &str = "invalid_value";
pub const MISSING_DELETE: &str = "missing_delete";
pub const MISSING_ROW: &str = "missing_row";
pub const NO_MATCHING_ROW: &str = "no_matching_row";
pub const PADDED_KEY: &str = "padded_key";
pub const UNIQUE_CONFLICT: &str = "unique_conflict";

// What an operator has to fix.
pub const CONFIG: &str = "config";
pub const FOREIGN_KEYS: &str = "foreign_keys";
pub const GENERATED_COLUMN: &str = "generated_column";
pub const NAME: &str = "name";
pub const NEWER_VERSION: &str = "newer_version";
pub const NO_OLD_ROW: &str = "no_old_row";
pub const NO_UNIQUE_INDEX: &str = "no_unique_index";
pub const PARTITIONED_TABLE: &str = "partitioned_table";
pub const PRIVILEGE: &str = "privilege";
pub const PROMOTED: &str = "promoted";
pub const RENAMED_TABLE: &str = "renamed_table";
pub const SCHEMA: &str = "schema";
pub const TABLE_MERGE: &str = "table_merge";
pub const TRUNCATE: &str = "truncate";
pub const UNEXPECTED: &str = "unexpected";

/// The refusals that a change waiting in another partition may resolve.
pub const DEPEND_ON_ORDER: [&str; 3] = [MISSING_DELETE, NO_MATCHING_ROW, UNIQUE_CONFLICT];
