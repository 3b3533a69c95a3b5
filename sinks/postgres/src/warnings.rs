//! Warnings that would otherwise repeat with every batch or connection.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

/// Logs each distinct warning once.
#[derive(Debug)]
pub struct Warnings {
    sink: String,
    given: Mutex<HashSet<String>>,
}

impl Warnings {
    pub fn new(sink: &str) -> Self {
        Self { sink: sink.to_owned(), given: Mutex::default() }
    }

    pub fn once(&self, message: &str) {
        if self.given.lock().unwrap_or_else(PoisonError::into_inner).insert(message.to_owned()) {
            tracing::warn!(sink = self.sink, "{message}");
        }
    }
}
