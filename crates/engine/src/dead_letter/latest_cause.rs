//! The state topic's facts about why letters have failed again in a replay.
//!
//! They only change what an operator sees and selects by. A new copy of the letter would also change its age, on which
//! the order of a replay rests.

use std::collections::BTreeMap;
use std::time::SystemTime;

use deltafan_core::Failure;
use serde::{Deserialize, Serialize};

use super::{LetterEntry, StateTopic};

pub const PREFIX: &str = "refused ";

/// It holds none of the destination's own words, and so no row value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LatestCause {
    code: String,
    summary: String,
    pub fix: Option<String>,
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
}

/// Gives each letter the cause of its latest replay, unless the sink has failed on it again since.
pub fn apply(causes: &BTreeMap<String, LatestCause>, entries: &mut [LetterEntry]) {
    for entry in entries.iter_mut().filter(|_| !causes.is_empty()) {
        if let Some(cause) = causes.get(&entry.id.to_string()).filter(|cause| cause.at >= entry.failed_at) {
            (entry.code, entry.summary) = (cause.code.as_str().into(), cause.summary.as_str().into());
            entry.latest_cause = Some(Box::new(cause.clone()));
        }
    }
}

/// Stores a replay's failure, if it is news.
pub async fn note(state_topic: &StateTopic, entry: &LetterEntry, failure: &Failure) -> Result<(), Failure> {
    if (&*entry.code, &*entry.summary) == (failure.code, &*failure.message) {
        return Ok(());
    }
    let (code, summary, fix) = (failure.code.into(), failure.message.clone(), failure.fix.clone());
    let cause = LatestCause { code, summary, fix, at: SystemTime::now().max(entry.failed_at) };
    state_topic.append(PREFIX, &[(entry.id.to_string(), cause)].into()).await
}
