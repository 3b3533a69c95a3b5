//! The comparison at the end, when the source stands still.

use crate::database::TABLES;
use crate::deployment::Deployment;
use crate::process::Process;
use crate::{Result, cluster, refusals};

const LETTERS: &str = "chaos.dead-letter";

pub async fn run(deployment: &mut Deployment) -> Result {
    for process in &mut deployment.processes {
        process.signal("TERM").await?;
        process.expect_success().await?;
    }
    // A wrong offset or a re-send that is still unread would do its harm only now.
    let last = deployment.command(&["run", "--until-caught-up"]);
    Process::start("deltafan-last", last, &deployment.logs)?.expect_success().await?;
    // It fails if any letter stays open.
    refusals::replay_once(&mut deployment.replay_command(), &deployment.replica).await?;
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
    let tombstones = deployment.source.rows("gone").await?.len() as i64 - 1;
    let records = versions.values().map(|changes| changes + 1).sum::<i64>() + tombstones;
    tokio::task::block_in_place(|| inspect_topics(records))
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

fn inspect_topics(first_records: i64) -> Result {
    let client = cluster::client()?;
    let records = TABLES.iter().map(|(table, _)| cluster::count(&client, &format!("source.public.{table}")));
    println!("Debezium sent {} records again", records.sum::<Result<i64>>()? - first_records);
    refusals::expect_no_false_letter(&client, LETTERS, cluster::count(&client, LETTERS)?)
}
