//! Records that could not be delivered: their format, and the topics that hold them.

mod journal;
mod letter;
mod postbox;

pub use self::journal::Journal;
pub use self::letter::Letter;
pub use self::postbox::{TopicPostbox, letter_topic, read_letters};
