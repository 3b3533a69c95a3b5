//! The schedule of a replica: one transaction at a time, each taking the next entries of every partition.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Advance, ApplyError, Batch, Claim, Class, Failure, Op, ReplicaSink, Step};
use tokio::time::Instant;

use super::monitor::Outcome;
use super::progress::Progress;
use super::schedule::{Next, Permit, Report, Schedule, Write};
use super::window::{Entry, Slot, Stage, Window};

/// How soon a replica that was restored or failed over under a running process is noticed.
const AUDIT: Duration = Duration::from_secs(5);

pub struct Sequence {
    sink: Arc<dyn ReplicaSink>,
    /// One for each track.
    claims: Vec<Claim>,
    /// What the transaction in flight takes from each track that it touches.
    in_flight: Option<BTreeMap<usize, Taken>>,
    /// What the last transaction took, if it was rolled back. The next takes no more, or a stream with a bad row now
    /// and then would have each try refused for a new one.
    rolled_back: Option<BTreeMap<usize, Taken>>,
    audited_at: Instant,
}

struct Taken {
    entries: usize,
    progress: Progress,
}

impl Sequence {
    pub fn new(sink: Arc<dyn ReplicaSink>, claims: Vec<Claim>) -> Self {
        Self { sink, claims, in_flight: None, rolled_back: None, audited_at: Instant::now() }
    }

    /// Merges the partitions in the source's order. Kafka promises none across partitions, but what it takes from
    /// one row to another (a changed key, a unique value) then mostly arrives as it happened.
    fn take(&self, window: &Window, permit: Permit) -> (Vec<(Slot, Step)>, BTreeMap<usize, Taken>) {
        let candidate = |track, index| {
            let (slot, entry) = window.nth(track, index)?;
            let within = |earlier: &BTreeMap<_, Taken>| earlier.get(&track).is_some_and(|taken| index < taken.entries);
            (slot.arrival <= permit.up_to && self.rolled_back.as_ref().is_none_or(within))
                .then(|| Reverse((source_order(entry), slot)))
        };
        let mut heads: BinaryHeap<_> = (0..window.tracks().len()).filter_map(|track| candidate(track, 0)).collect();
        let (mut steps, mut taken, mut waiting) = (Vec::new(), BTreeMap::new(), Vec::new());
        while steps.len() < self.sink.batch_size().get()
            && let Some(Reverse((_, slot))) = heads.pop()
        {
            let entry = &window[slot];
            let table =
                entry.change.as_ref().filter(|change| change.source.position.is_some()).map(|change| &change.table.id);
            // Only earlier changes can resolve what a change waits for, and its table's later ones may depend on it.
            if entry.stage == Stage::Pending || table.is_some_and(|table| waiting.contains(&table)) {
                waiting.extend(table);
                continue;
            }
            let Taken { entries, progress } = taken
                .entry(slot.track)
                .or_insert_with(|| Taken { entries: 0, progress: window.tracks()[slot.track].passed.clone() });
            *entries += 1;
            progress.pass(entry.offset, entry.trace);
            heads.extend(candidate(slot.track, *entries));
            match (entry.stage, entry.change.clone()) {
                (Stage::Ready, Some(change)) => steps.push((slot, Step::Apply(change))),
                (Stage::Settled(Outcome::DeadLettered), change) => {
                    steps.push((slot, Step::Dead { origin: window.origin(slot), change }));
                }
                _ => {}
            }
        }
        (steps, taken)
    }
}

/// Entries without a change come first, as they wait for nothing. A key change's delete comes before its insert.
fn source_order(entry: &Entry) -> Option<([u64; 3], i64, bool)> {
    let change = entry.change.as_ref()?;
    let position = change.source.position.as_ref().map(|position| position.stream_order()).unwrap_or_default();
    Some((position, change.source.committed_at.unix_micros(), change.op != Op::Delete))
}

impl Schedule for Sequence {
    fn admit(&mut self, _slot: Slot, _window: &Window) {}

