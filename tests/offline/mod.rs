//! Tests that need no service.

mod usage;
