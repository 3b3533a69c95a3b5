//! `replay`, `discard` and `reopen`.

use deltafan_engine::SinkSpec;
use deltafan_engine::dead_letter::{Archive, Entry, Outcome, ReplayOptions, Tally};
use serde::Serialize;
use serde_json::json;

use super::Choice;
use crate::cli::{Error, remark, say, say_json};

#[derive(Serialize)]
struct Summary<'a> {
    dry_run: bool,
    #[serde(flatten)]
    tally: &'a Tally,
}

pub async fn replay(
    archive: &Archive<'_>,
    entries: &[&Entry],
    options: &ReplayOptions,
    json: bool,
) -> Result<(), Error> {
    let (total, mut done) = (open_among(entries).len(), 0);
    let mut progress = |entry: &Entry, outcome: &Outcome| {
        done += 1;
        let printed =
            if json { say_json(&event(entry, outcome)) } else { say(line(entry, outcome, options, (done, total))) };
        // A reader that has gone away is no reason to leave a replay half done.
        printed.ok();
    };
    let tally = archive.replay(entries, options, &mut progress).await;

    let summary = if json {
        say_json(&Summary { dry_run: options.dry_run, tally: &tally })
    } else {
        say(counts(&tally, options))
    };
    let stops: Vec<_> =
        tally.stopped.iter().map(|(sink, why)| format!("the replay to sink \"{sink}\" ended early: {why}")).collect();
    match tally.failed {
        _ if !stops.is_empty() => Err(Error::Failed(stops.join(". "))),
        0 => summary,
        failed => Err(Error::Failed(format!("{failed} of {total} letters cannot be delivered, and stay open"))),
    }
}

pub async fn discard(archive: &Archive<'_>, entries: &[&Entry], choice: &Choice, json: bool) -> Result<(), Error> {
    let open = open_among(entries);
    if !choice.dry_run {
        archive.discard(entries, &choice.signature()).await?;
    }
    report(&open, "discarded", choice.dry_run, json)
}

pub async fn reopen(archive: &Archive<'_>, sink: &SinkSpec, dry_run: bool, json: bool) -> Result<(), Error> {
    report(&archive.reopen(sink, dry_run).await?, "reopened", dry_run, json)
}

/// Prints letters that all had one outcome, and their count.
fn report(entries: &[&Entry], outcome: &str, dry_run: bool, json: bool) -> Result<(), Error> {
    let words = if dry_run { format!("would be {outcome}") } else { outcome.to_owned() };
    for Entry { id, sink, origin, .. } in entries {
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
fn open_among<'e>(entries: &[&'e Entry]) -> Vec<&'e Entry> {
    for (id, resolution) in entries.iter().filter_map(|entry| Some((entry.id, entry.resolution.as_ref()?))) {
        remark(format_args!("{id} is already resolved: {} by {}", resolution.action, resolution.signature.by));
    }
    entries.iter().copied().filter(|entry| entry.is_open()).collect()
}

fn line(entry: &Entry, outcome: &Outcome, options: &ReplayOptions, (done, total): (usize, usize)) -> String {
    let outcome = match (outcome, options.dry_run) {
        (Outcome::Resolved(action), false) => action.to_string(),
        (Outcome::Resolved(action), true) => format!("would be {action}"),
        (Outcome::Failed(failure), false) => format!("failed again: {failure}"),
        (Outcome::Failed(failure), true) => format!("would fail: {failure}"),
    };
    format!("{done}/{total}  {}  {}  {}  {outcome}", entry.id, entry.sink, entry.origin)
}

fn event(entry: &Entry, outcome: &Outcome) -> serde_json::Value {
    let (outcome, error) = match outcome {
        Outcome::Resolved(action) => (action.to_string(), None),
        Outcome::Failed(why) => {
            let error = json!({"code": why.code, "message": why.message, "fix": why.fix, "detail": why.detail});
            ("failed".into(), Some(error))
        }
    };
    json!({"id": entry.id, "sink": *entry.sink, "origin": entry.origin.to_string(), "outcome": outcome, "error": error})
}

fn counts(tally: &Tally, options: &ReplayOptions) -> String {
    let Tally { delivered, superseded, filtered, failed, unfinished, .. } = tally;
    let rare = [(filtered, "filtered"), (unfinished, "unfinished")].into_iter().filter(|(count, _)| **count > 0);
    let rare: String = rare.map(|(count, name)| format!(", {count} {name}")).collect();
    if options.dry_run {
        format!("dry run: {delivered} to deliver, {superseded} superseded, {failed} would fail{rare}")
    } else {
        format!("{delivered} delivered, {superseded} superseded, {failed} failed again{rare}")
    }
}
