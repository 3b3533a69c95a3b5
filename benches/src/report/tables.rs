//! The report as Markdown.

use super::figure::{round, thousands};
use super::{Figure, Report, targets};
use crate::scenario::Scenario;
use crate::statistics::Spread;

const REPLICA: &[Figure] = &[Figure::Rate, Figure::OwnCpu, Figure::PeakMemory, Figure::PostgresCpu, Figure::KafkaCpu];
const STREAM: &[Figure] =
    &[Figure::Rate, Figure::OwnCpu, Figure::PeakMemory, Figure::RabbitmqCpu, Figure::KafkaCpu, Figure::MessageSize];
const IDLE: &[Figure] = &[Figure::IdleCpu, Figure::Threads, Figure::PeakMemory];
const LATENCY: &[Figure] = &[Figure::P50, Figure::P99, Figure::ReplicaP99, Figure::QueueP99, Figure::WebhookP99];

const SECTIONS: [(&str, &[Scenario], &[Figure]); 7] = [
    ("Replica", &Scenario::COMPARED, REPLICA),
    ("The peer with a small heap", &[Scenario::SmallHeap], REPLICA),
    (
        "Scale and bad rows",
        &[
            Scenario::SmallSnapshot,
            Scenario::BadRows,
            Scenario::ManyBadRows,
            Scenario::FewTables,
            Scenario::ManyPartitions,
        ],
        REPLICA,
    ),
    (
        "RabbitMQ and webhook",
        &[
            Scenario::Rabbitmq,
            Scenario::Webhook,
            Scenario::WebhookBadRows,
            Scenario::WebhookShaped,
            Scenario::SlowWebhook,
            Scenario::SlowWebhookBatches,
        ],
        STREAM,
    ),
    ("Latency", &[Scenario::Latency, Scenario::EndToEnd], LATENCY),
    ("Idle", &[Scenario::Idle, Scenario::IdleSinks, Scenario::IdleTopics], IDLE),
    ("One table of ten", &[Scenario::OneTable], &[Figure::Fetched]),
];

pub fn render(report: &Report) -> String {
    let mut text = "Medians, with the least and the greatest in brackets. CPU times are for one change.\n".to_owned();
    for (title, scenarios, figures) in SECTIONS {
        let labels = figures.iter().map(|figure| figure.label());
        let header: Vec<_> = ["scenario", "changes", "contender"].into_iter().chain(labels).collect();
        text += &table(title, &header, scenarios.iter().flat_map(|&scenario| rows(report, scenario, figures)));
    }

    let targets = targets::all(report).into_iter().map(|target| {
        let verdict = if target.is_met() { "met" } else { "**missed**" };
        vec![target.figure.clone(), target.goal(), target.measured(), verdict.to_owned()]
    });
    text += &table("Targets", &["figure", "to reach", "measured", "verdict"], targets);

    let failures = report.failures().map(|trial| {
        let error = trial.outcome.to_string().replace(['\n', '|'], " ");
        vec![trial.scenario.to_string(), trial.contender.to_string(), error]
    });
    text += &table("Failed trials", &["scenario", "contender", "error"], failures);
    text + &format!("\n### Hardware and versions\n\n{}", report.setting)
}

fn rows(report: &Report, scenario: Scenario, figures: &[Figure]) -> Vec<Vec<String>> {
    let changes = thousands(scenario.workload(report.setting.size).changes);
    let row = |&contender| {
        let spreads: Vec<_> = figures.iter().map(|&figure| report.spread(scenario, contender, figure)).collect();
        let cells = spreads.iter().map(|spread| spread.map(cell).unwrap_or_default());
        let row = [scenario.to_string(), changes.clone(), contender.to_string()].into_iter().chain(cells).collect();
        spreads.iter().any(Option::is_some).then_some(row)
    };
    scenario.contenders().iter().filter_map(row).collect()
}

fn cell(spread: Spread) -> String {
    let [min, median, max] = [spread.min, spread.median, spread.max].map(round);
    if min == max { median } else { format!("{median} ({min}–{max})") }
}

/// Empty if there are no rows.
fn table(title: &str, header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let body: String = rows.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    if body.is_empty() {
        return body;
    }
    format!("\n### {title}\n\n| {} |\n|{}\n{body}", header.join(" | "), "---|".repeat(header.len()))
}
