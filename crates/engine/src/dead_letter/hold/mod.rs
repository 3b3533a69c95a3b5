//! `on_bad_record = "hold_row"`: a row's later changes become letters behind its open one.
//!
//! The open letters are the only state, so a hold outlasts restarts and rebalances. A letter is *stuck* if it has a
//! cause of its own, or stands behind one that has. New changes behind a stuck letter become letters too. Once a row
//! has only letters left that are not stuck, its new changes wait, and the sink `release`s those letters by replaying
//! them. Otherwise a replay could never catch up with a busy row.

mod holders;
mod release;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use deltafan_core::{Change, Failure, Origin, Record, code};

use self::holders::{Holder, Holders};
use super::entry::RowId;
use super::replay::{as_at_the_source, at_or_behind};
use super::{LetterEntry, LetterId, OpenLetterIndex};
use crate::ports::{Hold, Kafka, RowHolds};
use crate::{PipelineSpec, SinkSpec};

pub struct HeldRows {
    pipeline: Arc<PipelineSpec>,
    sink: SinkSpec,
    kafka: Arc<dyn Kafka>,
    index: tokio::sync::Mutex<OpenLetterIndex>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The open letters, as of the last read of their topic.
    read: Holders,
    /// This process's letters that the last read may have missed.
    own: Holders,
    /// Those of them that are not durable yet.
    unwritten: Vec<(Origin, RowId)>,
    /// How many reads have begun.
    reads: u64,
}

/// One sink's open letters.
struct SinkLetters {
    /// In the order of a replay.
    letters: Vec<LetterEntry>,
    /// For each, whether it is stuck.
    stuck: Vec<bool>,
}

impl HeldRows {
    pub fn new(pipeline: Arc<PipelineSpec>, sink: SinkSpec, kafka: Arc<dyn Kafka>) -> Self {
        let index = OpenLetterIndex::decoding(&pipeline, &sink, kafka.clone());
        Self { pipeline, sink, kafka, index: index.into(), state: Mutex::default() }
    }

    async fn read(&self) -> Result<SinkLetters, Failure> {
        let mut index = self.index.lock().await;
        let read = {
            let mut state = self.state();
            state.reads += 1;
            state.reads
        };
        let all = index.refresh().await?;
        let letters = as_at_the_source(all.iter().collect());
        let (stuck, mut holders) = (at_or_behind(&letters, |entry| !entry.is_held()), Holders::default());
        for (entry, &is_stuck) in letters.iter().zip(&stuck) {
            holders.add(entry.row, Holder::of_entry(entry, is_stuck));
        }
        let mut state = self.state();
        state.read = holders;
        state.own.retain(|holder| holder.reads_before.is_none_or(|reads| reads >= read));
        Ok(SinkLetters { letters: letters.into_iter().cloned().collect(), stuck })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn is_empty(&self) -> bool {
        self.read.is_empty() && self.own.is_empty()
    }
}

#[async_trait]
impl RowHolds for HeldRows {
    async fn load(&self) -> Result<(), Failure> {
        // The last session's unfinished letters are either in the topic, or their records come again.
        *self.state() = State::default();
        self.read().await.map(drop)
    }

    fn of(&self, change: &Change, key: Option<&[u8]>) -> Option<Hold> {
        let state = self.state();
        if state.is_empty() {
            return None;
        }
        let row = RowId::at(&change.origin.partition, key);
        let mut earlier = state.read.before(row, change).chain(state.own.before(row, change)).peekable();
        earlier.peek()?;
        // A letter behind one that is not durable yet could be taken for the first of its row.
        Some(earlier.find(|holder| holder.is_stuck && holder.reads_before.is_some()).map_or(Hold::Wait, |holder| {
            let failure = Failure::rejected(code::BEHIND_DEAD_LETTER, format!("held behind the letter {}", holder.id));
            Hold::Letter(failure.with_fix("replay or discard that letter"))
        }))
    }

    fn begin_letter(&self, record: &Record, change: Option<&Change>, failure: &Failure) {
        let (id, row) = (LetterId::of(record, (&self.pipeline.name, &self.sink.name)), RowId::of(record));
        let mut state = self.state();
        state.own.add(row, Holder::unwritten(id, &record.origin, change, failure.code != code::BEHIND_DEAD_LETTER));
        state.unwritten.push((record.origin.clone(), row));
    }

    fn end_letter(&self, origin: &Origin) {
        let State { own, unwritten, reads, .. } = &mut *self.state();
        for (_, row) in unwritten.extract_if(.., |(other, _)| other == origin) {
            own.at(row, origin).for_each(|holder| holder.reads_before = Some(*reads));
        }
    }
}
