//! Tests that need no service.

mod checkout;
mod generated;
mod init;
mod layers;
mod manual;
mod tail;
mod usage;
