//! Changes that come at a steady rate.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use sqlx::{AssertSqlSafe, SqlSafeStr};
use tokio::time::sleep_until;
use tokio::try_join;

use super::Scene;
use crate::contenders::{Connector, Deltafan, Running, Sink};
use crate::destinations::{Api, Database, Queue, Receiver, Sightings};
use crate::report::{Figure, Figures};
use crate::scenario::{APPEND_RATE, COMMIT_RATE, Contender};
use crate::statistics::percentile;
use crate::topics::Topics;
use crate::workload::Change;

/// These rows go first. When they have arrived, every part has started and has its partitions.
const PRIMERS: usize = 20;
/// The share of the rows that is left out as a warm-up.
const WARM_UP: f64 = 0.2;
/// With one, the source's rate would be limited by its wait for each commit.
const SOURCE_CONNECTIONS: usize = 4;

impl Scene<'_> {
    pub async fn latency(&self, contender: Contender) -> Result<Figures> {
        let Self { stack, feed, expected } = self;
        let topics = Topics::open(stack, feed, Duration::ZERO)?;
        topics.recreate().await?;
        let replica = Database::replica(stack, feed).await?;
        let changes: Vec<_> = feed.workload.stream().collect();
        let (primers, rest) = changes.split_at(PRIMERS);
        let append = async |changes| pace(changes, APPEND_RATE, async |change| topics.append(change).await).await;

        let measure = async |_| {
            try_join!(append(primers), replica.watch(PRIMERS))?;
            try_join!(append(rest), replica.watch(expected.changes))
        };
        let (sent, visible) = match contender {
            Contender::Peer => Connector::peer(stack, feed, &replica).await?.during(measure).await?,
            _ => Deltafan::start(stack, feed, &[Sink::Replica(&replica)])?.during(measure).await?,
        };
        replica.check(expected).await?;
        self.latencies(&sent, &[visible])
    }

    pub async fn end_to_end(&self) -> Result<Figures> {
        let Self { stack, feed, expected } = self;
        Topics::open(stack, feed, Duration::ZERO)?.recreate().await?;
        let source = Database::source(stack, feed).await?;
        let (replica, queue, receiver) = self.destinations().await?;
        let changes: Vec<_> = feed.workload.stream().collect();
        let (primers, rest) = changes.split_at(PRIMERS);

        let load = async {
            // The connector's snapshot may bring the first half. Only its stream can bring the second.
            let (early, late) = primers.split_at(PRIMERS / 2);
            try_join!(self.commit(&source, early), replica.watch(early.len()))?;
            try_join!(self.commit(&source, late), replica.watch(PRIMERS))?;
            try_join!(self.commit(&source, rest), replica.watch(expected.changes))
        };
        let measure = async |_| {
            let deltafan = self.fan_out(&replica, &receiver)?;
            deltafan.during(async |_| Ok((try_join!(load, queue.collect())?, receiver.collect().await?))).await
        };
        let (((sent, visible), queued), posted) =
            Connector::source(stack, feed, &source).await?.during(measure).await?;
        replica.check(expected).await?;
        let sinks = [visible, queued.check(&feed.workload)?, posted.check(&feed.workload)?];
        let mut figures = self.latencies(&sent, &sinks)?;
        for (figure, sink) in [Figure::ReplicaP99, Figure::QueueP99, Figure::WebhookP99].into_iter().zip(sinks) {
            figures.insert(figure, self.delay(&sent, &[sink], 99)?);
        }
        Ok(figures)
    }

    pub(super) async fn destinations(&self) -> Result<(Database, Queue, Receiver)> {
        let Self { stack, feed, expected } = self;
        let replica = Database::replica(stack, feed).await?;
        Ok((replica, Queue::recreate(stack, expected.changes).await?, Receiver::start(expected.changes, Api::PLAIN)?))
    }

    pub(super) fn fan_out(&self, replica: &Database, receiver: &Receiver) -> Result<Deltafan> {
        Deltafan::start(self.stack, self.feed, &[Sink::Replica(replica), Sink::Queue, Sink::Webhook(receiver)])
    }

    /// Inserts each row in a transaction of its own.
    async fn commit(&self, source: &Database, changes: &[Change]) -> Result<Sightings> {
        let columns = self.feed.columns.iter().zip(1..);
        let casts: Vec<_> = columns.map(|(column, number)| format!("${number}::{}", column.kind.sql_type())).collect();
        let insert = format!("INSERT INTO {} VALUES ({})", source.tables[0], casts.join(", "));
        let insert = AssertSqlSafe(insert).into_sql_str();

        let client = async |index: usize| {
            let mut connection = source.connect().await?;
            let share: Vec<_> = changes.iter().copied().skip(index).step_by(SOURCE_CONNECTIONS).collect();
            pace(&share, COMMIT_RATE / SOURCE_CONNECTIONS as u32, async |change| {
                let values = self.feed.workload.layout.values(change);
                let query = values.fold(sqlx::query(insert.clone()), |query, value| query.bind(value.to_string()));
                query.execute(&mut connection).await?;
                Ok(())
            })
            .await
        };
        Ok(try_join_all((0..SOURCE_CONNECTIONS).map(client)).await?.into_iter().flatten().collect())
    }

    fn latencies(&self, sent: &Sightings, sinks: &[Sightings]) -> Result<Figures> {
        Ok(Figures::from([(Figure::P50, self.delay(sent, sinks, 50)?), (Figure::P99, self.delay(sent, sinks, 99)?)]))
    }

    /// A percentile of the milliseconds from a row's sending until the last of the sinks has it.
    fn delay(&self, sent: &Sightings, sinks: &[Sightings], percent: usize) -> Result<f64> {
        let warm = (self.expected.changes as f64 * WARM_UP) as i64;
        let delays = sent.iter().filter(|(id, _)| **id > warm).map(|(id, sent)| {
            let arrived = sinks.iter().filter_map(|sightings| sightings.get(id)).max()?;
            Some(arrived.duration_since(*sent).as_secs_f64() * 1e3)
        });
        let mut delays: Vec<_> = delays.collect::<Option<_>>().context("a row has not arrived")?;
        percentile(&mut delays, percent).context("no row was timed")
    }
}

/// Returns when each change was due. A sender that falls behind thereby adds to the delays, and does not hide them by
/// easing the load.
async fn pace(changes: &[Change], rate: u32, mut send: impl AsyncFnMut(&Change) -> Result<()>) -> Result<Sightings> {
    let began = Instant::now();
    let mut sent = Sightings::new();
    for (change, index) in changes.iter().zip(0..) {
        let due = began + Duration::from_secs(index) / rate;
        sleep_until(due.into()).await;
        send(change).await?;
        sent.insert(change.id, due);
    }
    Ok(sent)
}
