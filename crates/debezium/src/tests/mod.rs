//! The decoder, from a record's bytes to the message that a receiver gets.

mod damage;
mod envelopes;
mod limits;
mod messages;
mod records;
mod scanning;
mod setups;
mod values;
