//! Removes resolved letters from Kafka, with the rows that they hold.
//!
//! Kafka deletes only a partition's beginning. So whatever must stay is first copied from there to the end, byte for
//! byte, which makes it one more copy of the same letter. What became of each removed letter stays in the state topic.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::SystemTime;

use deltafan_core::{Failure, Headers, Offset, Origin, Partition, Record};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::entry::Interner;
use super::resolution::LetterFacts;
use super::topic::LetterTopic;
use super::{DeadLetterQueue, Letter, LetterEntry, LetterId};
use crate::ports::{Offsets, Ranges, whole};

/// How many records are written together, and of how many bytes.
const CHUNK: usize = 1_000;
const CHUNK_BYTES: usize = 16 << 20;

/// What is left of a letter. It holds no row value.
#[derive(Serialize, Deserialize)]
pub struct PurgedLetter {
    sink: String,
    topic: String,
    partition: i32,
    offset: i64,
    code: String,
    #[serde(with = "humantime_serde")]
    failed_at: SystemTime,
}

#[derive(Default)]
pub struct PurgePlan<'e> {
    pub removable: Vec<&'e LetterEntry>,
    /// Each with the reason.
    pub kept: Vec<(&'e LetterEntry, &'static str)>,
}

/// The letters to remove, each with when it last failed.
struct Purged(HashMap<LetterId, SystemTime>);

impl Purged {
    /// A record that has failed again since is an open letter.
    fn includes(&self, record: &Record) -> bool {
        Letter::open(record.clone()).is_ok_and(|letter| self.0.get(&letter.id()) >= Some(&letter.failed_at))
    }
}

impl PurgedLetter {
    pub(super) fn prefix(pipeline: &str) -> String {
        format!("purged {pipeline} ")
    }

    fn of(LetterEntry { sink, origin: Origin { partition, offset }, code, failed_at, .. }: &LetterEntry) -> Self {
        let (sink, topic, code) = (sink.to_string(), partition.topic.to_string(), code.to_string());
        Self { sink, topic, partition: partition.number, offset: offset.0, code, failed_at: *failed_at }
    }

    pub(super) fn entry(&self, id: LetterId, names: &mut Interner) -> LetterEntry {
        let origin = Partition::new(self.topic.as_str(), self.partition).at(Offset(self.offset));
        let record =
            Record { origin: origin.clone(), timestamp: None, key: None, value: None, headers: Headers::default() };
        let letter = Letter {
            record,
            pipeline: String::new(),
            sink: self.sink.clone(),
            code: self.code.clone(),
            summary: "the letter was purged".into(),
            message: String::new(),
            attempts: 0,
            failed_at: self.failed_at,
            rules: None,
        };
        LetterEntry { id, ..LetterEntry::new(&letter, origin, None, names) }
    }
}

