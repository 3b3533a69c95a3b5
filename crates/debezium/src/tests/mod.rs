//! The decoder, from a record's bytes to the message that a receiver gets.

mod envelopes;
mod fuzz;
mod keys;
mod limits;
mod messages;
mod records;
mod setups;
mod values;
