//! Tests that need no service.

mod generated;
mod init;
mod tail;
mod usage;
