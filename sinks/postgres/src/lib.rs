//! The PostgreSQL replica sink of deltafan.
