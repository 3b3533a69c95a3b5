//! Finds the replays that a replica has lost in a failover or a restore, and makes them again.
//!
//! A letter's note is written after the letter, and removed before its resolution. So a note that is there both before
//! and after its letter was seen to be resolved has come back, and no replay in progress looks like that.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use deltafan_core::{Class, Failure, Note, Offset, Origin, ReplicaSink};
use tracing::{error, info, warn};

use super::{ReplayOptions, ReplayOutcome, run};
use crate::dead_letter::entry::RowId;
use crate::dead_letter::resolution::Action;
use crate::dead_letter::{Attribution, DeadLetterQueue, LetterEntry, OpenLetterIndex};
use crate::ports::Kafka;
use crate::{PipelineSpec, SinkSpec};

pub struct LostReplays<'a> {
    pipeline: &'a PipelineSpec,
    sink: &'a SinkSpec,
    replica: Arc<dyn ReplicaSink>,
    kafka: Arc<dyn Kafka>,
    index: OpenLetterIndex,
    /// Notes whose letters the topic no longer holds. They are not looked for again.
    without_letter: BTreeSet<Origin>,
    /// Notes of superseded letters, which the sink may yet remove by itself on its way to these offsets.
    postponed: BTreeMap<Origin, Offset>,
    /// The rows whose notes had come back. Before these offsets, the sink may have refused their partial updates.
    affected: HashMap<RowId, Offset>,
}

impl<'a> LostReplays<'a> {
    /// `None` unless the sink is a replica.
    pub fn new(pipeline: &'a PipelineSpec, sink: &'a SinkSpec, kafka: &Arc<dyn Kafka>) -> Option<Self> {
        Some(Self {
            replica: sink.destination.clone().ok()?.replica()?.clone(),
            index: OpenLetterIndex::new(&pipeline.name, [sink], kafka.clone()),
            kafka: kafka.clone(),
            without_letter: BTreeSet::new(),
            postponed: BTreeMap::new(),
            affected: HashMap::new(),
            pipeline,
            sink,
        })
    }

    /// Replays again what the replica has lost, and opens the letters for which that fails. While all is well it reads
    /// only the notes and, if there are any, what is new in the dead-letter topic. It may be dropped at any point.
    pub async fn repair(&mut self, is_caught_up: bool) -> Result<(), Failure> {
        let unexplained = self.unexplained(is_caught_up).await?;
        if unexplained.is_empty() {
            return Ok(());
        }
        let dlq = DeadLetterQueue::open(self.pipeline, self.kafka.clone()).await?;
        let notes = self.notes().await?;
        let own: Vec<_> = dlq.entries.iter().filter(|it| *it.sink == *self.sink.name && !it.of_former_topic).collect();
        let lettered: HashSet<_> = own.iter().map(|entry| &entry.origin).collect();
        let (discarded, gone) =
            dlq.purged_but_noted(&self.sink.name, |at| unexplained.contains(at) && notes.contains(at));
        gone.inspect(|gone| error!(code = gone.code, fix = gone.fix, "{}", gone.message));
        for entry in discarded {
            self.replica.discard(&entry.origin).await?;
        }
        self.without_letter.extend(unexplained.iter().filter(|origin| !lettered.contains(origin)).cloned());

        let (mut lost, mut early) = (Vec::new(), Vec::new());
        for &entry in own.iter().filter(|entry| unexplained.contains(&entry.origin) && notes.contains(&entry.origin)) {
            match entry.resolution.as_ref().map(|resolution| resolution.action) {
                None => {}
                Some(Action::Discarded) => self.replica.discard(&entry.origin).await?,
                Some(Action::Superseded) if !is_caught_up && !self.postponed.contains_key(&entry.origin) => {
                    early.push(entry);
                }
                Some(_) => lost.push(entry),
            }
        }
        // One that was superseded would hold back a later letter of its row, so that takes it along.
        let rows: HashSet<_> = lost.iter().map(|entry| entry.row).collect();
        lost.extend(early.extract_if(.., |entry| rows.contains(&entry.row)));
        let ends = self.ends(&early).await?;
        self.postponed.extend(ends.into_iter().map(|(entry, end)| (entry.origin.clone(), end)));

        self.affected.extend(rows.into_iter().map(|row| (row, Offset(i64::MAX))));
        lost.extend(
            own.iter().filter(|it| it.is_open() && self.was_refused_for_note(it) && notes.contains(&it.origin)),
        );
        let failed = self.replay(&dlq, &lost).await?;
        let ends = self.ends(&lost).await?;
        self.affected.extend(ends.into_iter().map(|(entry, end)| (entry.row, end)));
        for entry in failed {
            self.affected.remove(&entry.row);
        }
        Ok(())
    }

