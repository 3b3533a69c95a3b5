//! What deltafan aims for, judged by the medians. A target whose figures were not measured is left out.

use clap::ValueEnum;

use super::figure::round;
use super::{Figure, Report};
use crate::scenario::{Contender, Scenario};

use Bound::{AtLeast, AtMost, Under};

pub struct Target {
    pub figure: String,
    bound: Bound,
    unit: &'static str,
    value: f64,
}

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

impl Target {
    pub fn is_met(&self) -> bool {
        match self.bound {
            AtLeast(limit) => self.value >= limit,
            AtMost(limit) => self.value <= limit,
            Under(limit) => self.value < limit,
        }
    }

    pub fn goal(&self) -> String {
        match self.bound {
            AtLeast(limit) => format!("at least {limit}{}", self.unit),
            AtMost(limit) => format!("at most {limit}{}", self.unit),
            Under(limit) => format!("under {limit}{}", self.unit),
        }
    }

    pub fn measured(&self) -> String {
        format!("{}{}", round(self.value), self.unit)
    }
}

pub fn all(report: &Report) -> Vec<Target> {
    let median = |scenario, contender, figure| report.spread(scenario, contender, figure).map(|spread| spread.median);
    let own = |scenario, figure| median(scenario, Contender::Deltafan, figure);
    let to_peer = |scenario, figure| Some(own(scenario, figure)? / median(scenario, Contender::Peer, figure)?);
    let to_floor = |scenario| Some(own(scenario, Figure::Rate)? / report.floor(scenario)?.median);
    let between = |scenario, base, figure| Some(own(scenario, figure)? / own(base, figure)?);
    let percent = |ratio: Option<f64>| ratio.map(|ratio| ratio * 100.0);

    let mut targets = Vec::new();
    let mut add = |figure: &str, bound, unit, value: Option<f64>| {
        targets.extend(value.map(|value| Target { figure: figure.to_owned(), bound, unit, value }));
    };
    for scenario in [Scenario::Snapshot, Scenario::Mixed] {
        let [rate, cpu, memory] = ["changes/s", "own CPU", "peak memory"].map(|figure| format!("{scenario}, {figure}"));
        add(&rate, AtLeast(7.0), " × the peer's", to_peer(scenario, Figure::Rate));
        add(&rate, AtLeast(65.0), "% of the floor", percent(to_floor(scenario)));
        add(&cpu, AtMost(6.0), "% of the peer's", percent(to_peer(scenario, Figure::OwnCpu)));
        add(&memory, AtMost(10.0), "% of the peer's", percent(to_peer(scenario, Figure::PeakMemory)));
        let distant = median(scenario, Contender::DeltafanDistant, Figure::Rate);
        let to_near = distant.zip(own(scenario, Figure::Rate)).map(|(distant, near)| distant / near);
        add(&format!("{scenario}, a replica 20 ms away"), AtLeast(70.0), "% of one on loopback", percent(to_near));
    }
    let copied = median(Scenario::Snapshot, Contender::PlainCopy, Figure::PostgresCpu);
    let to_copy = own(Scenario::Snapshot, Figure::PostgresCpu).zip(copied).map(|(own, copied)| own / copied);
    add("snapshot, PostgreSQL's CPU", AtMost(1.4), " × plain COPY's", to_copy);
    add("50 tables, changes/s", AtLeast(5.0), " × the peer's", to_peer(Scenario::Tables, Figure::Rate));
    let peaks = Scenario::value_variants().iter().flat_map(|&scenario| {
        let contenders = scenario.contenders().iter().filter(|contender| **contender != Contender::Peer);
        contenders.filter_map(move |contender| median(scenario, *contender, Figure::PeakMemory))
    });
    add("any workload and format, peak memory", AtMost(96.0), " MiB", peaks.max_by(f64::total_cmp));
    for (scenario, share) in [(Scenario::Rabbitmq, 70.0), (Scenario::Webhook, 85.0)] {
        add(&format!("{scenario}, changes/s"), AtLeast(share), "% of the floor", percent(to_floor(scenario)));
    }
    let batched = between(Scenario::SlowWebhookBatches, Scenario::SlowWebhook, Figure::Rate);
    add("webhook of 20 ms, batches of 100", AtLeast(30.0), " × single requests", batched);
    let shaped = between(Scenario::WebhookShaped, Scenario::Webhook, Figure::OwnCpu);
    add("webhook, shaped requests, own CPU", AtMost(1.5), " × plain ones'", shaped);
    add("Kafka append to row visible, p99", AtMost(1.0), " × the peer's", to_peer(Scenario::Latency, Figure::P99));
    add("source commit to all three sinks, p99", Under(1_000.0), " ms", own(Scenario::EndToEnd, Figure::P99));
    for (what, small, large) in [
        ("records", Scenario::SmallSnapshot, Scenario::Snapshot),
        ("tables", Scenario::FewTables, Scenario::Tables),
        ("partitions", Scenario::Mixed, Scenario::ManyPartitions),
    ] {
        let slowdown = between(small, large, Figure::Rate);
        add(&format!("ten times the {what}, time for a change"), AtMost(1.2), " ×", slowdown);
    }
    for (figure, scenario, clean) in [
        ("one bad row in 1,000", Scenario::BadRows, Scenario::SmallSnapshot),
        ("one bad row in 100", Scenario::ManyBadRows, Scenario::SmallSnapshot),
        ("webhook, one bad row in 100", Scenario::WebhookBadRows, Scenario::Webhook),
    ] {
        add(figure, AtLeast(50.0), "% of the clean speed", percent(between(scenario, clean, Figure::Rate)));
    }
    let whole = median(Scenario::Mixed, Contender::DeltafanTransactions, Figure::Rate);
    let to_rows = whole.zip(own(Scenario::Mixed, Figure::Rate)).map(|(whole, rows)| whole / rows);
    add("mixed, whole transactions", AtLeast(50.0), "% of the speed by rows", percent(to_rows));
    for scenario in [Scenario::Snapshot, Scenario::Mixed] {
        let history = median(scenario, Contender::DeltafanHistory, Figure::Rate);
        let to_mirror = history.zip(own(scenario, Figure::Rate)).map(|(history, mirror)| history / mirror);
        add(&format!("{scenario}, history"), AtLeast(50.0), "% of a mirror's speed", percent(to_mirror));
    }
    add("idle, three sinks", Under(1.0), "% of a core", own(Scenario::Idle, Figure::IdleCpu));
    add("idle, 50 sinks", AtMost(3.0), "% of a core", own(Scenario::IdleSinks, Figure::IdleCpu));
    add("idle, 50 sinks", AtMost(340.0), " threads", own(Scenario::IdleSinks, Figure::Threads));
    add("idle, 500 topics", AtMost(2.0), "% of a core", own(Scenario::IdleTopics, Figure::IdleCpu));
    add("one table of ten, fetched", AtMost(11.0), "% of the bytes", own(Scenario::OneTable, Figure::Fetched));
    targets
}
