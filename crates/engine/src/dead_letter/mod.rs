//! Records that could not be delivered: their format, the topics that hold them, and what an operator does about them.
//!
//! A worker's `producer` writes each `letter`. An operator opens the `queue`, which keeps a small `entry` for each
//! letter, picks some with a `filter`, and looks at their `details`, or has them go through `replay` or `discard`.
//! Those two end in a `resolution` or a `latest_cause`, which are kept in the `state_topic`, and a `purge` removes the
//! resolved letters. The `index` knows where each is stored, and with it the `open_index` follows the open ones, which
//! may `hold` their rows. A `skip_request` makes a letter of a record that blocks its sink.

mod change_reader;
mod details;
mod discard;
mod entry;
mod filter;
mod hold;
mod index;
mod latest_cause;
mod letter;
mod open_index;
mod producer;
mod purge;
mod queue;
mod replay;
mod resolution;
mod skip_request;
mod skips;
mod state_topic;
mod topic;

pub use self::change_reader::ChangeReader;
pub use self::details::{LetterDetails, Masks};
pub use self::entry::LetterEntry;
pub use self::filter::{LetterFilter, LetterOffsets};
pub use self::hold::HeldRows;
pub use self::index::{LetterIndex, index_topic_beside};
pub use self::letter::{LETTER_OVERHEAD_BYTES, Letter, LetterId};
pub use self::open_index::{OpenLetterIndex, OpenLetters};
pub use self::producer::{LetterProducer, letter_topic};
pub use self::purge::PurgePlan;
pub use self::queue::DeadLetterQueue;
pub use self::replay::{LostReplays, ReplayCounts, ReplayOptions, ReplayOutcome};
pub use self::resolution::{Action, Attribution, Resolution, note_remade};
pub use self::skip_request::{SkipStore, Skipped};
pub use self::skips::{Seek, Skips, note_seeks};
pub use self::state_topic::StateTopic;
