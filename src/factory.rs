//! Makes sinks, clients and the engine's specifications from a configuration. Nothing that it makes has connected yet.

use std::path::Path;
use std::sync::Arc;

use deltafan_core::{Destination, Failure, Finding};
use deltafan_debezium as debezium;
use deltafan_engine::backfill::BackfillStore;
use deltafan_engine::ports::Connect;
use deltafan_engine::selection::{Selection, SourceTopics};
use deltafan_engine::{PipelineSpec, SinkSpec};
use deltafan_kafka::Cluster;

use crate::config::{Config, ConfigError, Document, FileDigests, SinkConfig};
use crate::handler::Handlers;
use crate::registry::{self, Context};
use crate::schema_registry::RegistryClient;

/// A configuration file, with the handlers of the program that runs it.
pub struct Loader {
    document: Document,
    handlers: Handlers,
}

impl Loader {
    pub fn open(path: &Path, handlers: Handlers) -> Result<Self, ConfigError> {
        Ok(Self::new(Document::open(path)?, handlers))
    }

    pub fn new(document: Document, handlers: Handlers) -> Self {
        Self { document: document.with_handler_names(handlers.names()), handlers }
    }

    /// For the same file, as it is now.
    pub fn reopen(&self) -> Result<Self, ConfigError> {
        Self::open(self.document.path(), self.handlers.clone())
    }

    pub fn file(&self) -> &FileDigests {
        &self.document.file
    }

    /// Each call reads the secrets' files again.
    pub fn load(&self) -> Result<Factory, ConfigError> {
        let config = self.document.load()?;
        let mut decoding = config.connector_settings.clone();
        if let Some((settings, place)) = &config.schema_registry {
            let client = RegistryClient::new(settings.clone()).map_err(|failure| place.error(failure))?;
            decoding.registry = Some(Arc::new(client));
        }
        Ok(Factory { config, decoding, handlers: self.handlers.clone() })
    }
}

pub struct Factory {
    pub config: Config,
    /// The connector's settings, with a client of the schema registry if there is one.
    pub decoding: debezium::Settings,
    handlers: Handlers,
}

impl Factory {
    pub fn destination(&self, sink: &SinkConfig) -> Result<Destination, ConfigError> {
        let destination = self.make(sink, registry::make_destination)?;
        if let (Destination::Stream(stream), Some(_)) = (&destination, &sink.policy.transactions) {
            stream.check_for_transactions().map_err(|failure| sink.place.error(failure))?;
        }
        Ok(destination)
    }

    /// Calls one of the registry's constructors, and places its failure in the configuration.
    pub fn make<S>(&self, sink: &SinkConfig, new: fn(&Context<'_>) -> Result<S, Failure>) -> Result<S, ConfigError> {
        let context = Context {
            pipeline: &self.config.name,
            sink: &sink.name,
            r#type: &sink.r#type,
            keys: sink.keys.as_ref().map_err(Clone::clone)?,
            rules: &sink.rules,
            connector: &self.decoding,
            handlers: &self.handlers,
        };
        new(&context).map_err(|failure| sink.place.error(failure))
    }

    /// The sink's rules, able to look in the topics for the tables that they name, and for backfills.
    pub fn selection(&self, sink: &SinkConfig) -> Selection {
        let connect = || -> Connect {
            let kafka = self.config.kafka.clone();
            Box::new(move || Ok(Box::new(Cluster::new(&kafka)?)))
        };
        let mut selection = Selection::new(sink.rules.clone());
        selection.set_source_topics(SourceTopics {
            connect: connect(),
            subscription: self.config.subscription.clone(),
            decoding: self.decoding.clone(),
            group: sink.group.clone(),
        });
        selection.set_table_per_topic(self.config.table_per_topic);
        // Another replica's backfill only brings this one closer to the source.
        if !sink.rules.is_replica {
            let (names, topic) = ((&*self.config.name, &*sink.name), (&*sink.letter_topic, &*sink.group));
            selection.set_backfills(BackfillStore::new(names, topic, self.decoding.clone(), connect()));
        }
        selection
    }

    /// What may be a mistake in the sink's settings, for `check` and `run` to say.
    pub fn warning(&self, sink: &SinkConfig) -> Option<Finding> {
        Selection::new(sink.rules.clone()).unfiltered_deletes(&sink.name, &self.decoding.skipped())
    }

    pub fn sink_spec(&self, sink: &SinkConfig) -> SinkSpec {
        SinkSpec {
            name: sink.name.clone(),
            enabled: sink.enabled,
            group: sink.group.clone(),
            letter_topic: sink.letter_topic.clone(),
            policy: sink.policy.clone(),
            selection: self.selection(sink),
            encoder: sink.encoder,
            destination: self.destination(sink).map_err(Into::into),
        }
    }

    pub fn pipeline_spec(&self) -> PipelineSpec {
        let sinks = self.config.sinks.iter().map(|sink| self.sink_spec(sink)).collect();
        PipelineSpec { name: self.config.name.clone(), decoding: self.decoding.clone(), sinks }
    }
}
