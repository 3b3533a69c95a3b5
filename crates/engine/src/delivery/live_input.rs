//! The source topics as a session's input: records are read, letters written, and offsets committed.

use deltafan_core::{Change, Failure, Record};
use futures_util::future::{BoxFuture, FutureExt};
use tokio::sync::watch;

use super::commits::Commits;
use super::compaction::CompactionGuard;
use super::failure_policy::{OutageLimit, PendingLetter};
use super::feed::Feed;
use super::input::{Added, Input, Obstacle, Pressure};
use super::intake::Intake;
use super::reread::{self, Reread};
use super::transactions::{LetterTransaction, TransactionIntake};
use super::window::{PartitionQueue, Slot, Window};
use super::worker::Worker;
use crate::ports::{Prefetch, Topics};

pub struct LiveInput<'a> {
    worker: &'a Worker,
    feed: Feed<'a>,
    commits: Commits,
    topics: watch::Receiver<Topics>,
}

impl<'a> LiveInput<'a> {
    /// Starts to read at the window's positions.
    pub fn new(
        worker: &'a Worker,
        intake: &'a mut Intake,
        transaction_intake: Option<TransactionIntake>,
        window: &Window,
    ) -> Result<Self, Failure> {
        let prefetch = if transaction_intake.is_some() { Prefetch::PerPartition } else { Prefetch::Shared };
        let reader = worker.log.read(window.positions(), prefetch)?;
        let guard = CompactionGuard::new(worker.log.clone(), &worker.name, window.queues().len());
        let feed = Feed::new(reader, guard, (intake, transaction_intake), worker);
        Ok(Self { worker, feed, commits: Commits::new(worker.group.clone()), topics: worker.log.topics() })
    }
}

impl Input for LiveInput<'_> {
    const OUTAGE_LIMIT: OutageLimit = OutageLimit::None;
    const CAN_REREAD: bool = true;

    fn has_room(&self, window: &Window) -> bool {
        self.feed.has_room(window)
    }

    async fn ready(&mut self) -> Result<(), Failure> {
        self.feed.ready().await
    }

    fn add(&mut self, window: &mut Window) -> Option<Added> {
        self.feed.add(window)
    }

    fn dead_letter(&mut self, entry: &PendingLetter, window: &Window) -> BoxFuture<'static, Result<(), Failure>> {
        let (mut record, PendingLetter { failure, attempts, .. }) = (window.record(entry.slot), entry.clone());
        if let (Some(record), Some(info), None) =
            (&mut record, &window[entry.slot].transaction_info, self.worker.destination.replica())
        {
            LetterTransaction::add_to(record, info);
        }
        let (writer, monitor) = (self.worker.letter_writer.clone(), self.worker.monitor.clone());
        let holds = self.worker.holds.clone();
        if let (Some(holds), Some(record)) = (&holds, &record) {
            holds.begin_letter(record, window[entry.slot].change.as_deref(), &failure);
        }
        let write = async move {
            let record = record.ok_or_else(|| Failure::blocked("internal", "a dead letter's record was not kept"))?;
            writer.write_letter(&record, &failure, attempts).await?;
            holds.inspect(|holds| holds.end_letter(&record.origin));
            monitor.dead_lettered(&failure, &record.origin, attempts);
            Ok(())
        };
        write.boxed()
    }

    fn obstacle(&self) -> Option<Obstacle<'_>> {
        self.feed.obstacle()
    }

    fn retry_now(&mut self) {
        self.feed.retry_now();
    }

    fn skip_request(&self, slot: Slot, window: &Window) -> Option<String> {
        self.worker.skips.find(&window.origin(slot), &|| window.record(slot))
    }

    fn share_room(&mut self, window: &Window, pressure: Pressure) -> Result<(), Failure> {
        self.feed.pause_partitions(window, pressure)
    }

    fn reread(&self, slots: &[Slot], window: &Window) -> BoxFuture<'static, Result<Reread, Failure>> {
        reread::fetch(self.worker.log.clone(), slots.iter().map(|&slot| (window.origin(slot), slot)).collect()).boxed()
    }

    fn decode_again(&mut self, record: &Record) -> Option<Change> {
        self.feed.decode_again(record)
    }

    /// Whether one of its topics was made again or has gained partitions.
    fn is_outdated(&mut self, window: &Window) -> bool {
        let topics = self.topics.borrow_and_update();
        let differs =
            |queue: &PartitionQueue| topics.0.get(&queue.partition.topic).is_some_and(|now| *now != queue.read.topic);
        topics.has_changed() && window.queues().iter().any(differs)
    }

    fn tick(&mut self, window: &Window, is_reading: bool) {
        if is_reading {
            self.feed.queue_ends(window);
            self.feed.look_for_skip();
        }
        self.worker.monitor.settled(Some(window.offsets()));
        self.worker.monitor.metrics.set_buffered(window.bytes());
        self.commits.advance(window);
    }

    async fn finish(&mut self, window: &Window) {
        self.worker.monitor.settled(Some(window.offsets()));
        self.commits.finish(window).await;
    }
}
