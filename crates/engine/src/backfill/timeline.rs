//! When one signal's snapshot ran. A connector runs one snapshot at a time.

use deltafan_debezium::incremental_snapshot::{Notification, SnapshotEvent};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Signalled,
    Running,
    Ended,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    pub phase: Phase,
    /// The times in milliseconds from which rows are the signal's, or are not. Before the first they are taken to be,
    /// as a row can be read sooner than the notification that announces it.
    turns: Vec<(i64, bool)>,
}

impl Timeline {
    /// Takes the connector's next notification.
    pub fn note(&mut self, own_id: &str, Notification { signal_id, event, at }: &Notification) {
        let after = at.saturating_add(1);
        let (phase, turn) = match (self.phase, event, signal_id == own_id) {
            (_, SnapshotEvent::Restarted, _) => return,
            (Phase::Running, SnapshotEvent::Ended, _) | (_, SnapshotEvent::Ended, true) => {
                (Phase::Ended, (after, false))
            }
            // Also after the end, when a restarted connector goes on from an older position.
            (_, _, true) => (Phase::Running, (*at, true)),
            (Phase::Signalled, SnapshotEvent::Ended, false) => (Phase::Signalled, (after, true)),
            (Phase::Signalled, _, false) => (Phase::Signalled, (*at, false)),
            (Phase::Running, SnapshotEvent::Started, false) => (Phase::Ended, (*at, false)),
            (Phase::Running | Phase::Ended, _, false) => return,
        };
        self.phase = phase;
        if turn.1 != self.is_own(i64::MAX) {
            self.turns.push(turn);
        }
    }

    pub fn is_own(&self, at: i64) -> bool {
        self.turns.iter().rfind(|(from, _)| *from <= at).is_none_or(|(_, is_own)| *is_own)
    }

    /// In milliseconds.
    pub fn ended_at(&self) -> Option<i64> {
        self.turns.last().filter(|_| self.phase == Phase::Ended).map(|(at, _)| *at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a signal's id and an event, and comes 10 ms after the one before. The answer is for the times
    /// between.
    fn own_times(events: &str) -> String {
        let mut timeline = Timeline::default();
        for (at, word) in (1..).map(|step| step * 10).zip(events.split(' ')) {
            let event = match &word[1..] {
                "(" => SnapshotEvent::Started,
                ")" => SnapshotEvent::Ended,
                _ => SnapshotEvent::Progressed,
            };
            timeline.note("a", &Notification { signal_id: word[..1].into(), event, at });
        }
        (0..=events.split(' ').count() as i64)
            .map(|step| if timeline.is_own(step * 10 + 5) { 'a' } else { '-' })
            .collect()
    }

    #[test]
    fn rows_are_a_signals_own_unless_it_has_ended_or_another_runs() {
        for (events, expected) in [
            ("a( a. a) b( b)", "aaa---"),
            ("b( b) a( a)", "a-aa-"),
            ("b( a. a)", "a-a-"),
            ("a( b. b)", "aaa-"),
            ("a( a) a. a)", "aa-a-"),
            ("a( b( b)", "aa--"),
        ] {
            assert_eq!(own_times(events), expected, "{events}");
        }
    }
}
