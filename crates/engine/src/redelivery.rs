//! Sends a stream sink the changes that a search finds, as a session of the delivery loop beside the running sink.

use std::collections::{HashMap, VecDeque};
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use deltafan_core::{Change, Destination, Failure, Origin, Partition, Record};
use futures_util::future::{self, BoxFuture, FutureExt};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use crate::SinkSpec;
use crate::dead_letter::LetterEntry;
use crate::delivery::{
    Added, Carryover, Input, MessageWriter, Monitor, Order, OutageLimit, Outcome, PendingLetter, ProgressUpdate,
    RowSchedule, Session, Window,
};
use crate::search::{Search, SinkView, Verdict};

/// How many changes are taken from the search at a time.
const READ_AHEAD: usize = 64;

#[derive(Debug, Default)]
pub struct Redelivered {
    pub delivered: u64,
    /// Left out by the sink's rules.
    pub filtered: u64,
    /// Left out as letters that are open or were discarded.
    pub dead_letters: u64,
    pub failed: u64,
    /// Why it ended early.
    pub stopped: Option<Failure>,
}

/// Hears of each change that cannot be delivered.
type Observer<'a> = &'a (dyn Fn(&Origin, &Failure) + Sync);

/// `letters` are the sink's, by their records. With `dry_run`, all that would be sent counts as delivered.
pub async fn redeliver(
    (sink, view): (&SinkSpec, SinkView),
    (search, partitions): (Search, Vec<Partition>),
    letters: &HashMap<&Origin, &LetterEntry>,
    dry_run: bool,
    observer: Observer<'_>,
) -> Redelivered {
    let [filtered, dead_letters, failed] = <[AtomicU64; 3]>::default();
    let count = |counter: &AtomicU64| _ = counter.fetch_add(1, Ordering::Relaxed);
    let fail = |at: &Origin, failure: &Failure| {
        count(&failed);
        // A destination's own words may quote what the sink's rules hide.
        observer(at, &Failure { detail: None, ..failure.clone() });
    };
    let next = async |(mut search, mut view): (Search, SinkView)| {
        while let Some(found) = search.next().await? {
            if letters.get(&found.record.origin).is_some_and(|letter| letter.is_open() || letter.is_discarded()) {
                count(&dead_letters);
                continue;
            }
            match view.verdict(&found).await? {
                Verdict::Takes(change) => return Ok(Some(((found.record, change), (search, view)))),
                Verdict::Filtered(_) => count(&filtered),
                Verdict::Refuses(failure) => fail(&found.record.origin, &failure),
                Verdict::Resent => {}
            }
        }
        Ok(None)
    };
    let changes = stream::try_unfold((search, view), |state| next(state)).boxed();
    let monitor = Arc::<Monitor>::default();
    let (delivered, stopped) = match dry_run {
        true => changes
            .try_fold(0, |count, _| future::ok(count + 1))
            .await
            .map_or_else(|why| (0, Some(why)), |it| (it, None)),
        false => {
            let stopped = send(sink, (changes, partitions), &monitor, &fail).await.err();
            (monitor.metrics.of(Outcome::Delivered), stopped)
        }
    };
    let [filtered, dead_letters, failed] = [&filtered, &dead_letters, &failed].map(|it| it.load(Ordering::Relaxed));
    Redelivered { delivered, filtered, dead_letters, failed, stopped }
}

type Item = Result<(Record, Box<Change>), Failure>;

async fn send(
    sink: &SinkSpec,
    (changes, partitions): (BoxStream<'_, Item>, Vec<Partition>),
    monitor: &Arc<Monitor>,
    observer: Observer<'_>,
) -> Result<(), Failure> {
    let Destination::Stream(stream) = sink.destination.clone()? else {
        return Err(Failure::blocked("internal", "only a stream sink takes changes again"));
    };
    stream.prepare().await?;
    let writer = Arc::new(MessageWriter { sink: stream, encoder: sink.encoder, is_replay: true, holds: None });
    let input = SearchInput {
        changes: changes.ready_chunks(READ_AHEAD).boxed(),
        ready: VecDeque::new(),
        has_ended: false,
        buffer_bytes: sink.policy.buffer_bytes,
        observer,
    };
    let window = Window::without_positions(partitions.into_iter(), monitor.clone());
    let (policy, mut carryover) = (sink.policy.for_command(), Carryover::new(monitor));
    let parts = (input, window, Box::new(RowSchedule::new(writer, Order::ByPartition)) as _);
    Session::new(parts, &policy, monitor, &mut carryover).run(pending(), pending()).await.0.into_result()
}

struct SearchInput<'a> {
    changes: BoxStream<'a, Vec<Item>>,
    /// Found, but not yet in the window.
    ready: VecDeque<Item>,
    has_ended: bool,
    buffer_bytes: usize,
    observer: Observer<'a>,
}

impl Input for SearchInput<'_> {
    const OUTAGE_LIMIT: OutageLimit = OutageLimit::MaxAttempts;

    fn has_room(&self, window: &Window) -> bool {
        !self.has_ended && window.bytes() < self.buffer_bytes
    }

    async fn ready(&mut self) -> Result<(), Failure> {
        if self.ready.is_empty() {
            let next = self.changes.next().await;
            self.has_ended = next.is_none();
            self.ready.extend(next.into_iter().flatten());
        }
        match self.ready.front() {
            Some(Err(failure)) => Err(failure.clone()),
            _ => Ok(()),
        }
    }

    fn add(&mut self, window: &mut Window) -> Option<Added> {
        let has_room = self.has_room(window);
        let (record, change) = self.ready.pop_front_if(|next| has_room && next.is_ok())?.ok()?;
        let queue = window.queue_of(&record.origin.partition)?;
        Some(Added::Change(window.push(queue, &record, ProgressUpdate::default(), Some(*change))))
    }

    fn is_exhausted(&self) -> bool {
        self.has_ended
    }

    /// The record stays in its topic, and the same command sends it again.
    fn dead_letter(&mut self, entry: &PendingLetter, window: &Window) -> BoxFuture<'static, Result<(), Failure>> {
        (self.observer)(&window.origin(entry.slot), &entry.failure);
        future::ok(()).boxed()
    }
}
