//! How a session asks what to write next, whatever the kind of sink.

mod batch_builder;
mod batches;
mod next_batch;
mod ordered;
mod rate_limit;
mod ready;
mod row_queues;
mod rows;
mod transaction_part;
mod writer;

use deltafan_core::{Failure, Origin};
use futures_util::future::BoxFuture;
use tokio::time::Instant;

pub use self::batch_builder::{Applying, BatchBuilder, PendingBatch, TakenByQueue};
pub use self::batches::{BatchSchedule, source_order};
pub use self::ordered::OrderedMessages;
pub use self::ready::Order;
pub use self::rows::RowSchedule;
pub use self::writer::{MessageWriter, Writer};
use super::monitor::HotRow;
use super::window::{Arrival, Slot, Window};

/// Keeps the order that a sink needs, and decides when a settled entry may be passed.
pub trait Schedule: Send {
    /// Whether a write is a transaction that also stores the positions.
    fn is_transactional(&self) -> bool {
        true
    }

    /// Called first, with the empty window.
    fn begin(&mut self, _window: &mut Window) {}

    /// Whether it has a use for more entries now, as far as the buffer has room for them.
    fn wants_more(&self, _window: &Window) -> bool {
        true
    }

    /// An entry with a change was added.
    fn admit(&mut self, _slot: Slot, _window: &Window) {}

    /// An entry that failed is ready again.
    fn retry(&mut self, _slot: Slot, _window: &Window) {}

    /// An entry was settled, or was added as settled.
    fn settle(&mut self, _slot: Slot, _window: &mut Window) {}

    fn next(&mut self, window: &mut Window, permit: Permit) -> Next;

    /// A [`WriteResult::Batch`] has failed, and is to be sent again whole or in halves. Returns the entry that leads
    /// each of those, with its size. The other entries stay pending.
    fn regroup(&mut self, _slots: Vec<Slot>, _is_split: bool, _window: &mut Window) -> Vec<(Slot, usize)> {
        Vec::new()
    }

    /// A write has ended and its entries are in their new stages.
    fn finish(&mut self, took_effect: bool, window: &mut Window);

    /// Called a few times a second.
    fn tick(&mut self) {}

    /// The buffer is short. If all rows in it are waiting, frees what it can for the records behind them.
    fn make_room(&mut self, _window: &mut Window, _buffer: usize) {}

    /// The entries that [`make_room`](Self::make_room) has evicted and that are needed now. Each is named once, and
    /// comes back by [`retry`](Self::retry).
    fn take_unread(&mut self, _window: &Window, _buffer: usize) -> Vec<Slot> {
        Vec::new()
    }

    fn hot_row(&self, _window: &Window) -> Option<HotRow> {
        None
    }

    /// Why there is nothing to write although the window has entries, and Kafka has nothing that would help.
    fn stall(&self) -> Option<&Stall> {
        None
    }
}

pub struct Stall {
    pub failure: Failure,
    pub at: Origin,
    /// Whether it has lasted long enough to be news.
    pub is_overdue: bool,
}

/// What may be written now.
#[derive(Clone, Copy, Debug)]
pub struct Permit {
    /// No entry that arrived later than this.
    pub up_to: Arrival,
    /// The session is about to end, and only closes the gaps behind what it has delivered.
    pub is_ending: bool,
    /// The write is a look at whether an outage is over.
    pub probe: bool,
    /// Dead letters are on their way.
    pub writing_letters: bool,
    /// More entries may be added.
    pub is_reading: bool,
}

pub enum Next {
    Write(Write),
    /// It is these entries' turn, but they are to become dead letters without being written.
    Held(Vec<(Slot, Failure)>),
    NotBefore(Instant),
    Nothing,
}

pub struct Write {
    /// The entries whose changes are written.
    pub slots: Vec<Slot>,
    pub call: BoxFuture<'static, WriteResult>,
}

pub enum WriteResult {
    /// All were delivered but those listed.
    Written(Vec<(Slot, Failure)>),
    /// They were sent as one, and the destination does not say which it has failed on.
    Batch(Result<(), Failure>),
    /// None was delivered, because of those listed.
    RolledBack(Vec<(Slot, Failure)>),
    /// None is known to be delivered, and none is to be retried by itself. It may name the one that is at fault.
    Failed(Option<Slot>, Failure),
    /// The same, and earlier writes were undone too, so the partitions have to be read again.
    Lost(Option<Slot>, Failure),
    /// The sink is not where the window thinks it is.
    Stale,
}
