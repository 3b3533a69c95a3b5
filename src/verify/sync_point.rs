//! Waits for the pipeline to pass a sync point, which is a position in the source's log: first Debezium, then the sink.

use std::time::Duration;

use deltafan_core::{Change, Failure};
use deltafan_engine::ports::Extents;
use deltafan_postgres::verify::{Lsn, Slot};
use tokio::time::{Instant, sleep};

use super::Verifier;
use super::topics::Ranges;

pub const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Topics or checkpoints that stand still for this long are taken to be at rest.
const IDLE_AFTER: Duration = Duration::from_secs(3);

/// Every change from before the sync point is in the replica, or else in `backlog`.
pub struct Synced {
    pub backlog: Ranges,
    pub sink_is_running: bool,
    /// Given if the slot did not confirm this, and it rests on the connector's silence.
    pub idle_connector: Option<IdleConnector>,
}

/// A connector that is paused, or cut off from Kafka, is silent too. It shows in rows that were written after anything
/// that it has sent.
#[derive(Clone, Copy)]
pub struct IdleConnector {
    newest_transaction: Option<u32>,
}

impl IdleConnector {
    pub fn has_sent(self, writer: u32) -> bool {
        self.newest_transaction.is_some_and(|newest| !follows(writer, newest))
    }
}

/// Notices when something has stopped changing.
struct IdleTimer<T>(Option<(T, Instant)>);

impl<T: PartialEq + Clone> IdleTimer<T> {
    fn is_idle(&mut self, now: &T) -> bool {
        self.0.take_if(|(before, _)| before != now);
        self.0.get_or_insert_with(|| (now.clone(), Instant::now())).1.elapsed() >= IDLE_AFTER
    }
}

impl Verifier<'_> {
    /// Sets a sync point now, and waits. `delay` always says for what.
    pub(super) async fn wait_for_sync_point(&self, delay: &mut String) -> Result<Synced, Failure> {
        let position = self.comparison.source_position().await?;
        let (extents, idle_connector) = self.wait_for_debezium(position, delay).await?;

        *delay = "the sink has not caught up; let it, or give a longer --wait".into();
        let sink_is_running = !self.cluster.members(&self.sink.group).await?.is_empty();
        let mut idle_timer = IdleTimer(None);
        loop {
            // A sink that is blocked, or that holds back an incomplete transaction, comes no further.
            let backlog = self.backlog(&extents).await?;
            if backlog.is_empty() || !sink_is_running || idle_timer.is_idle(&backlog) {
                return Ok(Synced { backlog, sink_is_running, idle_connector });
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// The slots that have to pass a sync point.
    pub(super) async fn slots(&self) -> Result<Vec<Slot>, Failure> {
        let mut slots = self.comparison.slots().await?;
        slots.retain(|slot| self.request.slot.as_ref().is_none_or(|name| *name == slot.name));
        if slots.is_empty() {
            let name = self.request.slot.as_ref().map(|name| format!(" {name:?}")).unwrap_or_default();
            return Err(Failure::blocked("source", format!("the source has no logical replication slot{name}"))
                .with_fix("give the database that Debezium reads as --source, and its slot.name as --slot"));
        }
        Ok(slots)
    }

    /// Returns extents that hold every change before the position, and the silence if that is only assumed.
    pub(super) async fn wait_for_debezium(
        &self,
        position: Lsn,
        delay: &mut String,
    ) -> Result<(Extents, Option<IdleConnector>), Failure> {
        let mut idle_timer = IdleTimer(None);
        loop {
            let mut behind = self.slots().await?;
            behind.retain(|slot| slot.confirmed < Some(position));
            let Some(slot) = behind.iter().min_by_key(|slot| slot.received) else {
                return Ok((self.extents().await?, None));
            };
            *delay = format!(
                "Debezium has not confirmed them on the slot {:?}; check that it runs, or name its slot with --slot; \
                 an idle source needs its heartbeats, or a role with pg_read_all_stats",
                slot.name
            );
            // A slot is confirmed only as far as its last record, so on an idle source it never gets there.
            let has_received = slot.is_drained || slot.received >= Some(position);
            let extents = if has_received { Some(self.extents().await?) } else { None };
            if let (true, Some(extents)) = (idle_timer.is_idle(&extents), extents) {
                let idle_connector = self.idle_connector(&behind, &extents).await?;
                return Ok((extents, Some(idle_connector)));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn idle_connector(&self, slots: &[Slot], extents: &Extents) -> Result<IdleConnector, Failure> {
        let confirmed = slots.iter().filter_map(|slot| Some(slot.oldest_transaction?.wrapping_sub(1)));
        let mut newest = confirmed.reduce(|one, other| if follows(one, other) { other } else { one });
        let note = |change: Change| {
            // The rows have only the low half of a transaction's id.
            let id = change.source.transaction_id.and_then(|id| id.parse::<u64>().ok()).map(|id| id as u32);
            newest = id.filter(|id| newest.is_none_or(|newest| follows(*id, newest))).or(newest);
        };
        self.newest_changes(extents, note).await?;
        Ok(IdleConnector { newest_transaction: newest })
    }
}

/// Transaction ids wrap around.
fn follows(one: u32, other: u32) -> bool {
    one.wrapping_sub(other).cast_signed() > 0
}
