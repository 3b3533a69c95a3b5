//! Cuts a transaction's changes into the parts that are each sent as one message.

use deltafan_core::{Encoder, Failure, Message, Origin, TransactionPart};

use crate::delivery::transactions::PlaceInMessage;
use crate::delivery::window::{Slot, Window};

/// More than a transaction's message has besides its changes.
const OVERHEAD_BYTES: usize = 512;

pub struct Part {
    pub transaction: String,
    number: u32,
    is_last: bool,
    members: Vec<Member>,
    bytes: usize,
    /// The first record of the transaction that is a dead letter.
    cause: Option<Origin>,
    /// The index of its first change in the transaction, and that of the first change that is not delivered.
    offset: usize,
    first_undelivered: usize,
}

struct Member {
    slot: Slot,
    origin: Origin,
    /// `None` once it is a dead letter.
    message: Option<Result<Message, Failure>>,
}

pub struct PartBuilder {
    max_bytes: usize,
    /// It is finished only by what follows it, so a transaction's last part is never empty.
    unfinished: Option<Part>,
}

impl PartBuilder {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, unfinished: None }
    }

    /// Adds a change, which has no message if it is a letter. Returns the part that this has finished.
    pub fn push(
        &mut self,
        (transaction, first_part): (&str, u32),
        (slot, origin): (Slot, Origin),
        message: Option<Result<Message, Failure>>,
    ) -> Option<Part> {
        let bytes: usize = message.iter().flatten().map(|message| message.body.len() + ",".len()).sum();
        let is_full = |part: &Part| bytes > 0 && part.bytes > 0 && part.bytes + bytes + OVERHEAD_BYTES > self.max_bytes;
        let (finished, (number, offset)) = match &self.unfinished {
            Some(part) if part.transaction != transaction => (self.finish(), (first_part, 0)),
            Some(part) if is_full(part) => {
                let next = (part.number + 1, part.offset + part.members.len());
                (self.unfinished.take(), next)
            }
            _ => (None, (first_part, 0)),
        };
        let part = self.unfinished.get_or_insert_with(|| Part {
            transaction: transaction.into(),
            number,
            is_last: false,
            members: Vec::new(),
            bytes: 0,
            cause: None,
            offset,
            first_undelivered: offset,
        });
        if message.is_none() {
            part.cause.get_or_insert_with(|| origin.clone());
        }
        part.members.push(Member { slot, origin, message });
        part.bytes += bytes;
        finished
    }

    /// The transaction's last part, unless all of its changes are letters already.
    pub fn finish(&mut self) -> Option<Part> {
        self.unfinished.take().filter(|part| part.slots().next().is_some()).map(|part| Part { is_last: true, ..part })
    }

    pub fn unfinished(&mut self) -> Option<&mut Part> {
        self.unfinished.as_mut()
    }
}

impl Part {
    /// The entries that are not letters.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.members.iter().filter(|member| member.message.is_some()).map(|member| member.slot)
    }

    pub fn cause(&self) -> Option<&Origin> {
        self.cause.as_ref()
    }

    pub fn unencodable(&self) -> Option<(Slot, Failure)> {
        self.members.iter().find_map(|member| Some((member.slot, member.message.as_ref()?.as_ref().err()?.clone())))
    }

    pub fn message(&self, encoder: Encoder) -> Result<Message, Failure> {
        let changes: Vec<_> =
            self.members.iter().filter_map(|member| member.message.clone()).collect::<Result<_, _>>()?;
        let part =
            TransactionPart { id: &self.transaction, number: self.number, is_last: self.is_last, changes: &changes };
        encoder.encode_transaction(&part)
    }

    /// Gives each entry what its letter would have to say for a replay to make this message again.
    pub fn prepare_letters(&self, window: &mut Window) {
        let changes = self.is_last.then_some(self.offset + self.members.len());
        for (member, index) in self.members.iter().zip(self.offset..).filter(|(it, _)| it.message.is_some()) {
            if let Some(info) = &mut window[member.slot].transaction_info {
                info.place = Some(PlaceInMessage { part: self.number, index, first: self.first_undelivered, changes });
            }
        }
    }

    pub fn note_letter(&mut self, slot: Slot) {
        if let Some(member) = self.members.iter_mut().find(|member| member.slot == slot) {
            member.message = None;
            self.cause.get_or_insert_with(|| member.origin.clone());
        }
    }

    /// The part before this one has become letters.
    pub fn follow_letters_of(&mut self, earlier: &Self) {
        if !earlier.is_last {
            self.cause.clone_from(&earlier.cause);
            self.first_undelivered = earlier.first_undelivered;
        }
    }
}
