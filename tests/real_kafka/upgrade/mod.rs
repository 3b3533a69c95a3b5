//! State that earlier releases stored.
