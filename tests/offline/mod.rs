//! Tests that need no service.

mod tail;
mod usage;
