//! Resolves letters without delivering them.

use std::collections::BTreeMap;

use deltafan_core::{Destination, Failure};

use super::resolution::Action;
use super::{Attribution, DeadLetterQueue, LetterEntry, topic};

/// How many resolutions are written together.
const CHUNK: usize = 256;

impl DeadLetterQueue<'_> {
    /// Discards those of the letters that are open. After a failure it is safe to repeat.
    pub async fn discard(&self, entries: &[&LetterEntry], attribution: &Attribution) -> Result<(), Failure> {
        let mut replicas = BTreeMap::new();
        for sink in self.pipeline.sinks.iter().filter(|sink| entries.iter().any(|entry| *entry.sink == *sink.name)) {
            if let Destination::Replica(replica) = sink.destination.clone()? {
                replicas.insert(sink.name.as_str(), replica);
            }
        }
        topic::prepare(&self.topics, entries).await?;
        for chunk in entries.chunks(CHUNK) {
            // The notes go first: one that outlived its letter would turn its row's partial updates away for good.
            // A resolved letter is not passed over, as the sink may have noted it only after it was discarded.
            for entry in chunk.iter().filter(|entry| !entry.of_former_topic) {
                if let Some(replica) = replicas.get(&*entry.sink) {
                    replica.discard(&entry.origin).await?;
                }
            }
            let open: Vec<_> =
                chunk.iter().filter(|entry| entry.is_open()).map(|&entry| (entry, Action::Discarded)).collect();
            topic::resolve(&self.topics, &open, attribution).await?;
        }
        Ok(())
    }
}
