//! `replay`, `discard` and `reopen`.

use deltafan_engine::SinkSpec;
use deltafan_engine::dead_letter::{DeadLetterQueue, LetterEntry, ReplayCounts, ReplayOptions, ReplayOutcome};
use serde::Serialize;
use serde_json::json;

use super::LetterSelector;
use crate::cli::{Error, remark, say, say_json};

#[derive(Serialize)]
struct Summary<'a> {
    dry_run: bool,
    #[serde(flatten)]
    counts: &'a ReplayCounts,
}

pub async fn replay(
    dlq: &DeadLetterQueue<'_>,
    entries: &[&LetterEntry],
    options: &ReplayOptions,
    json: bool,
) -> Result<(), Error> {
    let (total, mut done) = (open_among(entries).len(), 0);
    let mut progress = |entry: &LetterEntry, outcome: &ReplayOutcome| {
        done += 1;
        let printed =
            if json { say_json(&event(entry, outcome)) } else { say(line(entry, outcome, options, (done, total))) };
        // A reader that has gone away is no reason to leave a replay half done.
        printed.ok();
    };
    let counts = dlq.replay(entries, options, &mut progress).await;

    let summary = if json {
        say_json(&Summary { dry_run: options.dry_run, counts: &counts })
    } else {
        say(summary(&counts, options))
    };
    let stops: Vec<_> =
        counts.stopped.iter().map(|(sink, why)| format!("the replay to sink \"{sink}\" ended early: {why}")).collect();
    match counts.failed {
        _ if !stops.is_empty() => Err(Error::Failed(stops.join(". "))),
        0 => summary,
        failed => Err(Error::Failed(format!("{failed} of {total} letters cannot be delivered, and stay open"))),
    }
}

pub async fn discard(
    dlq: &DeadLetterQueue<'_>,
    entries: &[&LetterEntry],
    selector: &LetterSelector,
    json: bool,
) -> Result<(), Error> {
    let open = open_among(entries);
    if !selector.dry_run {
        dlq.discard(entries, &selector.attribution()).await?;
    }
    report(&open, "discarded", selector.dry_run, json)
}

pub async fn reopen(dlq: &DeadLetterQueue<'_>, sink: &SinkSpec, dry_run: bool, json: bool) -> Result<(), Error> {
    let (reopened, gone) = dlq.reopen(sink, dry_run).await?;
    let printed = report(&reopened, "reopened", dry_run, json);
    gone.map_or(printed, |failure| Err(failure.into()))
}

/// Prints letters that all had one outcome, and their count.
pub fn report(entries: &[&LetterEntry], outcome: &str, dry_run: bool, json: bool) -> Result<(), Error> {
    let words = if dry_run { format!("would be {outcome}") } else { outcome.to_owned() };
    for LetterEntry { id, sink, origin, .. } in entries {
        if json {
            say_json(&json!({"id": id, "sink": **sink, "origin": origin.to_string(), "outcome": outcome}))?;
        } else {
            say(format_args!("{id}  {sink}  {origin}  {words}"))?;
        }
    }
    if json {
        say_json(&json!({"dry_run": dry_run, outcome: entries.len()}))
    } else {
        say(format_args!("{} {words}", entries.len()))
    }
}

/// Says of each of the others that it is resolved.
fn open_among<'e>(entries: &[&'e LetterEntry]) -> Vec<&'e LetterEntry> {
    for (id, resolution) in entries.iter().filter_map(|entry| Some((entry.id, entry.resolution.as_ref()?))) {
        remark(format_args!("{id} is already resolved: {} by {}", resolution.action, resolution.attribution.by));
    }
    entries.iter().copied().filter(|entry| entry.is_open()).collect()
}

fn line(
    entry: &LetterEntry,
    outcome: &ReplayOutcome,
    options: &ReplayOptions,
    (done, total): (usize, usize),
) -> String {
    let outcome = match (outcome, options.dry_run) {
        (ReplayOutcome::Resolved(action), false) => action.to_string(),
        (ReplayOutcome::Resolved(action), true) => format!("would be {action}"),
        (ReplayOutcome::Failed(failure), false) => format!("failed again: {failure}"),
        (ReplayOutcome::Failed(failure), true) => format!("would fail: {failure}"),
    };
    format!("{done}/{total}  {}  {}  {}  {outcome}", entry.id, entry.sink, entry.origin)
}

fn event(entry: &LetterEntry, outcome: &ReplayOutcome) -> serde_json::Value {
    let (outcome, error) = match outcome {
        ReplayOutcome::Resolved(action) => (action.to_string(), None),
        ReplayOutcome::Failed(why) => {
            let error = json!({"code": why.code, "message": why.message, "fix": why.fix, "detail": why.detail});
            ("failed".into(), Some(error))
        }
    };
    json!({"id": entry.id, "sink": *entry.sink, "origin": entry.origin.to_string(), "outcome": outcome, "error": error})
}

fn summary(counts: &ReplayCounts, options: &ReplayOptions) -> String {
    let ReplayCounts { delivered, superseded, filtered, failed, unfinished, .. } = counts;
    let rare = [(filtered, "filtered"), (unfinished, "unfinished")].into_iter().filter(|(count, _)| **count > 0);
    let rare: String = rare.map(|(count, name)| format!(", {count} {name}")).collect();
    if options.dry_run {
        format!("dry run: {delivered} to deliver, {superseded} superseded, {failed} would fail{rare}")
    } else {
        format!("{delivered} delivered, {superseded} superseded, {failed} failed again{rare}")
    }
}
