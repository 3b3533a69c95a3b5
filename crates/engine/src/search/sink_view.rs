//! What a sink makes of a change, by the rules that it has today.

use deltafan_core::{Change, Class, Destination, Failure, Op};

use super::Found;
use crate::delivery::{Admission, Intake, Outcome};
use crate::{PipelineSpec, SinkSpec, decoder_for};

pub struct SinkView {
    intake: Intake,
    destination: Destination,
}

pub enum Verdict {
    /// As the sink sees it.
    Takes(Box<Change>),
    /// By the rule of this name.
    Filtered(&'static str),
    /// Debezium has sent it before.
    Resent,
    Refuses(Failure),
}

impl SinkView {
    pub fn new(pipeline: &PipelineSpec, sink: &SinkSpec) -> Result<Self, Failure> {
        let destination = sink.destination.clone()?;
        let decoder = decoder_for(&pipeline.decoding, &destination);
        Ok(Self { intake: Intake::new(decoder, sink.selection.clone(), sink.encoder.format), destination })
    }

    pub async fn verdict(&mut self, Found { record, change, before, .. }: &Found) -> Result<Verdict, Failure> {
        let replica = self.destination.replica();
        let is_ignored = |seen: &Change, op| seen.op == op && replica.is_some_and(|replica| replica.ignores(seen));
        Ok(match self.intake.admit_alone(&mut record.clone(), before).await?.0 {
            // A replica is rid of a row that its filter does not take.
            Admission::Deliver(seen) if replica.is_some() && seen.op == Op::Delete && change.op != Op::Delete => {
                Verdict::Filtered("filter")
            }
            Admission::Deliver(seen) if is_ignored(&seen, Op::Delete) => Verdict::Filtered("deletes"),
            Admission::Deliver(seen) if is_ignored(&seen, Op::Truncate) => Verdict::Filtered("truncates"),
            Admission::Deliver(seen) => Verdict::Takes(Box::new(seen)),
            Admission::Skip(Outcome::Resent) => Verdict::Resent,
            Admission::Skip(Outcome::OtherBackfill) => Verdict::Filtered("backfill"),
            Admission::Skip(_) | Admission::Wait(_) => Verdict::Filtered(self.intake.selection.rule_against(change)),
            Admission::Refuse(failure) if failure.class == Class::Outage => return Err(failure),
            Admission::Refuse(failure) => Verdict::Refuses(failure),
        })
    }
}
