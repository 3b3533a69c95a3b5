//! Source tables that are partitioned, renamed, or have generated columns.
