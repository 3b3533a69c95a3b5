//! The comparison at the end, when the source stands still.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::database::TABLES;
use crate::deployment::Deployment;
use crate::{Result, variable};

const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn run(deployment: &mut Deployment) -> Result {
    // The two processes must get there unaided.
    deployment.await_flow().await?;
    for process in &mut deployment.processes {
        process.signal("TERM").await?;
        process.expect_success().await?;
    }
    // A wrong offset or a re-send that is still unread would do its harm only now.
    deployment.run("deltafan-last", &["--until-caught-up"])?.expect_success().await?;
    deployment.await_flow().await?;

    compare_replica(deployment).await?;
    let versions = deployment.source.versions().await?;
    for (name, arrivals) in &deployment.streams {
        let received = arrivals.received();
        if received.versions != versions {
            return Err(format!("{name} has changes that the source has not").into());
        }
        println!(
            "{name} has all {} changes, in order for each row, and {} repeats",
            received.changes(),
            received.repeats
        );
    }
    let changes = versions.values().map(|updates| updates + 1).sum();
    tokio::task::block_in_place(|| inspect_topics(changes))
}

async fn compare_replica(deployment: &Deployment) -> Result {
    for (table, _) in TABLES {
        let (source, replica) = (deployment.source.rows(table).await?, deployment.replica.rows(table).await?);
        if let Some(row) = source.keys().chain(replica.keys()).find(|row| source.get(*row) != replica.get(*row)) {
            let [wanted, found] = [&source, &replica].map(|rows| rows.get(row).copied().unwrap_or(0));
            return Err(format!("of {row} in {table}, the source has {wanted} and the replica {found}").into());
        }
        println!("the replica equals the source in {table}: {} rows", source.len());
    }
    Ok(())
}

fn inspect_topics(changes: i64) -> Result {
    let client: BaseConsumer = ClientConfig::new().set("bootstrap.servers", variable("KAFKA_BROKERS")?).create()?;
    let records = TABLES.iter().map(|(table, _)| count(&client, &format!("source.public.{table}")));
    println!("Debezium sent {} records again", records.sum::<Result<i64>>()? - changes);
    match count(&client, "chaos.dead-letter")? {
        0 => println!("there is no dead letter"),
        letters => return Err(format!("there are {letters} dead letters").into()),
    }
    Ok(())
}

fn count(client: &BaseConsumer, topic: &str) -> Result<i64> {
    let metadata = client.fetch_metadata(Some(topic), TIMEOUT)?;
    let found = metadata.topics().iter().find(|topic| topic.error().is_none());
    let partitions = found.ok_or_else(|| format!("the topic {topic} is missing"))?.partitions();
    partitions.iter().map(|partition| Ok(client.fetch_watermarks(topic, partition.id(), TIMEOUT)?.1)).sum()
}
