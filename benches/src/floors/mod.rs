//! The least that each part of the job can cost. All that a floor sends is prepared before the clock starts.

mod binary;
pub mod clients;
pub mod consumer;
pub mod upsert;
