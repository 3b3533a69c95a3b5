//! An operator's replay to a running sink that holds rows.
//!
//! That sink sends a row's held letters as soon as their cause is resolved, and then the row's new changes. A second
//! sender could make an old change arrive last. So the replay sends only the causes, and waits for the others.

use std::collections::HashSet;
use std::time::Duration;

use deltafan_core::Failure;
use tokio::time::{Instant, sleep};

use super::order::{HELD_BACK, as_at_the_source, at_or_behind};
use super::{Observer, ReplayOptions, ReplayOutcome, run};
use crate::SinkSpec;
use crate::dead_letter::{DeadLetterQueue, LetterEntry, LetterId};
use crate::delivery::OnBadRecord;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long a sink is waited for that delivers none of its held letters.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// Like [`run::replay`], which it is for any other sink.
pub async fn replay_beside_sink(
    dlq: &DeadLetterQueue<'_>,
    name: &str,
    chosen: &[&LetterEntry],
    options: &ReplayOptions,
    observer: Observer<'_>,
) -> Result<(), Failure> {
    let holds_rows = |sink: &&SinkSpec| sink.policy.on_bad_record == OnBadRecord::HoldRow && !options.dry_run;
    let Some(sink) = dlq.pipeline.sink(name).filter(holds_rows) else {
        return run::replay(dlq, name, chosen, options, observer).await;
    };
    let mut left: HashSet<_> = chosen.iter().filter(|entry| *entry.sink == *name).map(|entry| entry.id).collect();
    let (mut refreshed, mut fewest, mut deadline) = (None, usize::MAX, Instant::now());
    loop {
        let current = refreshed.as_ref().unwrap_or(dlq);
        for entry in &current.entries {
            if let Some(resolution) = entry.resolution.as_ref().filter(|_| left.remove(&entry.id)) {
                observer(entry, &ReplayOutcome::Resolved(resolution.action));
            }
        }
        let open = open_letters(current.entries.iter(), sink);
        let causes = unmarked(&open, LetterEntry::is_held, &left);
        let is_running = dlq.kafka.has_members(&sink.group).await?;
        let waits = !unmarked(&open, |entry| !entry.is_held(), &left).is_empty();
        let all: Vec<_> = open.iter().copied().filter(|entry| left.contains(&entry.id)).collect();
        if !is_running || causes.len() == all.len() || (causes.is_empty() && !waits) {
            return run::replay(current, name, &all, options, observer).await;
        }
        if !causes.is_empty() {
            run::replay(current, name, &causes, options, observer).await?;
            left = &left - &causes.iter().map(|entry| entry.id).collect();
        } else if all.len() < fewest {
            (fewest, deadline) = (all.len(), Instant::now() + MAX_WAIT);
        } else if Instant::now() >= deadline {
            let message = "the running sink delivers its held letters itself, and is paused or cannot deliver them";
            return Err(Failure::outage(HELD_BACK, message).with_fix("look at `deltafan status`"));
        }
        sleep(POLL_INTERVAL).await;
        refreshed = Some(current.refreshed(sink).await?);
    }
}

fn open_letters<'e>(entries: impl Iterator<Item = &'e LetterEntry>, sink: &SinkSpec) -> Vec<&'e LetterEntry> {
    as_at_the_source(entries.filter(|entry| entry.is_open() && *entry.sink == *sink.name).collect())
}

/// Those of `ids` that are neither marked nor behind a marked letter.
fn unmarked<'e>(
    open: &[&'e LetterEntry],
    is_marked: impl Fn(&LetterEntry) -> bool,
    ids: &HashSet<LetterId>,
) -> Vec<&'e LetterEntry> {
    let letters = open.iter().zip(at_or_behind(open, is_marked));
    letters.filter(|(entry, is_marked)| !is_marked && ids.contains(&entry.id)).map(|(entry, _)| *entry).collect()
}
