//! Connector set-ups other than our own.
