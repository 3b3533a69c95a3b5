//! The status for people: a table, then a paragraph for each sink that has more to say.

use std::time::{Duration, SystemTime};

use super::{Overview, SinkOverview, Standing};
use crate::admin::report::Time;
use crate::cli::{Error, say};
use crate::delivery::State;
use crate::lag::Behind;

pub fn overview(overview: &Overview) -> Result<(), Error> {
    let now = SystemTime::now();
    let paragraphs = overview.sinks.iter().map(|sink| paragraph(sink, overview.processes.len() > 1, now));
    let paragraphs = paragraphs.chain([notes(overview)]).filter(|lines| !lines.is_empty());
    let text =
        table(&overview.sinks).into_iter().chain(paragraphs.flat_map(|lines| [vec![String::new()], lines].concat()));
    text.into_iter().try_for_each(say)
}

fn table(sinks: &[SinkOverview]) -> Vec<String> {
    let row = |sink: &SinkOverview| {
        let lag = sink.lag.as_ref().map_or("?".into(), |lag| behind(lag.total));
        let letters = sink.dead_letters.map_or("?".into(), |count| count.to_string());
        [sink.name.clone(), sink.r#type.clone(), sink.state.to_string(), lag, letters]
    };
    let heading = ["SINK", "TYPE", "STATE", "LAG", "DEAD LETTERS"].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(sinks.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0) + 2;
    let line = |row: &[String; 5]| {
        let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

fn paragraph(sink: &SinkOverview, is_one_of_several: bool, now: SystemTime) -> Vec<String> {
    let place = sink.process.as_ref().filter(|_| is_one_of_several).map(|url| format!(" at {url}")).unwrap_or_default();
    let who = format!("sink \"{}\"{place}", sink.name);
    let ago = |Time(at): Time| span(now.duration_since(at).unwrap_or_default().as_secs());
    let trouble = match sink.state {
        Standing::Told(State::Retrying) => Some("is retrying"),
        Standing::Told(State::Waiting) => Some("is waiting out an outage"),
        Standing::Told(State::Blocked) => Some("is blocked"),
        _ => None,
    };
    let mut lines = Vec::new();
    if sink.state == Standing::Told(State::Paused) {
        let url = sink.process.as_deref().unwrap_or_default();
        lines.push(format!("{who} is paused; resume it in the console at {url}"));
    }
    if let Some(error) = &sink.error {
        let at = error.origin.as_ref().map(|origin| format!(" at {origin}")).unwrap_or_default();
        lines.push(format!("{who} {}: {}", trouble.unwrap_or("last failed with"), error.message));
        lines.push(format!("  code {}, first seen {} ago{at}", error.code, ago(error.at)));
        lines.extend(error.fix.iter().map(|fix| format!("  fix: {fix}")));
    }
    lines.extend(sink.next_retry.map(|Time(at)| match at.duration_since(now) {
        Ok(wait) => format!("  next retry in {}", span(wait.as_secs() + 1)),
        Err(_) => "  next retry now".into(),
    }));
    let oldest = sink.lag.iter().flat_map(|lag| &lag.topics).max_by_key(|(_, behind)| behind.seconds);
    if let Some((topic, lag)) = oldest.filter(|_| trouble.is_some()) {
        lines.push(format!("  furthest behind in {topic}: {}", behind(*lag)));
    }
    if let Some(count) = sink.dead_letters.filter(|count| *count > 0) {
        let lead = if lines.is_empty() { format!("sink \"{}\" has", sink.name) } else { " ".into() };
        let letters = counted(count as u64, "open dead letter");
        lines.push(format!("{lead} {letters}: deltafan dead-letters list --sink {}", sink.name));
    }
    lines
}

fn notes(overview: &Overview) -> Vec<String> {
    let mut lines = Vec::new();
    for process in &overview.processes {
        lines.extend(process.error.iter().map(|why| format!("no state from {}: {why}", process.url)));
        lines.extend(process.kafka.iter().map(|why| format!("the process at {} says: {}", process.url, why.message)));
    }
    let any_is = |standing| overview.sinks.iter().any(|sink| sink.state == standing);
    if any_is(Standing::Running) {
        lines
            .push("for the states and errors of running sinks, set admin.listen or name a process with --admin".into());
    } else if any_is(Standing::Stopped) && overview.processes.is_empty() {
        lines.push("without admin.listen, a process that has never reached its sink counts as stopped too".into());
    }
    lines
}

fn behind(Behind { records, seconds }: Behind) -> String {
    if records == 0 { "0".into() } else { format!("{}, {}", counted(records, "record"), span(seconds)) }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// In its two largest units.
fn span(seconds: u64) -> String {
    let text = humantime::format_duration(Duration::from_secs(seconds)).to_string();
    text.split(' ').take(2).collect::<Vec<_>>().join(" ")
}
