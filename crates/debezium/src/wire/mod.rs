//! Wire formats: from the bytes of a key or a value to a schema and a payload in JSON.

pub mod avro;
mod cloud_event;
pub mod frame;
pub mod parser;
