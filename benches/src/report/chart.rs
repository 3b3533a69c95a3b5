//! The replica's throughput as a bar chart. It brings its own background, so the page's does not matter.

use super::figure::round;
use super::{Figure, Report};
use crate::scenario::{Contender, Scenario};
use crate::statistics::Spread;

const WIDTH: f64 = 760.0;
const MARGIN: f64 = 20.0;
const HEADER: f64 = 68.0;
const BARS_LEFT: f64 = 196.0;
const LONGEST_BAR: f64 = 470.0;
const ROW: f64 = 20.0;
const GAP: f64 = 12.0;
const INK: &str = "#1f2328";
const FAINT_INK: &str = "#59636e";

struct Bar {
    label: &'static str,
    colour: &'static str,
    rate: Spread,
}

pub fn render(report: &Report) -> String {
    let mut body = String::new();
    let mut y = HEADER;
    for scenario in Scenario::COMPARED {
        let bars = bars(report, scenario);
        // Each workload has its own scale, or the fastest would flatten the others.
        let Some(fastest) = bars.iter().map(|bar| bar.rate.max).max_by(f64::total_cmp) else { continue };
        body += &text(MARGIN, y + 14.0, r#"font-weight="600""#, title(scenario));
        for bar in bars {
            y += ROW;
            body += &bar.draw(y, LONGEST_BAR / fastest);
        }
        y += ROW + GAP;
    }

    let heading =
        text(MARGIN, 32.0, r#"font-size="16" font-weight="600""#, "Changes a second into a PostgreSQL replica");
    let note = format!("Median and range on {} cores. Each workload has its own scale.", report.setting.cores);
    let note = text(MARGIN, 52.0, &format!(r#"fill="{FAINT_INK}""#), &note);
    let height = y + MARGIN - GAP;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"
 role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">
<title>Changes a second into a PostgreSQL replica, by workload and contender</title>
<rect width="{WIDTH}" height="{height}" rx="8" fill="#ffffff" stroke="#d1d9e0"/>
{heading}{note}{body}</svg>
"##
    )
}

fn bars(report: &Report, scenario: Scenario) -> Vec<Bar> {
    let rate = |contender| report.spread(scenario, contender, Figure::Rate);
    let bars = [
        ("deltafan, JSON", "#0969da", rate(Contender::Deltafan)),
        ("deltafan, Avro", "#6cb6ff", rate(Contender::DeltafanAvro)),
        ("Debezium JDBC sink", "#e16f24", rate(Contender::Peer)),
        ("PostgreSQL from memory", "#afb8c1", report.floor(scenario)),
    ];
    bars.into_iter().filter_map(|(label, colour, rate)| Some(Bar { label, colour, rate: rate? })).collect()
}

fn title(scenario: Scenario) -> &'static str {
    match scenario {
        Scenario::Snapshot => "Snapshot",
        Scenario::HotKeys => "Hot keys",
        Scenario::Tables => "50 tables",
        Scenario::Wide => "Wide rows",
        _ => "Inserts, updates and deletes",
    }
}

impl Bar {
    fn draw(&self, y: f64, scale: f64) -> String {
        let Self { label, colour, rate } = self;
        let [min, median, max] = [rate.min, rate.median, rate.max].map(|rate| (rate * scale).round());
        let (top, middle, baseline) = (y + 2.0, y + 10.0, y + 14.5);
        [
            text(BARS_LEFT - 8.0, baseline, &format!(r#"text-anchor="end" fill="{FAINT_INK}""#), label),
            format!("<rect x=\"{BARS_LEFT}\" y=\"{top}\" width=\"{median}\" height=\"16\" fill=\"{colour}\"/>\n"),
            format!("<path d=\"M{} {middle}H{}\" stroke=\"{INK}\"/>\n", BARS_LEFT + min, BARS_LEFT + max),
            text(BARS_LEFT + max + 6.0, baseline, "", &round(rate.median)),
        ]
        .concat()
    }
}

fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    format!("<text x=\"{x}\" y=\"{y}\" {attributes}>{content}</text>\n")
}
