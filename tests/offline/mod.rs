//! Tests that need no service.

mod generated;
mod init;
mod manual;
mod tail;
mod usage;
