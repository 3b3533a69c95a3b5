//! Random changes of rows and tables on a real source, after which the replica must equal it.

mod history;
mod values;

use std::time::{Duration, Instant};

use self::history::History;
use super::types::database;
use crate::support::connector::Connector;
use crate::support::database::{Database, Rows};
use crate::support::pipeline::Pipeline;
use crate::support::{MAX_WAIT, kafka};

/// Seeds to run instead of the usual ones, such as `7` or `100..120`.
const SEEDS: &str = "DIFFERENTIAL_SEEDS";
const TRANSACTIONS: usize = 40;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn the_replica_equals_its_source_after_random_changes() {
    for seed in seeds("1..3") {
        run(seed).await;
    }
}

pub fn seeds(usual: &str) -> impl Iterator<Item = u64> {
    let seeds = std::env::var(SEEDS).unwrap_or_else(|_| usual.into());
    let number = |text: &str| text.parse::<u64>().expect("a seed or a range of seeds");
    let (first, end) =
        seeds.split_once("..").map_or_else(|| (number(&seeds), number(&seeds) + 1), |(a, b)| (number(a), number(b)));
    // The output of a failed test ends with its seed.
    (first..end).inspect(|seed| println!("{SEEDS}={seed}"))
}

async fn run(seed: u64) {
    let (source, replica) = tokio::join!(database(), database());
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let mut history = History::new(seed);
    for table in history.tables() {
        kafka::create_topic(&format!("{}.public.{}", pipeline.name, table.name), table.partitions, &[]).await;
    }
    source.sql(&history.beginning()).await;
    let _connector = Connector::start(&pipeline, &source, &[]).await;

    let mut process = pipeline.spawn(&["run"]);
    for number in 0..TRANSACTIONS {
        source.sql(&history.transaction()).await;
        if number == TRANSACTIONS / 2 {
            process.stop().await;
            process = pipeline.spawn(&["run"]);
        }
    }
    source.sql(&history.ending()).await;

    for table in history.tables() {
        let query = table.comparison();
        assert_becomes(&replica, &query, &source.sql(&query).await).await;
    }
    process.stop().await;
    assert_eq!(pipeline.dead_letters().len(), 0);
}

/// Waits until the query gives these rows, in any order.
pub async fn assert_becomes(replica: &Database, query: &str, expected: &Rows) {
    let (mut expected, deadline) = (expected.clone(), Instant::now() + MAX_WAIT);
    expected.sort();
    loop {
        let mut rows = replica.try_sql(query).await.unwrap_or_default();
        rows.sort();
        if rows == expected {
            return;
        }
        if Instant::now() > deadline {
            let missing: Vec<_> = expected.iter().filter(|row| !rows.contains(row)).collect();
            let extra: Vec<_> = rows.iter().filter(|row| !expected.contains(row)).collect();
            panic!("{query}\ngives {} rows for {}\nmissing: {missing:?}\nextra: {extra:?}", rows.len(), expected.len());
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