    fn retry(&mut self, _slot: Slot, _window: &Window) {}

    /// Only a committed checkpoint passes an entry, even one that is skipped.
    fn settle(&mut self, _slot: Slot, _window: &mut Window) {}

    fn next(&mut self, window: &Window, permit: Permit) -> Next {
        // A letter takes milliseconds, and waiting for it keeps the batch in one piece.
        if self.in_flight.is_some() || permit.posting {
            return Next::Nothing;
        }
        let (mut steps, mut taken) = self.take(window, permit);
        if self.rolled_back.take().is_some() && taken.is_empty() {
            (steps, taken) = self.take(window, permit);
        }
        // A batch compares only the checkpoints that it moves, so those of quiet partitions need a look of their own.
        let audit =
            (self.audited_at.elapsed() >= AUDIT || (permit.probe && taken.is_empty())).then(|| window.offsets());
        match audit {
            Some(_) => self.audited_at = Instant::now(),
            None if taken.is_empty() => return Next::Nothing,
            None => {}
        }
        let advance = |(&track, taken): (&usize, &Taken)| Advance {
            partition: window.tracks()[track].partition.clone(),
            from: self.claims[track].clone(),
            to: taken.progress.checkpoint(),
            topic_partitions: taken.progress.topic.partitions,
        };
        let advances = taken.iter().map(advance).collect();
        self.in_flight = Some(taken);

        let slots = steps.iter().filter(|(_, step)| matches!(step, Step::Apply(_))).map(|(slot, _)| *slot).collect();
        let (step_slots, steps) = steps.into_iter().unzip();
        let (sink, batch) = (self.sink.clone(), Batch { steps, advances });
        let call = async move {
            if let Some(expected) = audit {
                match sink.checkpoints().await {
                    Ok(stored)
                        if expected.iter().all(|(partition, at)| {
                            stored.get(partition).is_some_and(|stored| stored.offset == *at)
                        }) => {}
                    Ok(_) => return Report::Stale,
                    Err(failure) => return Report::Failed(failure),
                }
            }
            if batch.advances.is_empty() { Report::Written(Vec::new()) } else { apply(sink, batch, step_slots).await }
        };
        Next::Write(Write { slots, call: Box::pin(call) })
    }

    fn finish(&mut self, took_effect: bool, window: &mut Window) {
        if !took_effect {
            self.rolled_back = self.in_flight.take();
        }
        for (track, taken) in self.in_flight.take().into_iter().flatten() {
            self.claims[track].checkpoint = taken.progress.checkpoint();
            window.pass(track, taken.entries);
        }
    }
}

async fn apply(sink: Arc<dyn ReplicaSink>, batch: Batch, slots: Vec<Slot>) -> Report {
    let mut refused = match sink.apply(&batch).await {
        Ok(()) => return Report::Written(Vec::new()),
        Err(ApplyError::Stale) => return Report::Stale,
        Err(ApplyError::Failed(failure)) => return Report::Failed(failure),
        Err(ApplyError::Refused(refused)) => refused,
    };
    refused.sort_by_key(|(index, _)| *index);
    // Later verdicts assume that the earlier changes are left out, which is only certain for a rejected one.
    let undecided = refused.iter().position(|(_, failure)| failure.class != Class::Rejected);
    refused.truncate(undecided.map_or(usize::MAX, |index| index + 1));
    let of_change = |(index, failure): (usize, Failure)| match batch.steps.get(index) {
        Some(Step::Apply(_)) => Ok((slots[index], failure)),
        _ => Err(failure),
    };
    match refused.into_iter().map(of_change).collect::<Result<Vec<_>, _>>() {
        Ok(failures) if !failures.is_empty() => Report::RolledBack(failures),
        Ok(_) => Report::Failed(Failure::blocked("internal", "the sink refused a batch without saying why")),
        Err(failure) => Report::Failed(failure),
    }
}
