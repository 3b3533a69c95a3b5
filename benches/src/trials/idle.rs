//! What it costs to have nothing to do, or nothing to do with most of what there is.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;
use tokio::try_join;

use super::Scene;
use crate::contenders::{Deltafan, Running, Sink};
use crate::destinations::{Api, Database, Receiver};
use crate::report::{Figure, Figures};
use crate::stack::wait_until;
use crate::usage::Process;

/// For the last commits of offsets to pass, and the threads that waited for them to end.
const SETTLING: Duration = Duration::from_secs(12);

impl Scene<'_> {
    pub async fn idle(&self, seconds: u32) -> Result<Figures> {
        self.fill().await?;
        let (replica, queue, receiver) = self.destinations().await?;
        let deltafan = self.fan_out(&replica, &receiver)?;
        let figures = deltafan.during(async |process| {
            let (_, queued, posted) =
                try_join!(replica.watch(self.expected.changes), queue.collect(), receiver.collect())?;
            queued.check(&self.feed.workload)?;
            posted.check(&self.feed.workload)?;
            replica.check(self.expected).await?;
            at_rest(process, seconds).await
        });
        figures.await
    }

    pub async fn idle_webhooks(&self, sinks: usize, seconds: u32) -> Result<Figures> {
        self.fill().await?;
        let receiver = Receiver::start(sinks * self.expected.changes, Api::PLAIN)?;
        let sinks: Vec<_> = (0..sinks).map(|_| Sink::Webhook(&receiver)).collect();
        let measure = async |process| {
            receiver.collect().await?;
            at_rest(process, seconds).await
        };
        Deltafan::start(self.stack, self.feed, &sinks)?.during(measure).await
    }

    /// Counts what the broker sends, against the records of all the tables.
    pub async fn one_table(&self) -> Result<Figures> {
        let Self { stack, feed, expected } = self;
        self.fill().await?;
        let mut replica = Database::replica(stack, feed).await?;
        replica.tables.truncate(1);
        let kafka = stack.process("kafka")?;
        let before = kafka.bytes_written()?;
        let measure = async |_| {
            wait_until("the table is whole", async || Ok(replica.check(expected).await.is_ok())).await?;
            sleep(Duration::from_secs(3)).await;
            Ok(kafka.bytes_written()? - before)
        };
        let sink = Sink::ReplicaOf(&replica, &feed.topics[0].table);
        let sent = Deltafan::start(stack, feed, &[sink])?.during(measure).await?;
        let records = feed.workload.stream().map(|change| feed.record(&change));
        let all: usize = records.map(|record| record.key.len() + record.value.len()).sum();
        Ok(Figures::from([(Figure::Fetched, sent / all as f64 * 100.0)]))
    }
}

async fn at_rest(process: Process, seconds: u32) -> Result<Figures> {
    sleep(SETTLING).await;
    let (began, before) = (Instant::now(), process.cpu()?);
    sleep(Duration::from_secs(seconds.into())).await;
    let share = (process.cpu()? - before).div_duration_f64(began.elapsed());
    Ok(Figures::from([
        (Figure::IdleCpu, share * 100.0),
        (Figure::Threads, process.threads()?),
        (Figure::PeakMemory, process.peak_resident_mib()?),
    ]))
}
