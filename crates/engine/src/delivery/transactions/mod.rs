//! The schedules under `consistency = "transaction"`: the source's transactions, whole and in order.
//!
//! `transaction_intake` notes each record's transaction as it is read. The `assembly` makes a `plan`, which follows the
//! transaction topic and keeps its `topic_state`. For each END, the `collector` takes changes until their `counts`
//! agree with it. Where counts cannot tell, it reads every partition up to its `end_offsets`.
//!
//! A `replica` applies each plan in one transaction of its own. A `stream` sends each transaction as a message.

mod alignment;
mod assembly;
mod collector;
mod completed;
mod counts;
mod cursor;
mod end_offsets;
mod letter_header;
mod plan;
mod refusal;
mod replica;
mod runs;
mod stream;
#[cfg(test)]
mod tests;
mod topic_state;
mod topics;
mod transaction_intake;

pub use self::alignment::Alignment;
pub use self::assembly::Assembly;
pub use self::letter_header::{LetterTransaction, PlaceInMessage};
pub use self::replica::ReplicaTransactions;
pub use self::stream::StreamTransactions;
pub use self::topics::TransactionTopics;
pub use self::transaction_intake::{TransactionInfo, TransactionIntake, missing_transaction_metadata};
