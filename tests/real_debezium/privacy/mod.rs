//! Rows and columns that a sink must not see.
