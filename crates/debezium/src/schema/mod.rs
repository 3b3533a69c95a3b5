//! Schemas: which columns a row has and how each is read, whether its record says so or not.

pub mod connect;
pub mod inferred;
mod key_columns;
pub mod layout;
pub mod tables;
mod time_unit;
pub mod type_hints;
