//! Fills the window with the records of the source topics, as far as it has room.

use std::collections::{BTreeSet, VecDeque};

use deltafan_core::{Change, Class, Failure, Offset, Origin, Partition, Record};
use deltafan_debezium::{LookupResult, Undecoded};
use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use tokio::time::{Instant, sleep_until};

use super::compaction::{CompactionGuard, ReviewResult};
use super::input::{Added, Obstacle, Pressure};
use super::intake::{Admission, Intake};
use super::paused_partitions::PausedPartitions;
use super::progress::ProgressUpdate;
use super::transactions::TransactionIntake;
use super::unread_partitions::UnreadPartitions;
use super::window::{Stage, Window};
use super::worker::Worker;
use crate::ports::{Extent, Fetched, Reader};

/// Small enough that decoding it does not keep finished writes waiting, and that it stays in the processor's cache.
const READ_BYTES: usize = 256 << 10;

pub struct Feed<'a> {
    reader: Box<dyn Reader>,
    guard: CompactionGuard,
    intake: &'a mut Intake,
    /// Only for a sink that keeps transactions whole.
    transaction_intake: Option<TransactionIntake>,
    worker: &'a Worker,
    /// Read, but not yet in the window.
    fetched: VecDeque<Item>,
    /// What has to happen before the first of those can be looked at again.
    delay: Option<BoxFuture<'static, Result<Outcome, Failure>>>,
    halt: Option<Halt>,
    paused: PausedPartitions,
    unread: UnreadPartitions,
}

enum Item {
    Record(Fetched),
    /// The last of some offsets that are passed without a record, its leader epoch, and why.
    End(Origin, Option<i32>, Stage),
}

impl Item {
    fn origin(&self) -> &Origin {
        match self {
            Self::Record(fetched) => &fetched.record.origin,
            Self::End(origin, ..) => origin,
        }
    }
}

/// How a delay has ended.
enum Outcome {
    Elapsed,
    Answered(LookupResult),
    Reviewed(Result<ReviewResult, Failure>),
}

/// The first record that was fetched cannot be admitted, through no fault of its own.
struct Halt {
    failure: Failure,
    failures: u32,
    next_try: Instant,
}

impl<'a> Feed<'a> {
    pub fn new(
        reader: Box<dyn Reader>,
        guard: CompactionGuard,
        (intake, transaction_intake): (&'a mut Intake, Option<TransactionIntake>),
        worker: &'a Worker,
    ) -> Self {
        intake.decoder.read_transaction_metadata(transaction_intake.is_some());
        let (fetched, paused) = Default::default();
        let unread = UnreadPartitions::new(worker.log.clone());
        Self { reader, guard, intake, transaction_intake, worker, fetched, delay: None, halt: None, paused, unread }
    }

    /// With whole transactions, each partition is limited by itself instead.
    pub fn has_room(&self, window: &Window) -> bool {
        self.transaction_intake.is_some()
            || window.bytes()
                < self.worker.policy.buffer_bytes.saturating_mul(if self.paused.is_empty() { 1 } else { 2 })
    }

    /// Waits until there may be something to add. Dropping the call loses nothing.
    pub async fn ready(&mut self) -> Result<(), Failure> {
        if let Some(delay) = &mut self.delay {
            let outcome = delay.await;
            self.delay = None;
            match outcome {
                Ok(Outcome::Answered(answer)) => self.intake.decoder.learn(answer),
                // An operator may have mended the replica meanwhile.
                Ok(Outcome::Elapsed) => self.intake.decoder.forget_types(),
                Ok(Outcome::Reviewed(Ok(result))) => self.guard.learn(result),
                // The hole may be gone from the log by now, which only a new session finds out.
                Ok(Outcome::Reviewed(Err(failure))) if failure.class != Class::Blocked => return Err(failure),
                Ok(Outcome::Reviewed(Err(failure))) | Err(failure) => self.halt(failure),
            }
        } else if self.fetched.is_empty() {
            // While some are paused, a partition that turns out to be waiting too must not take all the new room.
            let share = self.worker.policy.buffer_bytes
                / if self.paused.is_empty() || self.transaction_intake.is_some() { 8 } else { 256 };
            self.fetched.extend(self.reader.read(share.clamp(1, READ_BYTES)).await?.into_iter().map(Item::Record));
        }
        Ok(())
    }

    /// Adds the next record to the window, if there is one and there is room.
    pub fn add(&mut self, window: &mut Window) -> Option<Added> {
        while self.delay.is_none() && self.has_room(window) {
            let item = self.fetched.pop_front()?;
            let origin = item.origin();
            let Some(queue) = window.queue_awaiting(&origin.partition, origin.offset) else { continue };
            if let Some(review) = self.guard.review(queue, &window.queues()[queue], origin.offset) {
                let is_ignored = match &item {
                    Item::Record(fetched) => self.intake.ignores_topic_of(&fetched.record),
                    Item::End(.., stage) => Ok(*stage == Stage::Unread),
                };
                self.delay = match is_ignored {
                    Ok(true) => None,
                    Err(Undecoded::NeedsLookup(answer)) => Some(answer.map_ok(Outcome::Answered).boxed()),
                    _ => Some(review.map(|result| Ok(Outcome::Reviewed(result))).boxed()),
                };
            }
            if self.delay.is_some() {
                self.fetched.push_front(item);
                return None;
            }
            let Fetched { mut record, leader_epoch } = match item {
                Item::Record(fetched) => fetched,
                Item::End(origin, leader_epoch, stage) => {
                    window.enter_epoch(queue, leader_epoch);
                    self.halt = None;
                    return Some(Added::Skipped(window.push_settled(
                        queue,
                        origin.offset,
                        ProgressUpdate::default(),
                        stage,
                    )));
                }
            };
            window.enter_epoch(queue, leader_epoch);
            let read = &window.queues()[queue].read;
            let (admission, update) = self.intake.admit(&mut record, read);
            let (admission, transaction_info) = match &mut self.transaction_intake {
                Some(transaction_intake) => transaction_intake.review(
                    (queue, read),
                    &record,
                    (admission, &update),
                    self.intake.decoder.take_transaction_metadata(),
                ),
                None => (admission, None),
            };
            let added = match self.unless_skipped(admission, &record) {
                Admission::Deliver(change) => Added::Change(window.push(queue, &record, update, Some(change))),
                Admission::Skip(outcome) => {
                    Added::Skipped(window.push_settled(queue, record.origin.offset, update, Stage::Settled(outcome)))
                }
                Admission::Refuse(failure) if failure.class == Class::Rejected => {
                    Added::Refused(window.push(queue, &record, update, None), failure)
                }
                Admission::Wait(answer) => {
                    self.fetched.push_front(Item::Record(Fetched { record, leader_epoch }));
                    self.delay =
                        Some(answer.map_ok(|answer| answer.map_or(Outcome::Elapsed, Outcome::Answered)).boxed());
                    return None;
                }
                Admission::Refuse(failure) => {
                    self.fetched.push_front(Item::Record(Fetched { record, leader_epoch }));
                    self.halt(failure);
                    return None;
                }
            };
            if let (Added::Change(slot) | Added::Skipped(slot) | Added::Refused(slot, _), Some(transaction_info)) =
                (&added, transaction_info)
            {
                window.set_transaction(*slot, transaction_info);
            }
            self.guard.note_record(queue, record.timestamp);
            self.halt = None;
            return Some(added);
        }
        None
    }

    /// A record that cannot be admitted is refused instead, if an operator wants it skipped.
    fn unless_skipped(&self, admission: Admission, record: &Record) -> Admission {
        let failure = match (&admission, &self.halt) {
            (Admission::Refuse(failure), _) | (Admission::Wait(_), Some(Halt { failure, .. })) => failure,
            _ => return admission,
        };
        if !self.is_to_be_skipped(record) {
            return admission;
        }
        Admission::Refuse(Failure { class: Class::Rejected, ..failure.clone() })
    }

    fn is_to_be_skipped(&self, record: &Record) -> bool {
        self.worker.skips.find(&record.origin, &|| Some(record.clone())).is_some()
    }

    /// Ends the wait at an obstacle if an operator has just asked for its record to be skipped.
    pub fn look_for_skip(&mut self) {
        let (Some(Item::Record(fetched)), Some(halt)) = (self.fetched.front(), &self.halt) else { return };
        // A gap is no fault of the record after it.
        if halt.failure.code != "gap" && self.is_to_be_skipped(&fetched.record) {
            self.retry_now();
        }
    }

    pub fn decode_again(&mut self, record: &Record) -> Option<Change> {
        self.intake.decode_again(record)
    }

    pub fn obstacle(&self) -> Option<Obstacle<'_>> {
        let Halt { failure, next_try, .. } = self.halt.as_ref()?;
        Some(Obstacle { failure, at: self.fetched.front()?.origin(), next_try: *next_try })
    }

