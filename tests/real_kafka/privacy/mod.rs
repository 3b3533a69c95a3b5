//! Rows and columns that a sink must not see.

mod misnamed;
mod row_filter;
mod trust;
