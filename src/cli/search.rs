//! Shows how far the search of a `trace` or a `resend` has come.

use std::convert::Infallible;
use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use deltafan_engine::search::Counts;

use super::progress::Bar;
use super::remark;
use crate::search_scope::Scope;

const BAR_INTERVAL: Duration = Duration::from_millis(200);
/// Without a terminal, so many of those pass between two lines.
const LINE_EVERY: u32 = 25;

/// Shows how far a search has come while the work goes on, and then what was read.
pub async fn watch<T>(scope: &Scope<'_>, counts: Arc<Counts>, work: impl Future<Output = T>) -> T {
    let result = tokio::select! {
        result = work => result,
        never = show_progress(scope, &counts) => match never {},
    };
    let [read, unreadable] = [&counts.read, &counts.unreadable].map(|count| count.load(Ordering::Relaxed));
    remark(format_args!("read {read} records, from {} of {} partitions", scope.ranges.len(), scope.extents.len()));
    if let Some(oldest) = scope.cut_off() {
        remark(format_args!("Kafka no longer has the records before {oldest}"));
    }
    if unreadable > 0 {
        remark(format_args!("{unreadable} of them cannot be decoded at all; `deltafan check` may say why"));
    }
    result
}

async fn show_progress(scope: &Scope<'_>, counts: &Counts) -> Infallible {
    let total = scope.ranges.values().map(|range| range.end.0.abs_diff(range.start.0)).sum();
    let (bar, mut ticks) = (Bar::new("reading"), 0);
    loop {
        tokio::time::sleep(BAR_INTERVAL).await;
        let read = counts.read.load(Ordering::Relaxed);
        bar.show(read, total, "");
        ticks = (ticks + 1) % LINE_EVERY;
        if ticks == 0 && !std::io::stderr().is_terminal() {
            remark(format_args!("read {read} of {total} records"));
        }
    }
}
