//! JSON text, read and written without a tree of values in between.

pub mod datum;
pub mod scanner;
pub mod writer;
