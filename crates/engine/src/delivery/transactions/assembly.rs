//! Finds the whole transactions in a window, for either kind of sink, and says why there is none.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Failure, Offset, Partition};
use deltafan_debezium::TransactionMetadata;
use tokio::time::Instant;

use super::alignment::{self, Alignment};
use super::end_offsets::EndOffsetsReader;
use super::plan::{Bounds, Plan, State, TopicLayout, Wait};
use super::runs::Runs;
use super::{TransactionIntake, TransactionTopics};
use crate::delivery::progress::Progress;
use crate::delivery::schedule::Stall;
use crate::delivery::window::{Arrival, Slot, Window};
use crate::delivery::worker::Worker;
use crate::ports::{Checkpoints, Topics};

/// A connector takes its time over a large transaction, and that is no cause for alarm.
const OVERDUE_AFTER: Duration = Duration::from_secs(10);

pub struct Assembly {
    /// As of the last plan that was carried out.
    pub(super) state: State,
    /// Whether the checkpoints have yet to be stored as aligned.
    pub(super) is_newly_aligned: bool,
    pub(super) stall: Option<Stall>,
    layout: TopicLayout,
    boundaries: Arc<str>,
    /// What all the checkpoints' alignments have in common.
    alignment: Alignment,
    end_offsets: EndOffsetsReader,
    waiting_since: (Arrival, Instant),
}

impl Assembly {
    pub async fn open(
        worker: &Worker,
        (names, topics): (&TransactionTopics, &Topics),
        (stored, start): (&Checkpoints, &BTreeMap<Partition, Progress>),
    ) -> Result<(Self, TransactionIntake), Failure> {
        let (alignments, is_new) = alignment::at_start(&*worker.log, names, (stored, start)).await?;
        let aligned_from: Vec<_> = alignments.iter().map(|alignment| Offset(alignment.from)).collect();
        let topic_state = alignments.into_iter().find_map(|alignment| alignment.topic_state).unwrap_or_default();
        let reads = names.reads(topics);
        let offsets = start.values().map(|progress| progress.offset);
        let transaction_intake = TransactionIntake::new(offsets.zip(aligned_from.iter().copied()), reads.clone());
        let boundaries = start.keys().position(|partition| partition.topic == names.boundaries);
        let assembly = Self {
            state: State { topic_state, may_be_in_snapshot: true, open: None },
            is_newly_aligned: is_new,
            stall: None,
            layout: TopicLayout {
                boundaries,
                aligned_from,
                buffer_bytes: worker.policy.buffer_bytes,
                runs: Runs::default(),
                reads: Box::new(reads),
                tables: HashMap::new(),
            },
            boundaries: names.boundaries.clone(),
            alignment: names.beginning(),
            end_offsets: EndOffsetsReader::new(worker.log.clone()),
            waiting_since: (Arrival::default(), Instant::now()),
        };
        Ok((assembly, transaction_intake))
    }

    pub(super) fn observe(&mut self, slot: Slot, window: &Window) {
        self.layout.runs.observe(slot, window);
    }

    pub(super) fn plan(&mut self, window: &Window, bounds: Bounds) -> Plan {
        let mut plan = Plan::new(window, &mut self.layout, self.end_offsets.latest(), self.state.clone(), bounds);
        plan.wait.iter().for_each(|wait| self.end_offsets.ask(wait.since, window));
        let stalled =
            plan.wait.take().filter(|wait| wait.is_caught_up && plan.slots.is_empty() && !self.is_newly_aligned);
        self.stall = stalled.and_then(|wait| self.stall_of(wait, window));
        plan
    }

    /// The queue of the transaction topic, if that exists.
    pub(super) fn boundaries(&self) -> Option<usize> {
        self.layout.boundaries
    }

    /// What a queue's checkpoint stores once the assembly has come to `state`.
    pub(super) fn alignment_of(&self, queue: usize, state: &State) -> Alignment {
        let topic_state = (Some(queue) == self.layout.boundaries).then(|| state.topic_state.clone());
        Alignment { from: self.layout.aligned_from[queue].0, topic_state, ..self.alignment }
    }

    fn stall_of(&mut self, Wait { slot, counts, .. }: Wait, window: &Window) -> Option<Stall> {
        let message = match (&window[slot].transaction_info.as_ref()?.metadata, counts) {
            (TransactionMetadata::End(end), Some(counts)) => {
                format!("transaction {} is incomplete: it lacks {}", end.transaction, counts.what_is_missing())
            }
            (TransactionMetadata::Change(change), _) => {
                format!("transaction {} is incomplete: {} has no END for it", change.transaction, self.boundaries)
            }
            _ => return None,
        };
        let failure = Failure::outage("incomplete_transaction", message).with_fix(
            "see that the connector runs; for an outbox table, repeat its router's settings under [source.connector]; \
             if the records will never come, run once with consistency = \"row\"",
        );
        if self.waiting_since.0 != slot.arrival {
            self.waiting_since = (slot.arrival, Instant::now());
        }
        Some(Stall { failure, at: window.origin(slot), is_overdue: self.waiting_since.1.elapsed() >= OVERDUE_AFTER })
    }
}
