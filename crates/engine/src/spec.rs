//! A pipeline as the engine is given it: its settings, with the sinks that were made from them.

use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Destination, Encoder, Failure, ReplicaSink, Table, TargetType};
use deltafan_debezium::{Decoder, Settings, TargetTypes};

use crate::delivery::Policy;
use crate::selection::Selection;

pub struct PipelineSpec {
    pub name: String,
    pub decoding: Settings,
    /// The parked ones too.
    pub sinks: Vec<SinkSpec>,
}

#[derive(Clone)]
pub struct SinkSpec {
    pub name: String,
    /// `false` while it is parked.
    pub enabled: bool,
    pub group: String,
    pub letter_topic: String,
    pub policy: Policy,
    pub selection: Selection,
    pub encoder: Encoder,
    /// A sink that cannot be made, as for want of a secret, matters only to work that needs it.
    pub destination: Result<Destination, Failure>,
}

impl SinkSpec {
    /// Whether it sends each transaction as a message.
    pub fn sends_transactions(&self) -> bool {
        self.policy.transactions.is_some() && matches!(self.destination, Ok(Destination::Stream(_)))
    }
}

impl PipelineSpec {
    pub fn sink(&self, name: &str) -> Option<&SinkSpec> {
        self.sinks.iter().find(|sink| sink.name == name)
    }
}

/// A decoder that reads records without a schema by the destination's types, if it has any.
pub fn decoder_for(settings: &Settings, destination: &Destination) -> Decoder {
    let types = destination.replica().map(|replica| Arc::new(ReplicaTypes(replica.clone())) as _);
    Decoder::typed_by(settings, types)
}

struct ReplicaTypes(Arc<dyn ReplicaSink>);

#[async_trait]
impl TargetTypes for ReplicaTypes {
    async fn column_types(&self, table: &Table) -> Result<Vec<Option<TargetType>>, Failure> {
        self.0.column_types(table).await
    }
}
