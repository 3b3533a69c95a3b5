//! The webhook sink of deltafan.
