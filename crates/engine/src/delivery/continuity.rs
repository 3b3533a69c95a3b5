//! Whether a sink can go on from where it stands without missing a record.

use std::collections::BTreeMap;

use deltafan_core::{Checkpoint, Failure, Finding, Offset, Partition};

use super::progress::Progress;
use crate::ports::{Checkpoints, Extent, Positions, Topic, TopicIds};

pub(super) fn gap(sink: &str, partition: &Partition, message: String) -> Failure {
    Failure::blocked("gap", message).with_fix(format!(
        "stop the sink and run `deltafan rewind --sink {sink} --topic '{partition}' --to earliest` to go on with what \
         is there; run `deltafan backfill` to make up for what is gone"
    ))
}

/// All that the partition's two ends and its topic's id can tell.
pub fn check_checkpoint(sink: &str, partition: &Partition, at: &Checkpoint, extent: &Extent) -> Result<(), Failure> {
    check_progress(sink, partition, &Progress::open(partition, at, &extent.topic)?, extent)
}

pub(super) fn check_progress(
    sink: &str,
    partition: &Partition,
    progress: &Progress,
    extent: &Extent,
) -> Result<(), Failure> {
    let (at, Extent { start, end, topic, .. }) = (progress.offset, extent);
    let message = if progress.topic.id.as_ref().zip(topic.id.as_ref()).is_some_and(|(then, now)| then != now) {
        format!(
            "the topic of {partition} was deleted and made again, with whatever the sink had not read; the new \
             partition holds offsets {start} to {end}"
        )
    } else if at < *start {
        format!("offsets {at} to {} of {partition} were deleted before the sink read them", start.0 - 1)
    } else if at > *end {
        format!(
            "the sink is at offset {at} of {partition}, which holds only offsets {start} to {end}: the topic was made \
             again, or its log was truncated, as by an unclean leader election"
        )
    } else {
        return Ok(());
    };
    Err(gap(sink, partition, message))
}

/// The positions that their partitions' ends allow, but that were reached under another leader. Only these can lie in
/// a part of the log that was truncated and written over.
pub fn under_former_leaders(stored: &Checkpoints, extents: &BTreeMap<Partition, Extent>) -> Positions {
    let doubtful = |(partition, extent): (&Partition, &Extent)| {
        let progress = Progress::open(partition, stored.get(partition)?, &extent.topic).ok()?;
        check_progress("", partition, &progress, extent).ok()?;
        (progress.offset > Offset(0) && progress.leader_epoch? != extent.leader_epoch?)
            .then(|| (partition.clone(), progress.position()))
    };
    extents.iter().filter_map(doubtful).collect()
}

/// `from` is the first offset that was cut off.
pub fn truncated(sink: &str, partition: &Partition, from: Option<Offset>) -> Failure {
    let place = from.map_or("before the sink's position".into(), |from| format!("at offset {from}"));
    let message = format!(
        "the log of {partition} was truncated {place}, as by an unclean leader election: records that the sink has \
         read are gone, and it would skip those that have taken their offsets"
    );
    gap(sink, partition, message)
}

/// Why compaction that overtakes a sink is a gap, and the way across it. `what` says what it has removed.
pub fn compacted(sink: &str, partition: &Partition, what: &str) -> Failure {
    let message =
        format!("log compaction has removed {what}, so the sink may keep a stale TOAST value or a deleted row");
    Failure::blocked("gap", message).with_fix(format!(
        "raise the topic's min.compaction.lag.ms above the longest lag, stop the sink and run `deltafan rewind --sink \
         {sink} --topic '{partition}' --to earliest`; then run `deltafan backfill` for the table, or \
         `deltafan verify --repair`"
    ))
}

/// What there is to say of a partition in which a sink has no position, and which it will read from its start.
/// `history` has the partitions in which it has had one.
pub fn check_beginning(
    sink: &str,
    partition: &Partition,
    extent: &Extent,
    history: &TopicIds,
) -> Result<Option<Finding>, Failure> {
    let (start, is_whole) = (extent.start, extent.start == Offset(0));
    let Some(id) = history.get(partition) else {
        return Ok((!is_whole).then(|| {
            Finding::warning(
                format!("{partition} begins at offset {start}, and this sink has not read what came before"),
                "if the changes that it lacks matter, run `deltafan backfill` for the table",
            )
        }));
    };
    check_progress(sink, partition, &Progress::at(start, Topic { id: id.clone(), ..extent.topic }), extent)?;
    let lost = format!("the group's offset in {partition} has expired or was deleted");
    if !is_whole {
        return Err(gap(sink, partition, format!("{lost}, and offsets 0 to {} are gone, read or not", start.0 - 1)));
    }
    Ok(Some(Finding::warning(
        format!("{lost}, so the partition is read again from its beginning"),
        "raise the brokers' offsets.retention.minutes above the longest time that the sink is stopped",
    )))
}
