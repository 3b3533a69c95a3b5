//! Topics that have lost records that a sink needs.
