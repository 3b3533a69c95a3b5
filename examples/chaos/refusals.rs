//! The changes that the webhook and the replica refuse until they are replayed, and the operator who replays them.

use std::collections::HashSet;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;
use tokio::process::Command;
use tokio::time::sleep;

use crate::Result;
use crate::database::{Database, KEYLESS, RowName, read_row};

const REPLAY_INTERVAL: Duration = Duration::from_secs(3);
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// The same rule as [`is_refused_by_replica`]. A row in `amnesty` lifts it.
const TRIGGER: &str = "
    create table amnesty ();
    create function refuse() returns trigger language plpgsql as $$ begin
      if new.version > 0 and (new.aid + new.version) % 20 = 0 and not exists (select from public.amnesty) then
        raise 'refused';
      end if;
      return new;
    end $$;
    create trigger refuse before insert on pgbench_accounts for each row execute function refuse();
    alter table pgbench_accounts enable always trigger refuse";

fn is_refused_by_replica((table, number): RowName, version: i64) -> bool {
    table == "pgbench_accounts" && version > 0 && (number + version) % 20 == 0
}

/// The webhook's answer to a change that is no replay, unless it takes it. A 503 is for deltafan to see through.
pub fn webhook_status((table, number): RowName, version: i64) -> Option<u16> {
    // A row that changes many times a second would else always be held, and never flow again in between.
    let period = if ["pgbench_branches", "pgbench_tellers"].contains(&table) { 1_000 } else { 100 };
    match (number + version) % (5 * period) {
        _ if table == KEYLESS || version == 0 => None,
        250 => Some(503),
        rest => (rest % period == 0).then_some(422),
    }
}

pub async fn begin(replica: &Database) -> Result {
    replica.execute(TRIGGER).await
}

/// Replays through all faults, so most of its failures are expected.
pub async fn keep_replaying(mut replay: Command, replica: Database) {
    loop {
        sleep(REPLAY_INTERVAL).await;
        replay_once(&mut replay, &replica).await.ok();
        replica.execute("delete from amnesty").await.ok();
    }
}

pub async fn replay_once(replay: &mut Command, replica: &Database) -> Result {
    replica.execute("insert into amnesty default values").await?;
    crate::process::succeed(replay.kill_on_drop(true)).await
}

/// Each letter must be of a change that its sink refuses, or be held behind an earlier letter of its row.
pub fn expect_no_false_letter(client: &BaseConsumer, topic: &str, count: i64) -> Result {
    let mut whole = TopicPartitionList::new();
    whole.add_partition_offset(topic, 0, Offset::Beginning)?;
    client.assign(&whole)?;
    let (mut seen, mut held_rows, mut refused, mut held) = (HashSet::new(), HashSet::new(), [0, 0], 0);
    for _ in 0..count {
        let letter = client.poll(READ_TIMEOUT).ok_or("the dead letters cannot be read")??;
        let [sink, code] = ["deltafan.sink", "deltafan.code"].map(|name| header(&letter, name));
        let at = ["topic", "partition", "offset"].map(|part| header(&letter, &format!("__connect.errors.{part}")));
        let row = (sink.clone(), at[0].clone(), letter.key().map(<[u8]>::to_vec));
        // A letter that is written again was judged the first time.
        if !seen.insert((sink.clone(), at.clone())) {
            continue;
        }
        let value: Value = serde_json::from_slice(letter.payload().unwrap_or_default())?;
        match (&*sink, read_row(&value["payload"])) {
            ("webhook", _) if code == "behind_dead_letter" && held_rows.contains(&row) => held += 1,
            ("webhook", Some((row, Some(version)))) if webhook_status(row, version).is_some() => refused[0] += 1,
            ("replica", Some((row, Some(version)))) if is_refused_by_replica(row, version) => refused[1] += 1,
            _ => return Err(format!("{sink} has a false letter, with {code}, at {at:?}").into()),
        }
        held_rows.insert(row);
    }
    let [at_webhook, at_replica] = refused;
    println!(
        "no letter is false: the webhook refused {at_webhook} and held {held}, and the replica refused {at_replica}"
    );
    Ok(())
}

fn header(letter: &BorrowedMessage<'_>, name: &str) -> String {
    let found = letter.headers().and_then(|headers| headers.iter().filter(|header| header.key == name).last());
    String::from_utf8_lossy(found.and_then(|header| header.value).unwrap_or_default()).into()
}
