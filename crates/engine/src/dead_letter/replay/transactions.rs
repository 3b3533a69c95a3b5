//! The letters of a transaction that a stream sink has refused. They are replayed together, as its message.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use deltafan_core::Failure;

use super::outcomes::{Outcomes, index_of};
use crate::dead_letter::entry::RowId;
use crate::dead_letter::resolution::Action;
use crate::dead_letter::{DeadLetterQueue, LetterEntry, LetterId};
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

/// Where a transaction's replay begins.
pub struct Beginning {
    pub part: u32,
    /// The letters of parts that the sink has since delivered, and those of second copies of a change.
    pub left_out: HashSet<LetterId>,
}

/// By a transaction's id, its beginning, or why it cannot be replayed.
pub type Beginnings = BTreeMap<String, Result<Beginning, Failure>>;

pub fn beginnings(dlq: &DeadLetterQueue<'_>, sink: &str) -> Beginnings {
    let mut letters = BTreeMap::<_, Vec<_>>::new();
    for entry in dlq.entries.iter().filter(|entry| *entry.sink == *sink) {
        entry.transaction_id().into_iter().for_each(|id| letters.entry(id).or_default().push(entry));
    }
    let incomplete = |id| {
        Failure::rejected("incomplete_transaction", format!("only some changes of transaction {id} are letters"))
            .with_fix("let the sink catch up; if they stay so, it has delivered the transaction, so discard them")
    };
    letters.into_iter().map(|(id, letters)| (id.into(), beginning(&letters).ok_or_else(|| incomplete(id)))).collect()
}

/// A sink that was interrupted while it wrote a transaction's letters tries that again, and may then get further.
/// The letters of one try agree in their `first`, and a replay takes those of the furthest try that is whole.
///
/// None may be, since a process that has lost its partitions can still write its letters over its successor's. Tries
/// may order the changes differently, so no letter is then known to be delivered, and all are taken.
fn beginning(letters: &[&LetterEntry]) -> Option<Beginning> {
    let mut placed = Vec::from_iter(letters.iter().filter_map(|&entry| Some((place_of(entry)?, entry))));
    let unplaced = letters.len() - placed.len();
    if placed.is_empty() {
        return Some(Beginning { part: 1, left_out: HashSet::new() });
    }
    placed.sort_by_key(|(place, entry)| (place.first, place.index, Reverse(entry.stored.offset)));
    let mut tries = placed.chunk_by(|(a, _), (b, _)| a.first == b.first).rev().chain([&placed[..]]);
    tries.find_map(|taken| {
        let (head, _) = taken.first().filter(|(head, _)| head.index <= head.first + unplaced)?;
        let changes = taken.iter().find_map(|(place, _)| place.changes)?;
        let members = without_copies(taken);
        let left_out = placed.iter().map(|(_, entry)| entry.id).filter(|id| !members.contains(id)).collect();
        (changes <= head.first + members.len() + unplaced).then_some(Beginning { part: head.part, left_out })
    })
}

/// Two tries may take different copies of a keyless change that the connector has sent again.
fn without_copies(letters: &[(PlaceInMessage, &LetterEntry)]) -> HashSet<LetterId> {
    let mut seen = HashSet::new();
    let is_first = |(place, entry): &&(PlaceInMessage, &LetterEntry)| {
        let change = entry.change_summary.as_ref().filter(|_| matches!(entry.row, RowId::Keyless(_)));
        change.is_none_or(|it| it.position.is_none() || seen.insert((place.index, it.table.clone(), it.position)))
    };
    letters.iter().filter(is_first).map(|(_, entry)| entry.id).collect()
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
