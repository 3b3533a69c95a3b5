//! `list` and `show`.

use std::collections::BTreeMap;
use std::fmt::Display;

use deltafan_debezium as debezium;
use deltafan_engine::dead_letter::{ChangeReader, DeadLetterQueue, LetterDetails, LetterEntry, Masks};
use humantime::format_rfc3339_seconds;
use serde_json::value::RawValue;

use crate::cli::{Error, remark, say, say_json};

/// One line for each letter, without row values.
pub fn list(entries: &[&LetterEntry]) -> Result<(), Error> {
    if entries.is_empty() {
        remark("no dead letters");
    }
    let widest =
        |length: fn(&LetterEntry) -> usize| entries.iter().map(|entry| length(entry)).max().unwrap_or(0).min(60);
    let (sinks, codes) = (widest(|entry| entry.sink.len()), widest(|entry| entry.code.len()));
    let origins = widest(|entry| entry.origin.to_string().len());
    for LetterEntry { id, failed_at, sink, code, origin, resolution, summary, .. } in entries {
        let (failed_at, origin) = (format_rfc3339_seconds(*failed_at), origin.to_string());
        let state = resolution.as_ref().map(|resolution| format!("({}) ", resolution.action)).unwrap_or_default();
        say(format_args!("{id}  {failed_at}  {sink:sinks$}  {origin:origins$}  {code:codes$}  {state}{summary}"))?;
    }
    Ok(())
}

/// All that there is to say about each letter.
pub async fn show(
    dlq: &DeadLetterQueue<'_>,
    decoding: &debezium::Settings,
    entries: &[&LetterEntry],
    masks: Masks,
    json: bool,
) -> Result<(), Error> {
    let (mut letters, mut changes) = (dlq.letters(entries), ChangeReader::new(decoding));
    while let Some(letter) = letters.next().await? {
        let details = LetterDetails::new(letter, dlq, &mut changes, masks).await?;
        if json { say_json(&details) } else { describe(details) }?;
    }
    Ok(())
}

fn describe(details: LetterDetails) -> Result<(), Error> {
    field("id", details.id)?;
    match details.resolution {
        None => field("state", "open")?,
        Some(resolution) => {
            let (action, by, at) =
                (resolution.action, resolution.attribution.by, format_rfc3339_seconds(resolution.at));
            field("state", format_args!("{action} by {by} at {at}"))?;
            resolution.attribution.reason.iter().try_for_each(|reason| field("reason", reason))?;
        }
    }
    field("sink", details.sink)?;
    field("record", details.origin)?;
    field("failed at", details.failed_at)?;
    field("attempts", details.attempts)?;
    field("code", details.code)?;
    field("cause", details.cause)?;
    details.first_cause.iter().try_for_each(|cause| field("at first", cause))?;
    if let Some(message) = &details.message {
        let message = members(message)?;
        let data = message.get("data").copied().map(members).transpose()?.unwrap_or_default();
        let shown = [("change id", "id"), ("change", "type"), ("committed", "timestamp")];
        for (label, text) in shown.into_iter().filter_map(|(label, name)| Some((label, message.get(name)?.get()))) {
            field(label, text.trim_matches('"'))?;
        }
        for name in ["key", "before", "after", "unchanged"] {
            let json = data.get(name).map(|json| json.get()).filter(|json| !matches!(*json, "null" | "[]"));
            json.iter().try_for_each(|json| field(name, json))?;
        }
    }
    if let Some(record) = &details.record {
        field("raw key", record.key.as_ref().map_or("none".into(), ToString::to_string))?;
        field("raw value", record.value.as_ref().map_or("none".into(), ToString::to_string))?;
    }
    if details.masked {
        field("masked", "as the sink may see it; --unmasked shows the stored record and the destination's words")?;
    }
    Ok(())
}

/// Splits an object without reading its values, which would round large numbers.
fn members(object: &RawValue) -> std::io::Result<BTreeMap<&str, &RawValue>> {
    Ok(serde_json::from_str(object.get())?)
}

/// Further lines are indented, so that a text from outside cannot pass for a field.
fn field(label: &str, text: impl Display) -> Result<(), Error> {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels.zip(text.to_string().split('\n')).try_for_each(|(label, line)| say(format_args!("{label:10} {line}")))
}
