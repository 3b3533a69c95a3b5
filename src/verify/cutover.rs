//! What a promotion asks of the pipeline: that the sink has every change, and that no other has come since.

use deltafan_core::{Change, Failure, Table};
use deltafan_engine::ports::Extents;
use deltafan_postgres::promote::NOT_PROMOTED;
use deltafan_postgres::verify::Comparison;
use tokio::time::{Instant, sleep, timeout_at};

use super::Verifier;
use super::sync_point::POLL_INTERVAL;
use super::topics::Ranges;

impl<'a> Verifier<'a> {
    pub fn comparison(&self) -> &Comparison<'a> {
        &self.comparison
    }

    pub async fn sink_tables(&self) -> Result<Vec<Table>, Failure> {
        Ok(self.tables().await?.present.iter().map(|table| Table::clone(table)).collect())
    }

    /// Waits until the sink has what the source has committed by now, and returns the extents that hold it.
    pub async fn wait_until_caught_up(&self) -> Result<Extents, Failure> {
        let deadline = Instant::now() + self.request.max_wait;
        let extents = self.extents_with_all_changes(deadline).await?;
        loop {
            let backlog = self.backlog(&extents).await?;
            let is_running = !self.cluster.members(&self.sink.group).await?.is_empty();
            let is_final = backlog.is_empty() || !is_running || Instant::now() >= deadline;
            if is_final && !self.holds_a_change(backlog).await? {
                return Ok(extents);
            } else if is_final {
                let message = format!("sink \"{}\" has not taken every change", self.sink.name);
                return Err(Failure::blocked(NOT_PROMOTED, message)
                    .with_fix("run it, see `deltafan status`, or give a longer --wait"));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    pub async fn ensure_no_change_since(&self, reached: &Extents) -> Result<(), Failure> {
        let now = self.extents_with_all_changes(Instant::now() + self.request.max_wait).await?;
        let new = now.into_iter().map(|(partition, all)| {
            let start = reached.get(&partition).map_or(all.start, |before| before.end);
            (partition, start..all.end)
        });
        if self.holds_a_change(new.collect()).await? {
            return Err(Failure::blocked(NOT_PROMOTED, "the source is still being written")
                .with_fix("stop the application's writes, and promote again"));
        }
        Ok(())
    }

    async fn extents_with_all_changes(&self, deadline: Instant) -> Result<Extents, Failure> {
        let (position, mut delay) = (self.comparison.source_position().await?, String::new());
        match timeout_at(deadline, self.wait_for_debezium(position, &mut delay)).await {
            Ok(waited) => waited.map(|(extents, _)| extents),
            Err(_) => Err(Failure::blocked(NOT_PROMOTED, "the source's last changes are not known to be in Kafka")
                .with_fix(delay)),
        }
    }

    /// Heartbeats and other tables' changes do not count.
    async fn holds_a_change(&self, ranges: Ranges) -> Result<bool, Failure> {
        let mut is_found = false;
        self.changes(ranges, |change: Change| is_found |= self.selection.wants(&change)).await.map(|()| is_found)
    }
}
