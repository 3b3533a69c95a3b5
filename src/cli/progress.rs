//! Progress bars. They show only on a terminal, below the log, and leave nothing behind.

use std::fmt::Display;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::logging::{self, Printable};

const COUNTING: &str = "{prefix} [{bar:24}] {percent:>3}% {human_pos} of {human_len}, {eta} left  {wide_msg}";
const WAITING: &str = "{prefix} {wide_msg}";

pub struct Bar(ProgressBar);

impl Bar {
    pub fn new(label: &str) -> Self {
        let bar = ProgressBar::no_length().with_prefix(label.to_owned()).with_finish(ProgressFinish::AndClear);
        Self(logging::bars().add(bar))
    }

    pub fn show(&self, done: u64, total: u64, note: impl Display) {
        self.0.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
        self.draw(COUNTING, note);
    }

    /// For when there is nothing to count.
    pub fn say(&self, note: impl Display) {
        self.draw(WAITING, note);
    }

    /// Takes the bar off the screen meanwhile.
    pub fn suspend<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.suspend(work)
    }

    fn draw(&self, template: &str, note: impl Display) {
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.0.set_style(style.progress_chars("#>-"));
        }
        self.0.set_message(Printable(note).to_string());
    }
}
