//! Finds Debezium's re-sends among records without a key that could not be decoded.
//!
//! The pipeline tells a re-send by its position, which it could not read in these. Each copy became a letter, and
//! with no key nothing else would keep a replica from inserting both.

use std::collections::{HashMap, HashSet};

use deltafan_core::{Class, Failure};
use deltafan_debezium::RUN_ID_HEADER;

use crate::dead_letter::entry::RowId;
use crate::dead_letter::letter::UNDECODABLE;
use crate::dead_letter::{Archive, Changes, Entry, LetterId};
use crate::delivery::resend::{self, Mark};

/// Judges a sink's letters as the pipeline would have judged their records. The first copy may be resolved by now.
pub async fn find(archive: &Archive<'_>, sink: &str, chosen: &[&Entry]) -> Result<HashSet<LetterId>, Failure> {
    let is_unjudged = |entry: &&Entry| {
        matches!(entry.row, RowId::Keyless(_)) && *entry.code == *UNDECODABLE && !entry.of_former_topic
    };
    let mut copies = HashSet::new();
    if !chosen.iter().any(is_unjudged) {
        return Ok(copies);
    }
    let mut entries: Vec<_> = archive.entries.iter().filter(is_unjudged).filter(|entry| *entry.sink == *sink).collect();
    entries.sort_by_key(|entry| &entry.origin);

    let (mut letters, mut changes) = (archive.letters(&entries), Changes::new(&archive.pipeline.decoding));
    let mut marks = HashMap::<_, Vec<Mark>>::new();
    while let Some((entry, letter)) = letters.next().await? {
        let change = match changes.of(&letter.record).await {
            Ok(Some(change)) => change,
            Err(failure) if failure.class != Class::Rejected => return Err(failure),
            Ok(None) | Err(_) => continue,
        };
        let marks = marks.entry(&entry.origin.partition).or_default();
        if let Some(verdict) = resend::judge(marks, &change, letter.record.headers.get(RUN_ID_HEADER)) {
            marks.retain(|mark| mark.source != verdict.mark.source);
            marks.push(verdict.mark);
            copies.extend(verdict.resent.then_some(entry.id));
        }
    }
    Ok(copies)
}