    /// Ends the wait at an obstacle.
    pub fn retry_now(&mut self) {
        if self.halt.is_some() {
            self.wait_until(Instant::now());
        }
    }

    fn halt(&mut self, failure: Failure) {
        let failures = self.halt.as_ref().map_or(1, |halt| halt.failures.saturating_add(1));
        let next_try = Instant::now() + self.worker.policy.retry.delay(failures, &failure);
        self.halt = Some(Halt { failure, failures, next_try });
        self.worker.monitor.metrics.count_retry();
        self.wait_until(next_try);
    }

    fn wait_until(&mut self, at: Instant) {
        self.delay = Some(sleep_until(at).map(|()| Ok(Outcome::Elapsed)).boxed());
    }

    /// Queues the ends of the partitions that are not read, and the transaction markers in which others end. Such a
    /// partition would otherwise never count as caught up.
    pub fn queue_ends(&mut self, window: &Window) {
        let is_same_topic = |partition: &Partition, extent: &Extent| {
            window.queue_of(partition).is_some_and(|queue| window.queues()[queue].read.topic == extent.topic)
        };
        let unread = self.unread.extents().into_iter().filter(|(partition, extent)| is_same_topic(partition, extent));
        let unread = unread.map(|(partition, extent)| (partition, extent.end, extent.leader_epoch, Stage::Unread));
        let markers = self.reader.positions().into_iter().map(|(it, at)| (it, at.offset, at.leader_epoch, Stage::Hole));
        let mut waiting: BTreeSet<_> = self.fetched.iter().map(|item| item.origin().partition.clone()).collect();
        for (partition, end, leader_epoch, stage) in unread.chain(markers) {
            let last = Offset(end.0 - 1);
            if window.queue_awaiting(&partition, last).is_some() && waiting.insert(partition.clone()) {
                self.fetched.push_back(Item::End(partition.at(last), leader_epoch, stage));
            }
        }
    }

    pub fn pause_partitions(&mut self, window: &Window, pressure: Pressure) -> Result<(), Failure> {
        let (reader, buffer) = (self.reader.as_mut(), self.worker.policy.buffer_bytes);
        match self.transaction_intake {
            Some(_) => self.paused.limit_each(reader, window, buffer),
            None => {
                self.unread.leave(&self.intake.unwanted_topics, reader, window)?;
                self.paused.limit_crowding(reader, (window, buffer), pressure, &self.unread)
            }
        }
    }
}
