//! Times a backlog from the end of its warm-up until all of it has arrived, in the same way for every contender.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::report::{Figure, Figures};
use crate::stack::{PATIENCE, Stack};
use crate::usage::Process;

/// The share of a backlog that has arrived when the clock starts.
const WARM_UP: f64 = 0.1;
const LONGEST_POLL: Duration = Duration::from_millis(20);

/// What shows how much of a backlog has arrived.
pub trait Gauge {
    /// The service that takes the changes, if it is one of the stack's, and the figure for its CPU time.
    const SERVICE: Option<(&'static str, Figure)> = None;

    /// From 0 to 1.
    async fn share(&mut self) -> Result<f64>;
}

/// `contender` is `None` for a floor, which runs in this process beside the gauge.
pub async fn time<G: Gauge>(
    stack: &Stack,
    contender: Option<Process>,
    changes: usize,
    mut gauge: G,
) -> Result<Figures> {
    let mut meters = vec![(Figure::KafkaCpu, stack.process("kafka")?)];
    meters.extend(contender.map(|process| (Figure::OwnCpu, process)));
    if let Some((service, figure)) = G::SERVICE {
        meters.push((figure, stack.process(service)?));
    }
    let read_meters = || meters.iter().map(|(_, process)| process.family_cpu()).collect::<Result<Vec<_>>>();

    // Changes arrive in batches, so the share that was seen counts and not the one that was awaited.
    let warm = reach(&mut gauge, WARM_UP).await?;
    let (began, before) = (Instant::now(), read_meters()?);
    ensure!(warm < 0.9, "{:.0}% arrived at once, which leaves too little to time", warm * 100.0);
    reach(&mut gauge, 1.0).await?;
    let (elapsed, after) = (began.elapsed(), read_meters()?);

    let timed = changes as f64 * (1.0 - warm);
    let mut figures = Figures::from([(Figure::Rate, timed / elapsed.as_secs_f64())]);
    for (((figure, _), before), after) in meters.iter().zip(before).zip(after) {
        figures.insert(*figure, after.saturating_sub(before).as_secs_f64() * 1e6 / timed);
    }
    if let Some(process) = contender {
        figures.insert(Figure::PeakMemory, process.peak_resident_mib()?);
    }
    Ok(figures)
}

async fn reach(gauge: &mut impl Gauge, goal: f64) -> Result<f64> {
    let began = Instant::now();
    let (mut best, mut since) = (0.0, began);
    loop {
        let share = gauge.share().await?;
        if share >= goal {
            return Ok(share);
        }
        if share > best {
            (best, since) = (share, Instant::now());
        }
        ensure!(since.elapsed() < PATIENCE, "stalled at {:.0}%", share * 100.0);
        // Often enough to time a short trial to 2%, and seldom enough to leave the cores to a long one.
        tokio::time::sleep(LONGEST_POLL.min(began.elapsed() / 50)).await;
    }
}
