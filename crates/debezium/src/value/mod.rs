//! Values: from one column's JSON to a typed [`Value`](deltafan_core::Value).

pub mod calendar;
pub mod codec;
mod iso;
pub mod number;
pub mod overflow;
pub mod placeholder;
pub mod size_limit;
mod spatial;
mod structured;
