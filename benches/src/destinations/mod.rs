//! Where the changes go, and how the benchmark sees them arrive.

mod arrivals;
mod database;
mod queue;
mod receiver;

pub use arrivals::{Arrivals, Sightings};
pub use database::Database;
pub use queue::Queue;
pub use receiver::{Api, Receiver};
