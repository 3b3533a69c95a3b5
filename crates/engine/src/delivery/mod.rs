//! One worker for each sink: it selects, batches, orders and retries changes, and tracks what is settled.
//!
//! A `worker` lives as long as the process. Each time the group gives it partitions it finds out where they stand
//! (`opening`) and runs a `session`, which owns all that is in flight and is thrown away when the partitions go. The
//! session reads records into a `window`, lets a schedule (`rows`, `sequence` or `transactions`) choose what to
//! write next, and lets `failure_policy` decide what a failure means. `continuity` and `compaction` notice records
//! that went unread. Kafka is seen only through `ports`, and the outside sees a worker only through its `monitor`.

mod commits;
mod compaction;
mod consecutive_letters;
mod continuity;
mod failure_policy;
mod intake;
mod live_input;
mod metrics;
mod monitor;
mod policy;
mod progress;
pub(crate) mod resend;
mod retained_record;
mod schedule;
mod session;
mod start_position;
mod transactions;
mod window;
mod worker;

pub use self::compaction::{is_from_ignored_topic, overtaken};
pub use self::continuity::{check_beginning, check_checkpoint, truncated, under_former_leaders};
pub use self::intake::{Intake, scattered};
pub use self::metrics::Outcome;
pub use self::monitor::{Incident, Monitor, State, Status};
pub use self::policy::{OnBadRecord, OnOutage, Policy, Retry, Start};
pub use self::progress::Progress;
pub use self::transactions::{TransactionTopics, missing_transaction_metadata};
pub use self::worker::Worker;