impl DeadLetterQueue<'_> {
    /// Tells which of the letters no replay can need any more.
    pub async fn plan_purge<'e>(&self, entries: &[&'e LetterEntry]) -> Result<PurgePlan<'e>, Failure> {
        let mut noted = HashSet::new();
        for sink in self.pipeline.sinks.iter().filter(|sink| entries.iter().any(|entry| *entry.sink == *sink.name)) {
            if let Some(replica) = sink.destination.clone()?.replica() {
                noted.extend(replica.notes().await?.into_keys().map(|origin| (sink.name.as_str(), origin)));
            }
        }
        let open = || self.entries.iter().filter(|entry| entry.is_open());
        let transactions: HashSet<_> = open().filter_map(|it| Some((&it.sink, it.transaction_id()?))).collect();
        let keyless: HashSet<_> = open().filter(|it| it.may_be_a_resend()).map(|it| (&it.sink, it.row)).collect();
        let reason_to_keep = |entry: &LetterEntry| {
            if entry.is_open() {
                Some("it is open; replay or discard it first")
            } else if !entry.of_former_topic && noted.contains(&(&*entry.sink, entry.origin.clone())) {
                Some("the replica may lack its replay; run the sink, or `deltafan dead-letters reopen`")
            } else if entry.transaction_id().is_some_and(|id| transactions.contains(&(&entry.sink, id))) {
                Some("its transaction has open letters")
            } else if entry.may_be_a_resend() && keyless.contains(&(&entry.sink, entry.row)) {
                Some("an open letter without a key may be a duplicate of it")
            } else {
                None
            }
        };
        let mut plan = PurgePlan::default();
        for &entry in entries {
            match reason_to_keep(entry) {
                Some(reason) => plan.kept.push((entry, reason)),
                None => plan.removable.push(entry),
            }
        }
        Ok(plan)
    }

    /// Removes a plan's removable letters. After a failure it is safe to repeat.
    pub async fn purge(&self, plan: &PurgePlan<'_>) -> Result<(), Failure> {
        for topic in self.topics.iter() {
            let own = Vec::from_iter(plan.removable.iter().copied().filter(|entry| topic.holds(entry)));
            if own.is_empty() {
                continue;
            }
            let purged = Purged(own.iter().map(|entry| (entry.id, entry.failed_at)).collect());
            let removed = self.up_to_last_copies(topic, &purged).await?;
            if removed.is_empty() {
                continue;
            }
            let (starts, ends): (Offsets, Offsets) =
                removed.iter().map(|(at, range)| ((at.clone(), range.start), (at.clone(), range.end))).unzip();
            // This deletes nothing, but meets a refusal before anything is copied.
            self.kafka.delete_before(&starts).await?;
            for chunk in own.chunks(CHUNK) {
                let facts = BTreeMap::from_iter(chunk.iter().map(|it| (it.id.to_string(), PurgedLetter::of(it))));
                topic.state_topic.append(&PurgedLetter::prefix(&topic.pipeline), &facts).await?;
            }
            self.copy_all_but(topic, removed, &purged).await?;
            ensure_still_resolved(topic, &own).await?;
            self.kafka.delete_before(&ends).await?;
        }
        Ok(())
    }

    /// The beginnings of the partitions that hold all copies of the letters. An earlier purge may have put an older
    /// copy behind the latest, or have moved them since the queue was opened.
    async fn up_to_last_copies(&self, topic: &LetterTopic, purged: &Purged) -> Result<Ranges, Failure> {
        let all = whole(&self.kafka.extents_of(vec![topic.name.clone()]).await?);
        let (mut records, mut ends) = (self.kafka.records(&topic.group, all.clone())?, Offsets::new());
        while let Some(record) = records.next().await? {
            if purged.includes(&record) {
                ends.insert(record.origin.partition, record.origin.offset.next());
            }
        }
        Ok(all.into_iter().filter_map(|(at, all)| ends.get(&at).map(|end| (at, all.start..*end))).collect())
    }

    /// Other pipelines' letters are copied too, and so are records that are no letters.
    async fn copy_all_but(&self, topic: &LetterTopic, ranges: Ranges, purged: &Purged) -> Result<(), Failure> {
        let (mut records, producer) = (self.kafka.records(&topic.group, ranges)?, self.kafka.producer());
        loop {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            while chunk.len() < CHUNK
                && bytes < CHUNK_BYTES
                && let Some(record) = records.next().await?
            {
                if !purged.includes(&record) {
                    bytes += record.size();
                    chunk.push(record);
                }
            }
            if chunk.is_empty() {
                return Ok(());
            }
            let copies =
                chunk.iter().map(|it| producer.send(&topic.name, it.key.as_deref(), it.value.as_deref(), &it.headers));
            try_join_all(copies).await?;
        }
    }
}

/// A replica's failover reopens letters, and may come while an operator is asked or records are copied.
async fn ensure_still_resolved(topic: &LetterTopic, letters: &[&LetterEntry]) -> Result<(), Failure> {
    let mut letters = Vec::from_iter(letters.iter().map(|&entry| LetterEntry { resolution: None, ..entry.clone() }));
    LetterFacts::among(topic.state_topic.records().await?, &topic.pipeline).await?.annotate(&mut letters);
    match letters.iter().find(|entry| entry.is_open()) {
        Some(open) => Err(Failure::blocked("letter_reopened", format!("letter {} was reopened meanwhile", open.id))
            .with_fix("purge again, which keeps that letter")),
        None => Ok(()),
    }
}
