//! The connector's settings that change how values are written.

use crate::support::pipeline::Pipeline;

#[derive(Clone, Copy)]
pub struct Modes {
    pub decimal: &'static str,
    pub time: &'static str,
    pub binary: &'static str,
    pub interval: &'static str,
    pub hstore: &'static str,
    pub propagates_types: bool,
}

impl Modes {
    /// Those of `config/connector.json`.
    pub const RECOMMENDED: Self = Self {
        decimal: "precise",
        time: "adaptive",
        binary: "bytes",
        interval: "string",
        hstore: "json",
        propagates_types: true,
    };

    pub fn connector_settings(&self) -> Vec<(&'static str, &'static str)> {
        vec![
            ("decimal.handling.mode", self.decimal),
            ("time.precision.mode", self.time),
            ("binary.handling.mode", self.binary),
            ("interval.handling.mode", self.interval),
            ("hstore.handling.mode", self.hstore),
            ("column.propagate.source.type", if self.propagates_types { ".*" } else { "none" }),
        ]
    }

    /// Of these settings, only the binary mode does not show in a record.
    pub fn pipeline(&self) -> Pipeline {
        Pipeline::new().with(format!("[source.connector]\n'binary.handling.mode' = '{}'", self.binary))
    }

    /// What the catalog's rules call them.
    pub fn tags(&self) -> [&'static str; 4] {
        let decimal = if self.decimal == "string" { "text" } else { self.decimal };
        [decimal, self.time, self.interval, if self.propagates_types { "typed" } else { "untyped" }]
    }
}
