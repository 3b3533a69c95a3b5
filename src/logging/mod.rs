//! Structured logs on standard error, and in a topic.

mod queue;
mod shipping;

use std::fmt::{self, Write};
use std::io::{self, IsTerminal};
use std::sync::LazyLock;

use indicatif::MultiProgress;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

use self::queue::LineSender;
pub use self::shipping::Shipping;

/// `[log]`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// How lines are written to standard error.
    format: Format,
    /// The least important lines that are logged.
    level: Level,
    /// A topic to which `run` also sends each line, as JSON. It is created if missing.
    pub topic: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

pub fn start(settings: Settings) {
    subscribe(&settings, None);
}

/// As [`start`], with a copy of each line for the topic.
pub fn start_shipping(settings: &Settings, shipping: &Shipping) {
    subscribe(settings, Some(shipping.line_sender.clone()));
}

/// Only our own events are logged: those of the clients' libraries may quote statements, URLs and rows.
fn subscribe(settings: &Settings, topic: Option<LineSender>) {
    let level = match settings.level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    let terminal = match settings.format {
        Format::Json => json_lines(|| AboveBars),
        Format::Text => {
            let fields = debug_fn(|out, field, value| match field.name() {
                "message" => write!(out, "{}", Printable(format_args!("{value:?}"))),
                name => write!(out, "{name}={}", Printable(format_args!("{value:?}"))),
            });
            let layer = tracing_subscriber::fmt::layer().with_writer(|| AboveBars).with_target(false);
            layer.with_ansi(io::stderr().is_terminal()).fmt_fields(fields.delimited(" ")).boxed()
        }
    };
    let layers: Vec<_> =
        [terminal].into_iter().chain(topic.map(|line_sender| json_lines(move || line_sender.clone()))).collect();
    // A program that embeds us may have a subscriber of its own.
    tracing_subscriber::registry().with(layers).with(Targets::new().with_target("deltafan", level)).try_init().ok();
}

fn json_lines(writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) -> Box<dyn Layer<Registry> + Send + Sync> {
    let layer = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    layer.json().flatten_event(true).with_span_list(false).boxed()
}

/// Where progress bars are added, so that log lines do not run into them.
pub fn bars() -> &'static MultiProgress {
    static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
    &BARS
}

/// Standard error, with the bars taken off it for each line.
struct AboveBars;

impl io::Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        bars().suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

/// Shows control characters as escapes, so that text from a record cannot steer a terminal or forge a line.
pub struct Printable<T>(pub T);

impl<T: fmt::Display> fmt::Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let text = self.0.to_string();
        text.chars().try_for_each(|c| if is_unsafe(c) { write!(f, "{}", c.escape_default()) } else { f.write_char(c) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        assert_eq!(Printable("Größe\u{1b}[2J\nINFO").to_string(), "Größe\\u{1b}[2J\\nINFO");
    }
}
