//! `deltafan status`: the lag and the letters from Kafka, and the states from the processes that can be asked.

mod print;
mod processes;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Destination, Failure};
use deltafan_engine::SinkSpec;
use deltafan_engine::dead_letter::LetterIndex;
use deltafan_engine::delivery::{HotRow, State};
use deltafan_kafka::Cluster;
use futures_util::future::join_all;
use serde::Serialize;

use self::processes::{Address, Process};
use super::{Error, Global, say_json};
use crate::admin::status::{ErrorStatus, Time};
use crate::config::{Config, SinkConfig};
use crate::lag::{KnownPosition, Lag, LagReader, LagSnapshot};

/// A replica that takes longer is judged by its group's offsets.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Show only this sink; may be repeated
    #[arg(long = "sink", value_name = "NAME")]
    sinks: Vec<String>,
    /// A process's admin listener, such as http://10.0.0.7:9464; repeat it for each [default: admin.listen]
    #[arg(long = "admin", value_name = "URL")]
    addresses: Vec<Address>,
}

#[derive(Serialize)]
struct Overview {
    pipeline: String,
    /// Why a lag or a count of letters is missing.
    kafka: Option<ErrorStatus>,
    processes: Vec<Process>,
    sinks: Vec<SinkOverview>,
}

#[derive(Serialize)]
struct SinkOverview {
    name: String,
    r#type: String,
    state: SinkState,
    /// The process that the state, the error and the retry are from: the one where the sink does worst.
    process: Option<String>,
    /// How many processes are in its group, and how many told their state.
    members: Option<usize>,
    told: usize,
    error: Option<ErrorStatus>,
    next_retry: Option<Time>,
    lag: Option<Lag>,
    dead_letters: Option<usize>,
    /// The one with the most changes waiting, in any process.
    hot_row: Option<HotRow>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum SinkState {
    /// Its group has members, but none of them was asked.
    Running,
    Stopped,
    Parked,
    Unknown,
    #[serde(untagged)]
    Reported(State),
}

impl fmt::Display for SinkState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let (_, factory) = global.load()?;
    let config = &factory.config;
    args.sinks.iter().try_for_each(|name| config.sink(name).map(drop))?;
    let sinks: Vec<_> =
        config.sinks.iter().filter(|it| args.sinks.is_empty() || args.sinks.contains(&it.name)).collect();
    let cluster = Arc::new(Cluster::new(&config.kafka)?);
    let specs: Vec<_> = sinks.iter().map(|sink| factory.sink_spec(sink)).collect();
    let index = LetterIndex::new(&config.name, &specs, cluster.clone());
    let (snapshot, letters, members, processes) = tokio::join!(
        read_lags(config, &sinks, &specs, cluster.clone()),
        // On a task of its own, as a long count would make the others miss their deadlines.
        tokio::spawn(index.updated()),
        join_all(sinks.iter().map(|sink| cluster.members(&sink.group))),
        processes::ask(config, args.addresses),
    );
    let letters = letters.map_err(|_| Failure::blocked("internal", "counting the letters panicked")).flatten();
    let paused = specs.iter().filter(|sink| letters.as_ref().is_ok_and(|index| index.is_paused(sink)));
    let paused = Vec::from_iter(paused.map(|sink| &sink.name));

    let describe = |(sink, members): (&&SinkConfig, Result<Vec<String>, Failure>)| {
        let told = processes.iter().filter_map(|process| Some((process, process.sink(&sink.name)?)));
        let worst = told.clone().max_by_key(|(_, report)| (report.state, report.error.as_ref().map(|error| error.at)));
        let lag = snapshot.as_ref().ok().and_then(|snapshot| snapshot.lags.get(&sink.name));
        let gap = lag.and_then(|lag| lag.gap.as_ref()).filter(|_| worst.is_none_or(|(_, it)| !it.state.is_halted()));
        SinkOverview {
            name: sink.name.clone(),
            r#type: sink.r#type.clone(),
            state: match (worst, &members) {
                (Some((_, report)), _) => SinkState::Reported(report.state),
                (None, _) if sink.enabled && paused.contains(&&sink.name) => SinkState::Reported(State::Paused),
                (None, Ok(members)) if !members.is_empty() => SinkState::Running,
                (None, _) if !sink.enabled => SinkState::Parked,
                (None, Ok(_)) => SinkState::Stopped,
                (None, Err(_)) => SinkState::Unknown,
            },
            process: worst.map(|(process, _)| process.url.clone()),
            members: members.as_ref().ok().map(Vec::len),
            hot_row: told.clone().filter_map(|(_, report)| report.hot_row.clone()).max_by_key(|row| row.changes),
            told: told.count(),
            error: gap.map(ErrorStatus::from).or_else(|| worst?.1.error.clone()),
            next_retry: worst.and_then(|(_, report)| report.next_retry),
            lag: lag.cloned(),
            dead_letters: letters.as_ref().ok().map(|letters| letters.count_open(&sink.name)),
        }
    };
    let sinks = sinks.iter().zip(members).map(describe).collect();
    let failure = snapshot.err().or(letters.err());
    let overview =
        Overview { pipeline: config.name.clone(), kafka: failure.as_ref().map(ErrorStatus::from), processes, sinks };
    let printed = if global.json { say_json(&overview) } else { print::overview(&overview) };
    failure.map_or(printed, |failure| Err(failure.into()))
}

async fn read_lags(
    config: &Config,
    sinks: &[&SinkConfig],
    specs: &[SinkSpec],
    cluster: Arc<Cluster>,
) -> Result<LagSnapshot, Failure> {
    let stored = async |sink: &SinkSpec| {
        let Ok(Destination::Replica(replica)) = &sink.destination else { return None };
        let checkpoints = tokio::time::timeout(REPLICA_TIMEOUT, replica.checkpoints()).await.ok()?.ok()?;
        Some((sink.name.clone(), KnownPosition::Stored(checkpoints)))
    };
    let known: BTreeMap<_, _> = join_all(specs.iter().map(stored)).await.into_iter().flatten().collect();
    LagReader::new(config, sinks, cluster)?.read(&known).await
}
