//! Tells two loads of a configuration apart.
//!
//! A process's environment never changes, so a part is the same if its text and its files' contents are.

use super::{Config, SinkConfig};

impl Config {
    /// A setting that differs, and that a process takes only as it starts.
    pub fn setting_that_needs_restart(&self, other: &Self) -> Option<&'static str> {
        let differences = [
            ("name", self.name != other.name),
            ("admin.listen", self.admin.listen != other.admin.listen),
            ("[log]", self.written.get("log") != other.written.get("log")),
        ];
        differences.into_iter().find_map(|(setting, differs)| differs.then_some(setting))
    }

    /// Whether all is the same that every sink depends on.
    pub fn has_same_shared_settings(&self, other: &Self) -> bool {
        (&self.written, &self.files) == (&other.written, &other.files)
    }
}

impl SinkConfig {
    pub fn has_same_settings(&self, other: &Self) -> bool {
        (&self.written, &self.files) == (&other.written, &other.files)
    }
}
