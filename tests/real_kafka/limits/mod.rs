//! Large rows, and memory under a backlog.

mod backlog;
mod large_row;
mod memory;
