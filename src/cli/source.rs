//! The flags with which a command names a replica and its source.

use std::sync::Arc;

use deltafan_core::Secret;
use deltafan_postgres::PostgresSink;

use crate::config::{ConfigError, SinkConfig};
use crate::factory::Factory;
use crate::registry;

/// Other users of a machine can see a command's arguments, but not its environment.
const SOURCE_VARIABLE: &str = "DELTAFAN_SOURCE_URL";

#[derive(clap::Args)]
pub struct SourceFlags {
    /// The sink that writes the replica
    #[arg(long, value_name = "NAME")]
    pub sink: String,
    /// The database that Debezium reads; it is never written to [default: $DELTAFAN_SOURCE_URL]
    #[arg(long, value_name = "URL")]
    source: Option<Secret>,
}

impl SourceFlags {
    pub fn url(&self) -> Result<Secret, ConfigError> {
        let url = self.source.clone().or_else(|| std::env::var(SOURCE_VARIABLE).ok().map(Secret::from));
        url.ok_or_else(|| ConfigError::new(format!("give the source's URL with --source or {SOURCE_VARIABLE}")))
    }

    pub fn replica<'a>(&self, factory: &'a Factory) -> Result<(&'a SinkConfig, Arc<PostgresSink>), ConfigError> {
        let (name, sink) = (&self.sink, factory.config.sink(&self.sink)?);
        let is_no_replica =
            || ConfigError::new(format!("sink \"{name}\" is no replica; name one of type = \"postgres\""));
        Ok((sink, Arc::new(factory.make(sink, registry::make_postgres)?.ok_or_else(is_no_replica)?)))
    }
}
