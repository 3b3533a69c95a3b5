//! Why a run has ended, and whether it did what was asked of it.

use deltafan_engine::delivery::{Monitor, State};

use super::Supervisor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    CaughtUp,
    /// It was to catch up, and cannot.
    Blocked,
    Panicked,
}

impl Supervisor {
    /// The error says what was in the way. `why_stopped` begins it if the run was stopped short of its goal.
    pub fn result(&self, ending: Ending, why_stopped: &str) -> Result<(), String> {
        match ending {
            Ending::CaughtUp => Ok(()),
            Ending::Stopped if self.options.goal.is_none() => Ok(()),
            Ending::Stopped => Err(format!("{why_stopped} before catching up{}", self.obstacles())),
            Ending::Blocked => Err(format!("cannot catch up{}", self.obstacles())),
            Ending::Panicked => Err("a sink stopped on an internal error; nothing is lost".into()),
        }
    }

    fn obstacles(&self) -> String {
        let describe = |who: String, monitor: &Monitor| {
            let status = monitor.status();
            if status.state() == State::Paused {
                return Some(format!(". {who} is paused; resume it in the console, or through the admin listener"));
            }
            status.obstacle().map(|obstacle| format!(". {who} is {}: {}", status.state(), obstacle.failure))
        };
        let loaded = self.loaded();
        let sinks = loaded.monitors.iter().filter_map(|(name, monitor)| describe(format!("Sink \"{name}\""), monitor));
        describe("The pipeline".into(), &self.kafka).into_iter().chain(sinks).collect()
    }
}
