//! The status for people: a table, then a paragraph for each sink that has more to say.

use std::time::{Duration, SystemTime};

use deltafan_engine::delivery::{HotRow, State};

use super::processes::Process;
use super::{Overview, SinkOverview, SinkState};
use crate::admin::status::{ErrorStatus, Time};
use crate::cli::{Error, say};
use crate::lag::LagAmount;

/// For how long an error that is over is still mentioned.
const RECENT_SECONDS: u64 = 3600;

pub fn overview(overview: &Overview) -> Result<(), Error> {
    let now = SystemTime::now();
    let paragraphs = overview.sinks.iter().map(|sink| paragraph(sink, overview, now));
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

fn paragraph(sink: &SinkOverview, overview: &Overview, now: SystemTime) -> Vec<String> {
    let is_one_of_several = overview.processes.len() > 1;
    let place = sink.process.as_ref().filter(|_| is_one_of_several).map(|url| format!(" at {url}")).unwrap_or_default();
    let (mut lines, letters) = (Vec::new(), sink.dead_letters.unwrap_or(0));
    if let SinkState::Reported(state @ (State::Pausing | State::Paused)) = sink.state {
        let url = sink.process.as_deref().unwrap_or("$ADMIN_URL/");
        let route = format!("{url}api/sinks/{}/resume", sink.name);
        lines.push(format!("is {state}; resume it in the console, or with"));
        lines.push(format!("curl -X POST -H \"Authorization: Bearer $ADMIN_TOKEN\" {route}"));
    }
    match (&sink.error, error_heading(sink)) {
        (Some(error), Some(its)) => {
            // An outage of Kafka is every sink's, and is told once.
            let is_alike = |other: &&SinkOverview| {
                error_heading(other) == Some(its)
                    && other.error.as_ref().is_some_and(|it| (&it.message, &it.fix) == (&error.message, &error.fix))
            };
            match overview.sinks.iter().find(is_alike).filter(|first| first.name != sink.name) {
                Some(first) => lines.push(format!("{its}, with the same error as sink \"{}\"", first.name)),
                None => lines
                    .extend([format!("{its}: {}", error.message)].into_iter().chain(error_details(sink, error, now))),
            }
        }
        (Some(error), None) if letters > 0 || ago(error.at, now) < RECENT_SECONDS => {
            lines.push(format!("had the error {} {} ago: {}", error.code, span(ago(error.at, now)), error.message));
            lines.extend(error.fix.iter().filter(|_| letters > 0).map(|fix| format!("fix: {fix}")));
        }
        _ => {}
    }
    if let Some(HotRow { table, partition, changes }) = &sink.hot_row {
        lines.push(format!("has a hot row in {table}, partition {partition}: {changes} of its changes wait in line"));
    }
    if letters > 0 {
        let letters = counted(letters as u64, "open dead letter");
        lines.push(format!("has {letters}: deltafan dead-letters list --sink {}", sink.name));
    }
    if let Some(members) = sink.members.filter(|members| (1..*members).contains(&sink.told)) {
        lines.push(format!(
            "runs in {members} processes, of which {} told its state; name each with --admin",
            sink.told
        ));
    }
    let leads = [format!("sink \"{}\"{place}", sink.name)].into_iter().chain(std::iter::repeat(" ".into()));
    leads.zip(lines).map(|(lead, line)| format!("{lead} {line}")).collect()
}

/// What the sink's error does to it, unless that is over.
fn error_heading(sink: &SinkOverview) -> Option<&'static str> {
    match sink.state {
        SinkState::Reported(State::Waiting) => Some("is waiting out an outage"),
        SinkState::Reported(State::Blocked) => Some("is blocked"),
        _ if sink.lag.as_ref().is_some_and(|lag| lag.gap.is_some()) => Some("cannot go on"),
        SinkState::Reported(State::Retrying) => Some("is retrying"),
        _ => None,
    }
}

fn error_details(sink: &SinkOverview, error: &ErrorStatus, now: SystemTime) -> Vec<String> {
    let at = error.origin.as_ref().map(|origin| format!(" at {origin}")).unwrap_or_default();
    let mut lines = vec![format!("code {}, first seen {} ago{at}", error.code, span(ago(error.at, now)))];
    lines.extend(error.fix.iter().map(|fix| format!("fix: {fix}")));
    lines.extend(sink.next_retry.map(|Time(at)| match at.duration_since(now) {
        Ok(wait) => format!("next retry in {}", span(wait.as_secs() + 1)),
        Err(_) => "next retry is under way".into(),
    }));
    let oldest = sink.lag.iter().flat_map(|lag| &lag.topics).max_by_key(|(_, behind)| behind.seconds);
    lines.extend(oldest.map(|(topic, lag)| format!("furthest behind in {topic}: {}", behind(*lag))));
    lines
}

fn notes(overview: &Overview) -> Vec<String> {
    let silent = |process: &Process| Some(format!("no state from {}: {}", process.url, process.error.as_ref()?));
    let any_is = |state| overview.sinks.iter().any(|sink| sink.state == state);
    let advice = match (overview.processes.is_empty(), any_is(SinkState::Running)) {
        (true, true) => Some("for the states and errors of running sinks, set admin.listen"),
        (false, true) => Some("for the states and errors of running sinks, name their processes with --admin"),
        (true, false) => any_is(SinkState::Stopped)
            .then_some("without admin.listen, a process that has never reached its sink counts as stopped too"),
        (false, false) => None,
    };
    let outdated = |process: &Process| {
        Some(format!(
            "{} runs an earlier configuration, as a reload failed: {}",
            process.url,
            process.reload.as_ref()?.message
        ))
    };
    overview
        .processes
        .iter()
        .filter_map(|process| silent(process).or_else(|| outdated(process)))
        .chain(advice.map(String::from))
        .collect()
}

fn ago(Time(at): Time, now: SystemTime) -> u64 {
    now.duration_since(at).unwrap_or_default().as_secs()
}

fn behind(LagAmount { records, seconds }: LagAmount) -> String {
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
