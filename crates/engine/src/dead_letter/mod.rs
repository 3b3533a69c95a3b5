//! Records that could not be delivered: their format, the topics that hold them, and what an operator does about them.
//!
//! A pipeline writes each `letter` through a `postbox`. An operator opens the `archive`, which keeps a small `entry`
//! for each letter, picks some with a `filter`, and looks at their `details`, or has them go through `replay` or
//! `discard`. Those two end in a `resolution`, which is kept in the `journal`. A `census` only keeps count of the open ones.

mod archive;
mod census;
mod changes;
mod details;
mod discard;
mod entry;
mod filter;
mod journal;
mod letter;
mod postbox;
mod replay;
mod resolution;
mod shelf;
mod skips;

pub use self::archive::Archive;
pub use self::census::{Census, OpenLetters};
pub use self::changes::Changes;
pub use self::details::{Details, Masks};
pub use self::entry::Entry;
pub use self::filter::{Bookmark, Filter};
pub use self::journal::Journal;
pub use self::letter::{Letter, LetterId};
pub use self::postbox::{TopicPostbox, letter_topic};
pub use self::replay::{Outcome, ReplayOptions, Tally, UndoneReplays};
pub use self::resolution::{Signature, note_remade};
pub use self::skips::{Jump, note_jumps};
