//! Sends a stream sink its transactions strictly one after another, each as one message or in numbered parts.
//!
//! A message's first change stands for it in the failure policy. Once any change of a transaction is a dead letter, all
//! of its changes that are not delivered become letters too. Changes of no transaction, such as a snapshot's rows, go
//! between the transactions, by a row schedule.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use deltafan_core::{Class, Failure, Message, Op, StreamLimits, code};
use futures_util::future::{self, BoxFuture, FutureExt};

use super::transaction_part::{Part, PartBuilder};
use super::writer::{MessageWriter, write_as_one};
use super::{Next, Order, Permit, RowSchedule, Schedule, WriteResult, Writer};
use crate::delivery::window::{Arrival, Slot, Stage, Window};
use crate::ports::Hold;

pub struct OrderedMessages {
    writer: Arc<dyn Writer>,
    rows: RowSchedule,
    /// The entries that are with the row schedule.
    with_rows: BTreeSet<Slot>,
    queue: VecDeque<Item>,
    parts: PartBuilder,
    /// How many parts the write in flight has.
    in_flight: usize,
    /// How many may share a batch. Halving it isolates one that is refused.
    max_parts: usize,
}

enum Item {
    Rows(Vec<Slot>),
    Truncate(Slot),
    Part(Part),
}

impl OrderedMessages {
    pub fn new(writer: Arc<dyn Writer>, part_bytes: usize) -> Self {
        Self {
            rows: RowSchedule::new(writer.clone(), Order::ByArrival),
            with_rows: BTreeSet::new(),
            queue: VecDeque::new(),
            parts: PartBuilder::new(part_bytes),
            in_flight: 0,
            max_parts: parts_per_write(writer.limits()),
            writer,
        }
    }

    /// How many transactions one write can take.
    pub fn transactions_per_write(&self) -> usize {
        parts_per_write(self.writer.limits())
    }

    /// Whether all is settled but the beginning of a transaction's next part.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.with_rows.is_empty()
    }

    /// Adds a change that is sent as a plain message.
    pub fn push_alone(&mut self, slot: Slot, window: &Window) {
        match self.queue.back_mut() {
            _ if window[slot].change.as_ref().is_some_and(|it| it.op == Op::Truncate) => {
                self.queue.push_back(Item::Truncate(slot));
            }
            Some(Item::Rows(slots)) => slots.push(slot),
            _ => self.queue.push_back(Item::Rows(vec![slot])),
        }
    }

    /// Adds the next change of a transaction, which is ready or a dead letter. Its parts count from `first_part`.
    pub fn push_member(&mut self, slot: Slot, (transaction, first_part): (&str, u32), window: &Window) {
        let change = window[slot].change.clone().filter(|_| window[slot].stage == Stage::Ready);
        let message = change.zip(self.writer.stream()).map(|(change, stream)| stream.encode(change));
        let finished = self.parts.push((transaction, first_part), (slot, window.origin(slot)), message);
        self.queue.extend(finished.map(Item::Part));
    }

    pub fn end_transaction(&mut self) {
        self.queue.extend(self.parts.finish().map(Item::Part));
    }

    /// Gives the row schedule the plain messages that are next.
    fn begin_rows(&mut self, window: &Window) {
        let slots = match self.queue.pop_front_if(|item| !matches!(item, Item::Part(_))) {
            Some(Item::Rows(slots)) => slots,
            Some(Item::Truncate(slot)) => vec![slot],
            _ => return,
        };
        for slot in slots {
            self.rows.admit_alone(slot, window);
            self.with_rows.insert(slot);
        }
    }

    fn next_parts(&mut self, window: &mut Window) -> Next {
        let Some(Item::Part(part)) = self.queue.front_mut().filter(|_| self.in_flight == 0) else {
            return Next::Nothing;
        };
        if part.slots().any(|slot| window[slot].stage == Stage::Pending) {
            return Next::Nothing;
        }
        part.prepare_letters(window);
        if let Some(letters) = letters_of(part, &*self.writer, window) {
            return Next::Held(letters);
        }
        if let Some(at) = self.rows.rate_limit.not_before() {
            return Next::NotBefore(at);
        }
        let Some(stream) = self.writer.stream() else { return Next::Nothing };
        let is_sound = |part: &&Part| letters_of(part, &*self.writer, window).is_none();
        let parts = self.queue.iter().map_while(|item| if let Item::Part(part) = item { Some(part) } else { None });
        let parts = parts.take(self.max_parts).take_while(is_sound);
        let (count, sent) = send(stream, parts.clone().map(|part| part.message(stream.encoder)));
        let slots: Vec<_> = parts.take(count).flat_map(Part::slots).collect();
        self.in_flight = count;
        self.rows.rate_limit.start_call();

        let lead = slots.first().copied().filter(|_| count == 1);
        let result = move |sent: Result<(), Failure>| match (sent, lead) {
            (Ok(()), _) => WriteResult::Written(Vec::new()),
            (Err(failure), Some(lead)) => WriteResult::RolledBack(vec![(lead, failure)]),
            (Err(failure), None) if failure.class == Class::Outage => WriteResult::Failed(None, failure),
            (Err(_), None) => WriteResult::RolledBack(Vec::new()),
        };
        Next::Write(write_as_one(self.writer.clone(), slots, sent, result))
    }

    /// A change of the first part has become a letter.
    fn note_letter(&mut self, slot: Slot) {
        let Some(Item::Part(part)) = self.queue.front_mut() else { return };
        part.note_letter(slot);
        while let Some(Item::Part(done)) =
            self.queue.pop_front_if(|item| matches!(item, Item::Part(part) if part.slots().next().is_none()))
        {
            let next =
                self.queue.iter_mut().find_map(|item| if let Item::Part(part) = item { Some(part) } else { None });
            next.or(self.parts.unfinished()).into_iter().for_each(|next| next.follow_letters_of(&done));
        }
    }
}