    /// Whether it is a letter only because its row's note had come back.
    fn was_refused_for_note(&self, entry: &LetterEntry) -> bool {
        entry.is_held() && self.affected.get(&entry.row) > Some(&entry.origin.offset)
    }

    /// The notes that have outlasted a look at the open letters, and belong to none that is rightly open.
    async fn unexplained(&mut self, is_caught_up: bool) -> Result<BTreeSet<Origin>, Failure> {
        let mut unexplained = self.notes().await?;
        self.without_letter.retain(|origin| unexplained.contains(origin));
        self.postponed.retain(|origin, _| unexplained.contains(origin));
        unexplained.retain(|origin| !self.without_letter.contains(origin));
        if !is_caught_up && !self.postponed.is_empty() {
            let checkpoints = self.replica.checkpoints().await?;
            let is_due = |origin: &Origin, end| checkpoints.get(&origin.partition).is_some_and(|at| at.offset >= end);
            unexplained.retain(|origin| self.postponed.get(origin).is_none_or(|&end| is_due(origin, end)));
        }
        if unexplained.is_empty() {
            return Ok(unexplained);
        }
        let open = self.index.refresh().await?;
        for open in open.iter().filter(|entry| *entry.sink == *self.sink.name && !self.was_refused_for_note(entry)) {
            unexplained.remove(&open.origin);
        }
        if unexplained.is_empty() { Ok(unexplained) } else { Ok(&unexplained & &self.notes().await?) }
    }

    /// Those of the records that the sink has passed.
    async fn notes(&self) -> Result<BTreeSet<Origin>, Failure> {
        let notes = self.replica.notes().await?.into_iter();
        Ok(notes.filter(|(_, note)| *note != Note::Ahead).map(|(origin, _)| origin).collect())
    }

    /// Each letter with the present end of its record's partition.
    async fn ends<'e>(&self, entries: &[&'e LetterEntry]) -> Result<Vec<(&'e LetterEntry, Offset)>, Failure> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let topics: BTreeSet<_> = entries.iter().map(|entry| entry.origin.partition.topic.to_string()).collect();
        let partitions = self.kafka.describe(Vec::from_iter(topics)).await?.partitions();
        let extents = self.kafka.extents(&partitions).await?;
        let end = |origin: &Origin| extents.get(&origin.partition).map_or(origin.offset, |extent| extent.end);
        Ok(entries.iter().map(|&entry| (entry, end(&entry.origin))).collect())
    }

    /// Returns the letters for which it failed, which are open.
    async fn replay<'e>(
        &self,
        dlq: &DeadLetterQueue<'_>,
        entries: &[&'e LetterEntry],
    ) -> Result<Vec<&'e LetterEntry>, Failure> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        warn!(letters = entries.len(), "the replica has lost replayed dead letters, as in a failover; replaying them");
        let options = ReplayOptions {
            attribution: Attribution { by: "deltafan".into(), reason: Some("the replica had lost a replay".into()) },
            dry_run: false,
            skip_superseded: false,
            even_if_parked: vec![self.sink.name.clone()],
        };
        let (mut settled, mut first_failure) = (HashSet::new(), None);
        let mut observe = |entry: &LetterEntry, outcome: &ReplayOutcome| match outcome {
            ReplayOutcome::Resolved(_) => drop(settled.insert(entry.id)),
            ReplayOutcome::Failed(failure) => drop(first_failure.get_or_insert_with(|| failure.clone())),
        };
        let ended = run::replay(dlq, &self.sink.name, entries, &options, &mut observe).await;
        let failure = match ended {
            Err(failure) if failure.class == Class::Outage => return Err(failure),
            ended => ended.err().or(first_failure),
        };
        let failed: Vec<_> = entries.iter().copied().filter(|entry| !settled.contains(&entry.id)).collect();
        dlq.revoke(&failed).await?;
        match failure {
            Some(Failure { code, message, .. }) => {
                let fix = format!("mend that, then run `deltafan dead-letters replay --sink {}`", self.sink.name);
                warn!(
                    letters = failed.len(),
                    code, fix, "dead letters are open again, as their replay failed: {message}"
                );
            }
            None => info!(letters = settled.len(), "the lost replays are made good"),
        }
        Ok(failed)
    }
}
