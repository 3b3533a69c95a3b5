//! Rules, order, retries, positions and dead letters: all that happens between a Kafka record and a sink.
//!
//! It has no client of its own. Kafka is behind the [`ports`] and the sinks are behind `deltafan_core`'s traits, so
//! all of it runs under a seeded simulation.
//!
//! This crate is a part of `deltafan`, and not a public API: anything in it may change in any release.

#![allow(missing_docs, reason = "not a public API; an item has a comment where its name does not say enough")]

pub mod backfill;
pub mod dead_letter;
pub mod delivery;
mod nearest;
pub mod pattern;
mod pause_store;
pub mod ports;
mod redelivery;
pub mod search;
pub mod selection;
#[cfg(test)]
mod simulation;
mod spec;
mod subscription;

pub use self::nearest::nearest;
pub use self::pause_store::PauseStore;
pub use self::redelivery::{Redelivered, redeliver};
pub use self::spec::{PipelineSpec, SinkSpec, decoder_for};
pub use self::subscription::Subscription;
