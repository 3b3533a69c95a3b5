//! What follows when a write of whole transactions does not go through.

use deltafan_core::{Class, Failure};

use crate::delivery::policy::OnBadRecord;
use crate::delivery::schedule::WriteResult;

#[derive(Clone, Copy)]
pub struct WriteContext {
    /// The replica's transaction holds earlier writes, whose entries have left the window.
    pub is_long: bool,
    /// The write has no other transaction that could go through without the refused one.
    pub is_isolated: bool,
    pub policy: OnBadRecord,
}

impl WriteContext {
    /// A change cannot be retried apart from its transaction, so it becomes a dead letter or it blocks the sink.
    pub fn interpret(self, result: WriteResult) -> WriteResult {
        let is_letter = |failure: &Failure| self.policy == OnBadRecord::DeadLetter && failure.class == Class::Rejected;
        match result {
            WriteResult::RolledBack(mut refused) => match refused.first() {
                Some((slot, failure)) if !is_letter(failure) && (self.is_isolated || self.is_long) => {
                    let (at, failure) = (Some(*slot), blocking(failure));
                    // A long transaction's locks would keep an operator from mending the table.
                    if self.is_long { WriteResult::Lost(at, failure) } else { WriteResult::Failed(at, failure) }
                }
                _ => {
                    refused.truncate(refused.iter().take_while(|(_, failure)| is_letter(failure)).count());
                    WriteResult::RolledBack(refused)
                }
            },
            WriteResult::Failed(at, failure) if self.is_long => WriteResult::Lost(at, failure),
            other => other,
        }
    }
}

fn blocking(failure: &Failure) -> Failure {
    if failure.class == Class::Blocked {
        return failure.clone();
    }
    Failure::blocked(failure.code, &failure.message).with_fix(
        "mend the replica so that it takes the row; or set on_bad_record = \"dead_letter\", which applies the rest of \
         the transaction without it",
    )
}
