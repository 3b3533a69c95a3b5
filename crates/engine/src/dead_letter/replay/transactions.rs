//! The letters of a transaction that a stream sink has refused. They are replayed together, as its message.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use deltafan_core::Failure;

use super::outcomes::{Outcomes, index_of};
use crate::dead_letter::resolution::Action;
use crate::dead_letter::{DeadLetterQueue, LetterEntry};
use crate::delivery::{Next, OrderedMessages, Permit, PlaceInMessage, Schedule, Slot, Stage, Window};

/// Adds the other letters of the chosen ones' transactions. Those that were delivered come again, as a replay may
/// have been interrupted while it noted that, and a part of a message must not pass for the whole.
pub fn completed<'e>(dlq: &'e DeadLetterQueue<'_>, mut chosen: Vec<&'e LetterEntry>) -> Vec<&'e LetterEntry> {
    let keeps_transactions =
        |entry: &LetterEntry| dlq.pipeline.sink(&entry.sink).is_some_and(|it| it.sends_transactions());
    let name_of = |entry: &'e LetterEntry| Some((&entry.sink, entry.transaction_id()?));
    let transactions: HashSet<_> =
        chosen.extract_if(.., |it| name_of(it).is_some() && keeps_transactions(it)).filter_map(name_of).collect();
    let is_due = |entry: &LetterEntry| entry.resolution.as_ref().is_none_or(|it| it.action == Action::Delivered);
    chosen.extend(
        dlq.entries.iter().filter(|it| is_due(it) && name_of(it).is_some_and(|name| transactions.contains(&name))),
    );
    chosen
}

/// Brings each transaction's letters to where its first one is, in the order of its message.
pub fn gathered(letters: Vec<&LetterEntry>) -> Vec<&LetterEntry> {
    let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
    for entry in letters {
        let place = entry.transaction_id().map_or(groups.len(), |id| *places.entry(id).or_insert(groups.len()));
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(entry);
    }
    groups.into_iter().flat_map(in_message_order).collect()
}

/// A letter that does not know its place takes the first that is free.
fn in_message_order(letters: Vec<&LetterEntry>) -> Vec<&LetterEntry> {
    let taken: HashSet<_> = letters.iter().filter_map(|entry| place_of(entry)).map(|place| place.index).collect();
    let first = letters.iter().filter_map(|entry| place_of(entry)).map(|place| place.first).max().unwrap_or(0);
    let mut free = (first..).filter(|index| !taken.contains(index));
    let mut placed: Vec<_> =
        letters.into_iter().map(|it| (place_of(it).map(|at| at.index).or_else(|| free.next()), it)).collect();
    placed.sort_by_key(|(index, _)| *index);
    placed.into_iter().map(|(_, entry)| entry).collect()
}

pub fn place_of(entry: &LetterEntry) -> Option<PlaceInMessage> {
    entry.transaction.as_ref()?.place
}

/// By a transaction's id, the place at which its replay begins, or why it cannot be replayed.
pub type Beginnings = BTreeMap<String, Result<PlaceInMessage, Failure>>;

/// A sink that was interrupted while it wrote a transaction's letters tries that again, and may then get further.
/// The letters of one try agree in their `first`.
pub fn beginnings(dlq: &DeadLetterQueue<'_>, sink: &str) -> Beginnings {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for entry in dlq.entries.iter().filter(|entry| *entry.sink == *sink) {
        entry.transaction_id().into_iter().for_each(|id| places.entry(id).or_default().push(place_of(entry)));
    }
    let beginning = |(id, places): (&str, Vec<Option<PlaceInMessage>>)| {
        let known = || places.iter().flatten().copied();
        let is_whole = |last: &PlaceInMessage| {
            let letters = places.iter().filter(|place| place.is_none_or(|it| it.first == last.first)).count();
            last.changes.is_some_and(|changes| changes <= last.first + letters)
        };
        let lasts = BTreeMap::from_iter(known().filter(|it| it.changes.is_some()).map(|it| (it.first, it)));
        let first = lasts.into_values().rfind(is_whole).map(|last| last.first);
        let unplaced =
            known().next().is_none().then_some(PlaceInMessage { part: 1, index: 0, first: 0, changes: None });
        let beginning = known().filter(|it| Some(it.first) == first).min_by_key(|it| it.index).or(unplaced);
        let incomplete = || {
            Failure::rejected("incomplete_transaction", format!("only some changes of transaction {id} are letters"))
                .with_fix("let the sink catch up; if they stay so, it has delivered the transaction, so discard them")
        };
        (id.to_owned(), beginning.ok_or_else(incomplete))
    };
    places.into_iter().map(beginning).collect()
}

/// The schedule of a replay to a sink that sends transactions.
pub struct TransactionReplay {
    pub outcomes: Arc<Outcomes>,
    pub messages: OrderedMessages,
}

impl TransactionReplay {
    /// Takes in each letter once, in order. One that is left out is no part of the message.
    fn add(&mut self, slot: Slot, window: &Window) {
        let index = index_of(slot);
        match self.outcomes.transaction_of(index) {
            Some(transaction) if window[slot].stage == Stage::Ready || self.outcomes.is_left_open(index) => {
                self.messages.push_member(slot, transaction, window);
            }
            None if window[slot].stage == Stage::Ready => self.messages.push_alone(slot, window),
            _ => {}
        }
        if !self.outcomes.continues_transaction(index + 1) {
            self.messages.end_transaction();
        }
    }
}

impl Schedule for TransactionReplay {
    fn is_transactional(&self) -> bool {
        false
    }

    fn admit(&mut self, slot: Slot, window: &Window) {
        self.add(slot, window);
    }

    fn retry(&mut self, slot: Slot, window: &Window) {
        self.messages.retry(slot, window);
    }

    fn settle(&mut self, slot: Slot, window: &mut Window) {
        if window[slot].stage == Stage::Hole {
            self.add(slot, window);
            window.release(slot);
        } else {
            self.messages.settle(slot, window);
        }
    }

    fn next(&mut self, window: &mut Window, permit: Permit) -> Next {
        if permit.is_ending { Next::Nothing } else { self.messages.next(window, permit) }
    }

    fn regroup(&mut self, slots: Vec<Slot>, is_split: bool, window: &mut Window) -> Vec<(Slot, usize)> {
        self.messages.regroup(slots, is_split, window)
    }

    fn finish(&mut self, took_effect: bool, window: &mut Window) {
        self.messages.finish(took_effect, window);
    }
}
