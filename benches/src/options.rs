//! The command line, and the trials that it chooses.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use crate::scenario::{Contender, Scenario, Size};

/// Measures deltafan beside Debezium's JDBC sink and the floors, on a private stack.
#[derive(Parser)]
#[command(
    bin_name = "scripts/bench",
    after_help = "DELTAFAN_BENCH_BUILD names a folder with deltafan and examples/deltafan-bench, to skip the build."
)]
pub struct Options {
    /// Smaller workloads, and one run unless --runs says otherwise
    #[arg(long)]
    quick: bool,
    /// Only this scenario; may be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<Scenario>,
    /// Only this contender; may be repeated
    #[arg(long, value_name = "NAME")]
    contender: Vec<Contender>,
    /// How often to run each trial [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    runs: Option<u8>,
    /// The peer's heap in small-heap, as Java takes it
    #[arg(long, value_name = "SIZE", default_value = "384M")]
    pub small_heap: String,
    /// Leave the stack and its filled topics for the next run
    #[arg(long)]
    keep: bool,
    /// Print every trial's figures as JSON, in place of the tables
    #[arg(long)]
    pub json: bool,
    /// Also draw the replica's throughput, as SVG
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
    /// Measure nothing, and report from the saved output of --json
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// Measure nothing, and list the chosen scenarios with their contenders
    #[arg(long)]
    pub list: bool,
}

impl Options {
    pub fn size(&self) -> Size {
        if self.quick { Size::Quick } else { Size::Full }
    }

    pub fn runs(&self) -> u8 {
        self.runs.unwrap_or(if self.quick { 1 } else { 3 })
    }

    pub fn plan(&self) -> Vec<(Scenario, Vec<Contender>)> {
        chosen(Scenario::value_variants(), &self.only)
            .into_iter()
            .map(|scenario| (scenario, chosen(scenario.contenders(), &self.contender)))
            .filter(|(_, contenders)| !contenders.is_empty())
            .collect()
    }
}

fn chosen<T: Copy + PartialEq>(all: &[T], named: &[T]) -> Vec<T> {
    all.iter().copied().filter(|one| named.is_empty() || named.contains(one)).collect()
}
