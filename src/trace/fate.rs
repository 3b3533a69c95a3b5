//! What became of one change in one sink. Fields may be added, but never changed.

use std::fmt;

use deltafan_core::Origin;
use deltafan_engine::dead_letter::{LetterEntry, LetterId, Resolution};
use deltafan_engine::search::Verdict;
use serde::Serialize;

use super::standing::{Place, Standing};

#[derive(Serialize)]
#[serde(tag = "fate", rename_all = "snake_case")]
pub enum Fate {
    /// `by_current_rules` says that the rules of the time are not known, and may have decided otherwise.
    Delivered {
        id: String,
        by_current_rules: bool,
    },
    Filtered {
        rule: &'static str,
        by_current_rules: bool,
    },
    /// Debezium sent it a second time, which the sink has left out.
    Resent,
    DeadLetter {
        letter: LetterId,
        code: String,
        summary: String,
        resolution: Option<Box<Resolution>>,
    },
    Waiting {
        /// The sink's position: the first record of the partition that it has not settled.
        behind: String,
        /// How many offsets lie between the two.
        distance: i64,
        state: &'static str,
    },
    Unknown {
        reason: String,
    },
}

impl Fate {
    pub(super) fn of(origin: &Origin, verdict: &Verdict, standing: &Standing<'_>) -> Self {
        match (standing.place_of(origin), verdict) {
            (Place::Unknown(reason), _) => Self::unknown(reason),
            (Place::Ahead(at), _) => {
                Self::Waiting { behind: at.to_string(), distance: origin.offset.0 - at.offset.0, state: standing.state }
            }
            (Place::Passed, Verdict::Takes(seen)) => Self::Delivered { id: seen.message_id(), by_current_rules: true },
            (Place::Passed, Verdict::Filtered(rule)) => Self::Filtered { rule, by_current_rules: true },
            (Place::Passed, Verdict::Resent) => Self::Resent,
            (Place::Passed, Verdict::Refuses(failure)) => Self::unknown(format!(
                "the sink has passed it without a letter, but would refuse it now: {}",
                failure.message
            )),
        }
    }

    pub(super) fn of_letter(letter: &LetterEntry) -> Self {
        let (code, summary) = (letter.code.to_string(), letter.summary.to_string());
        Self::DeadLetter { letter: letter.id, code, summary, resolution: letter.resolution.clone() }
    }

    pub(super) fn unknown(reason: impl Into<String>) -> Self {
        Self::Unknown { reason: reason.into() }
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Delivered { id, .. } => write!(f, "delivered as {id}, by today's rules"),
            Self::Filtered { rule: "backfill", .. } => write!(f, "filtered, as a row of another sink's backfill"),
            Self::Filtered { rule, .. } => write!(f, "filtered by `{rule}`, by today's rules"),
            Self::Resent => write!(f, "left out, as Debezium had sent it before"),
            Self::DeadLetter { letter, code, summary, resolution: None } => {
                write!(f, "dead letter {letter}, open: {summary} ({code})")
            }
            Self::DeadLetter { letter, code, resolution: Some(resolution), .. } => {
                let Resolution { action, attribution, at, .. } = &**resolution;
                let at = humantime::format_rfc3339_seconds(*at);
                write!(f, "dead letter {letter} ({code}), {action} by {} at {at}", attribution.by)?;
                attribution.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
            }
            Self::Waiting { distance: 0, state, .. } => write!(f, "waiting, first in line; the sink is {state}"),
            Self::Waiting { behind, distance, state } => {
                write!(f, "waiting, {distance} behind {behind}; the sink is {state}")
            }
            Self::Unknown { reason } => write!(f, "unknown: {reason}"),
        }
    }
}
