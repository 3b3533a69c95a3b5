//! Sends a stream sink the changes that a search finds, as a session of the delivery loop beside the running sink.

use std::collections::{BTreeMap, VecDeque};
use std::future::pending;
use std::sync::{Arc, Mutex, PoisonError};

use deltafan_core::{Change, Destination, Failure, Op, Origin, Partition, Record};
use futures_util::future::{self, BoxFuture, FutureExt};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::Serialize;

use crate::SinkSpec;
use crate::delivery::{
    Added, Carryover, Input, MessageWriter, Monitor, Order, OutageLimit, Outcome, PendingLetter, ProgressUpdate,
    RowSchedule, Session, Window,
};
use crate::search::{Search, SinkView, Verdict};

/// How many changes are taken from the search at a time.
const READ_AHEAD: usize = 64;

#[derive(Debug, Default, Serialize)]
pub struct Redelivered {
    pub delivered: u64,
    pub failed: u64,
    /// By reason.
    pub left_out: BTreeMap<&'static str, u64>,
    /// Why it ended early.
    #[serde(skip)]
    pub stopped: Option<Failure>,
}

/// Hears of each change that cannot be delivered.
type Observer<'a> = &'a (dyn Fn(&Origin, &Failure) + Sync);

/// `withheld` gives the reason why a record is not to be sent. With `dry_run`, all else counts as delivered.
pub async fn redeliver(
    (sink, view): (&SinkSpec, SinkView),
    (search, partitions): (Search, Vec<Partition>),
    withheld: &(dyn Fn(&Origin) -> Option<&'static str> + Sync),
    dry_run: bool,
    observer: Observer<'_>,
) -> Redelivered {
    let counts = Mutex::new(Redelivered::default());
    let counts = || counts.lock().unwrap_or_else(PoisonError::into_inner);
    let leave_out = |reason| *counts().left_out.entry(reason).or_default() += 1;
    let fail = |at: &Origin, failure: &Failure| {
        counts().failed += 1;
        observer(at, failure);
    };
    let next = async |(mut search, mut view): (Search, SinkView)| {
        while let Some(found) = search.next().await? {
            match (view.verdict(&found).await?, withheld(&found.record.origin)) {
                (Verdict::Resent, _) => {}
                (Verdict::Filtered(_), _) => leave_out("filtered"),
                (_, Some(reason)) => leave_out(reason),
                // It would take the table's newer rows from the receiver.
                (Verdict::Takes(change), None) if change.op == Op::Truncate => leave_out("truncate"),
                (Verdict::Takes(change), None) => return Ok(Some(((found.record, change), (search, view)))),
                (Verdict::Refuses(failure), None) => fail(&found.record.origin, &failure),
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
    Redelivered { delivered, stopped, ..std::mem::take(&mut counts()) }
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
