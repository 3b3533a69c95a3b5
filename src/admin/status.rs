//! What `/api/status` says, which `deltafan status` reads too. Fields may be added, but never changed.

use std::collections::BTreeMap;
use std::time::SystemTime;

use deltafan_core::Failure;
use deltafan_engine::delivery::{HotRow, Incident, State};
use serde::{Deserialize, Serialize, Serializer};

use super::replay_report::ReplayReport;
use crate::lag::Lag;

#[derive(Serialize, Deserialize)]
pub struct PipelineStatus {
    pub pipeline: String,
    pub version: String,
    pub at: Time,
    /// Whether there is a token, without which nothing can be done.
    pub actions: bool,
    /// Why Kafka cannot be reached or asked.
    pub kafka: Option<ErrorStatus>,
    /// Why the last reload changed nothing.
    pub reload: Option<ErrorStatus>,
    /// The latest that was asked of this process.
    #[serde(skip_deserializing)]
    pub(super) replay: Option<ReplayReport>,
    pub topics: Vec<TopicStatus>,
    pub sinks: Vec<SinkStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct TopicStatus {
    pub name: String,
    pub partitions: usize,
}

/// The lag and the letters are the whole sink's, and the rest is this process's.
#[derive(Serialize, Deserialize)]
pub struct SinkStatus {
    pub name: String,
    pub r#type: String,
    pub state: State,
    pub error: Option<ErrorStatus>,
    pub next_retry: Option<Time>,
    pub lag: Option<Lag>,
    pub dead_letters: Option<usize>,
    pub changes: BTreeMap<String, u64>,
    pub retries: u64,
    #[serde(default)]
    pub replayed: u64,
    pub buffer: Buffer,
    pub hot_row: Option<HotRow>,
}

#[derive(Serialize, Deserialize)]
pub struct Buffer {
    pub used: usize,
    pub limit: usize,
}

/// It holds only what is logged too.
#[derive(Clone, Serialize, Deserialize)]
pub struct ErrorStatus {
    pub code: String,
    pub message: String,
    pub fix: Option<String>,
    pub at: Time,
    /// The record at which it was seen.
    pub origin: Option<String>,
}

impl From<&Incident> for ErrorStatus {
    fn from(Incident { failure, origin, at }: &Incident) -> Self {
        let (code, origin) = (failure.code.into(), origin.as_ref().map(ToString::to_string));
        Self { code, message: failure.message.clone(), fix: failure.fix.clone(), at: Time(*at), origin }
    }
}

impl From<&Failure> for ErrorStatus {
    fn from(failure: &Failure) -> Self {
        Self::from(&Incident::new(failure, None))
    }
}

/// Written in RFC 3339, to the millisecond.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Time(#[serde(with = "humantime_serde")] pub SystemTime);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&humantime::format_rfc3339_millis(self.0))
    }
}
