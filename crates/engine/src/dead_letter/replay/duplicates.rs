//! Finds Debezium's re-sends among records without a key that could not be decoded.
//!
//! The pipeline tells a re-send by its position, which it could not read in these. Each copy became a letter, and
//! with no key nothing else would keep a replica from inserting both.

use std::collections::{HashMap, HashSet};

use deltafan_core::{Class, Failure};
use deltafan_debezium::RUN_ID_HEADER;

use crate::dead_letter::{ChangeReader, DeadLetterQueue, LetterEntry, LetterId};
use crate::delivery::resend::{self, ResendMark};

/// Judges a sink's letters as the pipeline would have judged their records. The first copy may be resolved by now.
pub async fn find(
    dlq: &DeadLetterQueue<'_>,
    sink: &str,
    chosen: &[&LetterEntry],
) -> Result<HashSet<LetterId>, Failure> {
    let is_unjudged = |entry: &&LetterEntry| entry.may_be_a_resend();
    let mut duplicates = HashSet::new();
    if !chosen.iter().any(is_unjudged) {
        return Ok(duplicates);
    }
    let mut entries: Vec<_> = dlq.entries.iter().filter(is_unjudged).filter(|entry| *entry.sink == *sink).collect();
    entries.sort_by_key(|entry| &entry.origin);

    let (mut letters, mut changes) = (dlq.letters(&entries), ChangeReader::new(&dlq.pipeline.decoding));
    let mut marks = HashMap::<_, Vec<ResendMark>>::new();
    while let Some((entry, letter)) = letters.next().await? {
        let change = match changes.of_letter(&letter).await {
            Ok(Some(change)) => change,
            Err(failure) if failure.class != Class::Rejected => return Err(failure),
            Ok(None) | Err(_) => continue,
        };
        let marks = marks.entry(&entry.origin.partition).or_default();
        if let Some(check) = resend::check(marks, &change, letter.record.headers.get(RUN_ID_HEADER)) {
            marks.retain(|mark| mark.source != check.mark.source);
            marks.push(check.mark);
            duplicates.extend(check.resent.then_some(entry.id));
        }
    }
    Ok(duplicates)
}
