//! The open letters, for those who ask again and again. It decodes none, and reads only what is new.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use deltafan_core::{Failure, Partition};

use super::shelf::Shelf;
use super::{Entry, Journal, resolution};
use crate::config::Config;
use crate::delivery::ports::Extent;
use crate::kafka::Cluster;

type Extents = BTreeMap<Partition, Extent>;

pub struct Census {
    cluster: Arc<Cluster>,
    shelves: Vec<Shelf>,
    /// Of the dead-letter topics and their journals, as far as they have been read.
    read: Extents,
    open: OpenLetters,
}

/// Oldest first.
#[derive(Clone, Default)]
pub struct OpenLetters(Arc<Vec<Entry>>);

impl OpenLetters {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Entry> + Clone {
        self.0.iter()
    }

    pub fn count_of(&self, sink: &str) -> usize {
        self.iter().filter(|entry| *entry.sink == *sink).count()
    }
}

impl Census {
    pub fn new(config: &Config, cluster: Arc<Cluster>) -> Self {
        Self { shelves: Shelf::all(config, &cluster), cluster, read: Extents::new(), open: OpenLetters::default() }
    }

    /// The letters that are open now.
    pub async fn take(&mut self) -> Result<OpenLetters, Failure> {
        let names = self.shelves.iter().flat_map(|shelf| [shelf.topic.clone(), Journal::name_beside(&shelf.topic)]);
        let now = self.cluster.extents(&self.cluster.describe(names.collect()).await?.partitions()).await?;
        if now != self.read {
            let mut open = Vec::new();
            for shelf in &self.shelves {
                open.append(&mut self.open_on(shelf, &now).await?);
            }
            open.sort_unstable_by(Entry::by_age);
            (self.read, self.open) = (now, OpenLetters(Arc::new(open)));
        }
        Ok(self.open.clone())
    }

    async fn open_on(&self, shelf: &Shelf, now: &Extents) -> Result<Vec<Entry>, Failure> {
        let journal = Journal::name_beside(&shelf.topic);
        // A resolution may be of any letter, and may open one again.
        let is_sequel = of(&self.read, &journal).eq(of(now, &journal))
            && of(&self.read, &shelf.topic).all(|(partition, then)| {
                now.get(partition).is_some_and(|now| (now.start, &now.topic) == (then.start, &then.topic))
            });
        let unread = |(partition, now): (&Partition, &Extent)| {
            let from = self.read.get(partition).filter(|_| is_sequel).map_or(now.start, |then| then.end);
            (partition.clone(), from..now.end)
        };
        let records = self.cluster.records(&shelf.group, of(now, &shelf.topic).map(unread).collect())?;
        let mut entries = shelf.index(records, None).await?;
        if is_sequel && self.read.keys().any(|partition| *partition.topic == shelf.topic) {
            let renewed: HashSet<_> = entries.iter().map(|entry| entry.id).collect();
            entries.extend(self.open.iter().filter(|old| shelf.holds(old) && !renewed.contains(&old.id)).cloned());
        } else {
            resolution::annotate(&shelf.journal, &shelf.pipeline, &mut entries).await?;
            entries.retain(Entry::is_open);
        }
        Ok(entries)
    }
}

fn of<'a>(extents: &'a Extents, topic: &'a str) -> impl Iterator<Item = (&'a Partition, &'a Extent)> {
    extents.iter().filter(move |(partition, _)| *partition.topic == *topic)
}
