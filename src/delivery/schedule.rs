//! How a session asks what to write next, whatever the kind of sink.

use deltafan_core::Failure;
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::window::{Arrival, Slot, Window};

/// Keeps the order that a sink needs, and decides when a settled entry may be passed.
pub trait Schedule: Send {
    /// An entry with a change was added.
    fn admit(&mut self, slot: Slot, window: &Window);

    /// An entry that failed is ready again.
    fn retry(&mut self, slot: Slot, window: &Window);

    /// An entry was settled, or was added as settled.
    fn settle(&mut self, slot: Slot, window: &mut Window);

    fn next(&mut self, window: &Window, permit: Permit) -> Next;

    /// A write has ended and its entries are in their new stages.
    fn finish(&mut self, took_effect: bool, window: &mut Window);
}

/// What may be written now.
#[derive(Clone, Copy, Debug)]
pub struct Permit {
    /// No entry that arrived later than this.
    pub up_to: Arrival,
    /// The write is a look at whether an outage is over.
    pub probe: bool,
    /// Dead letters are on their way.
    pub posting: bool,
}

pub enum Next {
    Write(Write),
    NotBefore(Instant),
    Nothing,
}

pub struct Write {
    /// The entries whose changes are written.
    pub slots: Vec<Slot>,
    pub call: BoxFuture<'static, Report>,
}

pub enum Report {
    /// All were delivered but those listed.
    Written(Vec<(Slot, Failure)>),
    /// None was delivered, because of those listed.
    RolledBack(Vec<(Slot, Failure)>),
    /// None is known to be delivered, through no fault of any one.
    Failed(Failure),
    /// The sink is not where the window thinks it is.
    Stale,
}
