//! Order, batches, retries and positions: how records get to a sink.
//!
//! A `session` is the one delivery loop. Its `input` puts records into a `window`, a `schedule` chooses what to write
//! next, and the `failure_policy` decides what a failure means, by its class and by whose fault it is. The inputs are
//! the `live_input` here, a replay of dead letters, and a redelivery.
//!
//! A `worker` lives as long as its sink runs. Each time the group gives it partitions, it finds their `start_position`
//! and runs a session, which owns all that is in flight and is thrown away when the partitions go. `continuity` and
//! `compaction` notice records that went unread. The outside sees a worker only through its `monitor`.

mod commits;
mod compaction;
mod consecutive_letters;
mod continuity;
mod failure_policy;
mod feed;
mod input;
mod intake;
mod live_input;
mod metrics;
mod monitor;
mod paused_partitions;
mod policy;
mod progress;
mod reread;
pub(crate) mod resend;
mod retained_record;
mod schedule;
mod session;
mod start_position;
mod topic_lead;
mod transactions;
mod unread_partitions;
mod window;
mod worker;

pub use self::compaction::{is_from_ignored_topic, overtaken};
pub use self::continuity::{check_beginning, check_checkpoint, truncated, under_former_leaders};
pub(crate) use self::failure_policy::{OutageLimit, PendingLetter};
pub(crate) use self::input::{Added, Input, Pressure};
pub(crate) use self::intake::Admission;
pub use self::intake::{Intake, scattered};
pub use self::metrics::Outcome;
pub use self::monitor::{HotRow, Incident, Monitor, State, Status};
pub use self::policy::{OnBadRecord, OnOutage, Policy, Retry, Start};
pub use self::progress::Progress;
pub(crate) use self::progress::ProgressUpdate;
pub(crate) use self::schedule::{
    MessageWriter, Next, Order, OrderedMessages, Permit, RowSchedule, Schedule, WriteResult, Writer,
};
pub(crate) use self::session::{Carryover, Session};
pub(crate) use self::transactions::{LetterTransaction, PlaceInMessage};
pub use self::transactions::{TransactionTopics, missing_transaction_metadata};
pub(crate) use self::window::{Slot, Stage, Window};
pub use self::worker::Worker;
