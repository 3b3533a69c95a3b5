//! Catching up with topics that were filled beforehand.

use anyhow::{Result, ensure};
use tokio::try_join;

use super::Scene;
use crate::contenders::{Connector, Deltafan, Running, Sink};
use crate::destinations::{Api, Arrivals, Database, Queue, Receiver};
use crate::floors::clients;
use crate::floors::consumer::Discarder;
use crate::floors::upsert::{Method, Writer};
use crate::report::{Figure, Figures};
use crate::scenario::{Contender, DISTANCE};
use crate::slow_link::SlowLink;
use crate::stopwatch::{self, Gauge};
use crate::topics;

impl Scene<'_> {
    pub async fn replica(&self, contender: Contender) -> Result<Figures> {
        let Self { stack, feed, expected } = self;
        let replica = match contender {
            Contender::DeltafanHistory => Database::history(stack, feed).await?,
            _ => Database::replica(stack, feed).await?,
        };
        let gauge = replica.gauge(expected).await?;
        let figures = match contender {
            Contender::FloorCopy => {
                self.floor(Writer::prepare(Method::Copy, feed, &replica).await?.write(), gauge).await?
            }
            Contender::FloorUnnest => {
                self.floor(Writer::prepare(Method::Unnest, feed, &replica).await?.write(), gauge).await?
            }
            Contender::PlainCopy => {
                self.floor(Writer::prepare(Method::PlainCopy, feed, &replica).await?.write(), gauge).await?
            }
            Contender::Peer => {
                self.fill().await?;
                self.time(Connector::peer(stack, feed, &replica).await?, gauge).await?
            }
            Contender::DeltafanDistant => {
                let link = SlowLink::to(&replica.url, DISTANCE).await?;
                self.deltafan(Sink::Replica(&replica.at(link.url.clone())), gauge).await?
            }
            _ => self.deltafan(Sink::Replica(&replica), gauge).await?,
        };

        replica.check(expected).await?;
        if !expected.refused.is_empty() {
            let (letters, refused) = (Deltafan::dead_letters(stack).await?, &expected.refused);
            ensure!(letters == *refused, "the {} dead letters are not the {} bad rows", letters.len(), refused.len());
        }
        Ok(figures)
    }

    pub async fn discard(&self) -> Result<Figures> {
        self.fill().await?;
        self.floor(async { Ok(()) }, Discarder::start(self.stack, self.feed, self.expected)?).await
    }

    /// Nothing consumes until the clock has stopped.
    pub async fn queue(&self, contender: Contender) -> Result<Figures> {
        let queue = Queue::recreate(self.stack, self.expected.changes).await?;
        let figures = match contender {
            Contender::FloorClient => {
                self.floor(clients::publish(self.stack, &clients::messages(self.feed)), &queue).await?
            }
            _ => self.deltafan(Sink::Queue, &queue).await?,
        };
        self.confirm(figures, &queue.collect().await?)
    }

    pub async fn webhook(&self, contender: Contender, api: Api) -> Result<Figures> {
        let receiver = Receiver::start(self.expected.changes - self.expected.refused.len(), api)?;
        let figures = match contender {
            Contender::FloorClient => {
                self.floor(clients::post(&receiver, clients::messages(self.feed)), &receiver).await?
            }
            _ => self.deltafan(Sink::Webhook(&receiver), &receiver).await?,
        };
        self.confirm(figures, &receiver.collect().await?)
    }

    pub async fn fill(&self) -> Result<()> {
        topics::fill(self.stack, self.feed, self.expected).await
    }

    async fn deltafan(&self, sink: Sink<'_>, gauge: impl Gauge) -> Result<Figures> {
        self.fill().await?;
        self.time(Deltafan::start(self.stack, self.feed, &[sink])?, gauge).await
    }

    async fn time(&self, contender: impl Running, gauge: impl Gauge) -> Result<Figures> {
        contender
            .during(async |process| stopwatch::time(self.stack, Some(process), self.expected.changes, gauge).await)
            .await
    }

    async fn floor(&self, work: impl Future<Output = Result<()>>, gauge: impl Gauge) -> Result<Figures> {
        let ((), figures) = try_join!(work, stopwatch::time(self.stack, None, self.expected.changes, gauge))?;
        Ok(figures)
    }

    fn confirm(&self, mut figures: Figures, arrivals: &Arrivals) -> Result<Figures> {
        arrivals.check(&self.feed.workload)?;
        figures.insert(Figure::MessageSize, arrivals.mean_bytes());
        Ok(figures)
    }
}
