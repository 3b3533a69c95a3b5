//! Rows and columns that a sink must not see.

mod routers;
mod row_filter;
