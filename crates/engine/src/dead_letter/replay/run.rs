//! The replay of one sink's letters, as a session of the delivery loop.

use std::collections::HashSet;
use std::future::pending;
use std::sync::Arc;

use deltafan_core::Failure;
use tokio::sync::mpsc;

use super::decision::Decider;
use super::input::ReplayInput;
use super::outcomes::Outcomes;
use super::transactions::{self, Beginnings, TransactionReplay};
use super::writer::ReplayWriter;
use super::{Observer, ReplayOptions, ReplayOutcome, order};
use crate::SinkSpec;
use crate::dead_letter::{DeadLetterQueue, LetterEntry, topic};
use crate::delivery::{Carryover, Monitor, Order, OrderedMessages, RowSchedule, Schedule, Session, Window};

/// Replays those of `chosen` that are for the named sink. A failure is the reason for ending early.
///
/// One that is resolved already is replayed again, and keeps its resolution.
pub async fn replay(
    dlq: &DeadLetterQueue<'_>,
    name: &str,
    chosen: &[&LetterEntry],
    options: &ReplayOptions,
    observer: Observer<'_>,
) -> Result<(), Failure> {
    let sink = sink_named(dlq, name, options)?;
    let destination = sink.destination.clone()?;

    // The open letters that were not chosen take part too, since they hold back later ones.
    let ids: HashSet<_> = chosen.iter().map(|entry| entry.id).collect();
    let takes_part = |entry: &&LetterEntry| *entry.sink == *name && (entry.is_open() || ids.contains(&entry.id));
    let letters = order::as_at_the_source(dlq.entries.iter().filter(takes_part).collect());
    let (letters, beginnings) = match sink.sends_transactions() {
        true => (transactions::gathered(letters), transactions::beginnings(dlq, name)),
        false => (letters, Beginnings::new()),
    };
    let chosen: Vec<_> = letters.iter().copied().filter(|entry| ids.contains(&entry.id)).collect();
    if !options.dry_run {
        destination.sink().prepare().await?;
        topic::prepare(&dlq.topics, &chosen).await?;
    }
    let decider = Decider::new(dlq, (sink, &destination), &chosen, options).await?;

    let (sender, mut recorded) = mpsc::unbounded_channel();
    let session = async {
        let outcomes = Arc::new(Outcomes::new(dlq, (&letters, beginnings), options, sender));
        let input = ReplayInput::new(outcomes.clone(), (dlq.letters(&chosen), &ids), decider, (sink, &destination));
        let writer = Arc::new(ReplayWriter::new(outcomes.clone(), destination, sink.encoder));
        let schedule: Box<dyn Schedule> = match sink.sends_transactions() {
            true => {
                Box::new(TransactionReplay { outcomes, messages: OrderedMessages::new(writer, sink.policy.part_bytes) })
            }
            false => Box::new(RowSchedule::new(writer, Order::ByArrival)),
        };
        let (policy, monitor) = (sink.policy.for_command(), Arc::<Monitor>::default());
        let partitions = letters.iter().map(|entry| entry.origin.partition.clone());
        let parts = (input, Window::without_positions(partitions, monitor.clone()), schedule);
        Session::new(parts, &policy, &monitor, &mut Carryover::new(&monitor)).run(pending(), pending()).await.0
    };
    let observe = async {
        while let Some((index, mut outcome)) = recorded.recv().await {
            if let ReplayOutcome::Failed(failure) = &mut outcome {
                failure.detail.take_if(|_| sink.selection.has_column_rules());
            }
            observer(letters[index], &outcome);
        }
    };
    tokio::join!(session, observe).0.into_result()
}

fn sink_named<'a>(dlq: &DeadLetterQueue<'a>, name: &str, options: &ReplayOptions) -> Result<&'a SinkSpec, Failure> {
    let unusable = |message, fix: String| Err(Failure::blocked("configuration", message).with_fix(fix));
    match dlq.pipeline.sink(name) {
        Some(sink) if sink.enabled || options.even_if_parked.contains(&sink.name) => Ok(sink),
        Some(_) => unusable("it is parked", format!("add --sink {name} to replay to it all the same")),
        None => unusable("it is not in the configuration", "put it back, or discard its letters".into()),
    }
}
