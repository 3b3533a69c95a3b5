//! The figures of a run, and the forms in which they are shown.

mod chart;
mod figure;
mod setting;
mod tables;
mod targets;

use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use figure::{Figure, Figures};
pub use setting::Setting;

use crate::scenario::{Contender, Scenario};
use crate::statistics::Spread;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub setting: Setting,
    pub trials: Vec<Trial>,
}

#[derive(Serialize, Deserialize)]
pub struct Trial {
    pub scenario: Scenario,
    pub contender: Contender,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Figures(Figures),
    Error(String),
}

impl Report {
    pub fn load(file: &Path) -> Result<Self> {
        let text = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        serde_json::from_slice(&text).with_context(|| format!("{} is not the output of --json", file.display()))
    }

    pub fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)?)
    }

    pub fn markdown(&self) -> String {
        tables::render(self)
    }

    pub fn chart(&self) -> String {
        chart::render(self)
    }

    pub fn failures(&self) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(|trial| matches!(trial.outcome, Outcome::Error(_)))
    }

    fn spread(&self, scenario: Scenario, contender: Contender, figure: Figure) -> Option<Spread> {
        let trials = self.trials.iter().filter(|trial| trial.scenario == scenario && trial.contender == contender);
        let values = trials.filter_map(|trial| match &trial.outcome {
            Outcome::Figures(figures) => figures.get(&figure).copied(),
            Outcome::Error(_) => None,
        });
        Spread::of(values.collect())
    }

    /// The rate of the fastest floor that writes to the scenario's destination.
    fn floor(&self, scenario: Scenario) -> Option<Spread> {
        [Contender::FloorCopy, Contender::FloorUnnest, Contender::FloorClient]
            .into_iter()
            .filter_map(|floor| self.spread(scenario, floor, Figure::Rate))
            .max_by(|one, other| one.median.total_cmp(&other.median))
    }
}

impl From<Result<Figures>> for Outcome {
    fn from(result: Result<Figures>) -> Self {
        result.map_or_else(|error| Self::Error(format!("{error:#}")), Self::Figures)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Figures(figures) => {
                let parts =
                    figures.iter().map(|(figure, &value)| format!("{} {}", figure::round(value), figure.label()));
                formatter.write_str(&parts.collect::<Vec<_>>().join("; "))
            }
            Self::Error(error) => write!(formatter, "FAILED: {error}"),
        }
    }
}