fn parts_per_write(limits: StreamLimits) -> usize {
    limits.as_one.map_or(1, |_| limits.batch.get())
}

/// The entries of a part that are to become letters, if it is not to be sent.
fn letters_of(part: &Part, writer: &dyn Writer, window: &Window) -> Option<Vec<(Slot, Failure)>> {
    if let Some(cause) = part.cause() {
        let message =
            format!("its transaction {} is not delivered, because of the record at {cause}", part.transaction);
        let failure =
            Failure::rejected(code::TRANSACTION_REFUSED, message).with_fix("mend the cause that its letter names");
        return Some(part.slots().map(|slot| (slot, failure.clone())).collect());
    }
    let held = |slot| if let Hold::Letter(failure) = writer.hold(slot, window)? { Some((slot, failure)) } else { None };
    part.unencodable().or_else(|| part.slots().find_map(held)).map(|first| vec![first])
}

/// Sends the first message, and as many more as share a batch with it. Returns how many that is.
fn send(
    stream: &MessageWriter,
    mut messages: impl Iterator<Item = Result<Message, Failure>>,
) -> (usize, BoxFuture<'static, Result<(), Failure>>) {
    let first = match messages.next().unwrap_or_else(|| Err(Failure::blocked("internal", "there is nothing to send"))) {
        Ok(message) => message,
        Err(failure) => return (1, future::err(failure).boxed()),
    };
    let sink = stream.sink.clone();
    let Some((limits, mut batch)) = sink.limits().as_one.zip(sink.clone().begin_batch()) else {
        let unanswered = || Err(Failure::blocked("internal", "the sink did not answer for every message"));
        return (1, async move { sink.send(&[first]).await.pop().unwrap_or_else(unanswered) }.boxed());
    };
    if let Err(failure) = batch.push(&first, limits.bytes) {
        return (1, future::err(failure).boxed());
    }
    let more = messages.map_while(Result::ok).take_while(|next| batch.push(next, limits.bytes) == Ok(true)).count();
    (1 + more, batch.send())
}

/// The permit's limit is of no use here, as a transaction's entries arrive in any order.
impl Schedule for OrderedMessages {
    fn is_transactional(&self) -> bool {
        false
    }

    fn retry(&mut self, slot: Slot, window: &Window) {
        if self.with_rows.contains(&slot) {
            self.rows.retry(slot, window);
        }
    }

    /// Only for an entry that was ready when it was added.
    fn settle(&mut self, slot: Slot, window: &mut Window) {
        if self.with_rows.remove(&slot) {
            return self.rows.settle(slot, window);
        }
        if self.in_flight == 0 {
            self.note_letter(slot);
        }
        window.release(slot);
    }

    fn next(&mut self, window: &mut Window, permit: Permit) -> Next {
        if self.with_rows.is_empty() {
            self.begin_rows(window);
        }
        if self.with_rows.is_empty() {
            return self.next_parts(window);
        }
        self.rows.next(window, Permit { up_to: Arrival(u64::MAX), is_ending: false, ..permit })
    }

    fn regroup(&mut self, slots: Vec<Slot>, is_split: bool, window: &mut Window) -> Vec<(Slot, usize)> {
        self.rows.regroup(slots, is_split, window)
    }

    fn finish(&mut self, took_effect: bool, window: &mut Window) {
        match std::mem::take(&mut self.in_flight) {
            0 => self.rows.finish(took_effect, window),
            parts if took_effect => {
                self.queue.drain(..parts);
                self.max_parts = self.max_parts.saturating_mul(2).min(self.transactions_per_write());
            }
            parts => self.max_parts = parts.div_ceil(2),
        }
    }
}
