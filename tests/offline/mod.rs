//! Tests that need no service.

mod generated;
mod tail;
mod usage;
