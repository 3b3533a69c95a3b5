//! Source tables that are partitioned, renamed, or lose columns, from made-up records.
