//! Notes of dead letters. A letter may be replayed only while its note exists, and whatever makes the letter
//! obsolete removes the note.

use std::collections::{BTreeMap, HashMap, HashSet};

use deltafan_core::{Change, Failure, Note, Offset, Op, Origin, Partition};
use sha2::{Digest, Sha256};

use super::MetadataOwner;
use crate::connection::{Query, Statement, Transaction};
use crate::names::SourceId;
use crate::{Config, Deletes, Mode, Truncates};

type KeyDigest = [u8; 32];

fn key_digest(change: &Change) -> Option<KeyDigest> {
    (!change.key.is_empty()).then(|| Sha256::digest(change.key_identity()).into())
}

/// Whether the settings have a change make no earlier one obsolete.
pub fn is_ignored(change: &Change, config: &Config) -> bool {
    match change.op {
        Op::Delete => config.deletes == Deletes::Ignore && !change.rekeyed,
        Op::Truncate => config.truncates == Truncates::Ignore,
        Op::Insert | Op::Update | Op::Snapshot => config.mode == Mode::History,
    }
}

/// A note's place among the others.
#[derive(Clone, Copy, Debug)]
pub struct NoteSequence(i64);

impl NoteSequence {
    /// After every note, where the pipeline's own changes stand.
    pub const END: Self = Self(i64::MAX);
}

/// The notes of one source table, as a batch finds and changes them.
#[derive(Debug, Default)]
pub struct TableNotes<'a> {
    noted: HashSet<KeyDigest>,
    /// Whether other keys than those looked up have notes too.
    has_more: bool,
    superseded: Vec<KeyDigest>,
    added: Vec<(&'a Origin, Option<KeyDigest>)>,
    /// For each superseded key, how many of `added` had come by then.
    superseded_at: HashMap<KeyDigest, usize>,
    truncate: Option<&'a Origin>,
}

impl<'a> TableNotes<'a> {
    /// Finds at least those of the changes' keys that have a note before `notes_before`.
    pub async fn load(
        tx: &mut Transaction<'_>,
        owner: &MetadataOwner,
        source: &SourceId,
        changes: &[&Change],
        notes_before: NoteSequence,
    ) -> Result<Self, Failure> {
        // Notes are usually far fewer than changes, and reading them all then beats looking up each key.
        let query = owner.query(
            "SELECT key_digest FROM deltafan.letter_notes
             WHERE (pipeline, sink, source_table) = ($1, $2, $3) AND key_digest IS NOT NULL
               AND sequence < $4 AND NOT is_ahead LIMIT $5",
        );
        let all = tx.fetch(query.bind(source.as_str()).bind(notes_before.0).bind(changes.len() as i64)).await?;
        if all.len() < changes.len() {
            return Ok(Self::of(all));
        }
        let digests: Vec<_> = changes.iter().copied().filter_map(key_digest).collect();
        let query = owner.query(
            "SELECT key_digest FROM deltafan.letter_notes
             WHERE (pipeline, sink, source_table) = ($1, $2, $3) AND key_digest IN (SELECT unnest($4))
               AND sequence < $5 AND NOT is_ahead",
        );
        let noted = tx.fetch(query.bind(source.as_str()).bind(digests).bind(notes_before.0)).await?;
        Ok(Self { has_more: true, ..Self::of(noted) })
    }

    /// Whether any earlier change of a key is a dead letter.
    pub fn has_any(&self) -> bool {
        self.has_more || !self.noted.is_empty()
    }

    fn of(noted: Vec<(KeyDigest,)>) -> Self {
        Self { noted: noted.into_iter().map(|(digest,)| digest).collect(), ..Self::default() }
    }

    /// Whether an earlier change of this key is a dead letter.
    pub fn is_behind(&self, change: &Change) -> bool {
        !self.noted.is_empty() && key_digest(change).is_some_and(|digest| self.noted.contains(&digest))
    }

    pub fn add(&mut self, origin: &'a Origin, change: &Change) {
        let digest = key_digest(change);
        self.noted.extend(digest);
        self.added.push((origin, digest));
    }

    /// Records that this change makes the earlier letters of its key obsolete.
    pub fn supersede(&mut self, change: &Change) {
        if !self.noted.is_empty()
            && let Some(digest) = key_digest(change)
            && self.noted.remove(&digest)
        {
            self.superseded.push(digest);
            self.superseded_at.insert(digest, self.added.len());
        }
    }

    /// Records that a truncate makes all the earlier letters obsolete.
    pub fn supersede_all(&mut self, truncate: &'a Origin) {
        *self = Self { truncate: Some(truncate), ..Self::default() };
    }

    /// Stores the changes. Notes from `notes_before` on are newer than the changes, and stay.
    pub async fn save(
        &self,
        tx: &mut Transaction<'_>,
        owner: &MetadataOwner,
        source: &SourceId,
        notes_before: NoteSequence,
    ) -> Result<(), Failure> {
        if let Some(truncate) = self.truncate {
            remove_table(tx, owner, source).await?;
            let query = owner.query(
                "UPDATE deltafan.letter_notes SET truncated_since = truncated_since || $6
                 WHERE (pipeline, sink, topic, partition) = ($1, $2, $3, $4) AND record_offset < $5
                   AND source_table IS NULL AND $6 <> ALL (truncated_since)",
            );
            tx.execute(bind_origin(query, truncate).bind(source.as_str())).await?;
        }
        if !self.superseded.is_empty() {
            let query = owner.query(
                "DELETE FROM deltafan.letter_notes
                 WHERE (pipeline, sink, source_table) = ($1, $2, $3) AND key_digest = ANY ($4) AND sequence < $5
                   AND NOT is_ahead",
            );
            tx.execute(query.bind(source.as_str()).bind(&self.superseded).bind(notes_before.0)).await?;
        }
        insert(tx, owner, Some(source), &self.not_superseded()).await
    }

    /// The added notes that nothing later in the batch has superseded.
    fn not_superseded(&self) -> Vec<(&'a Origin, Option<KeyDigest>)> {
        let is_kept = |index: usize, digest: Option<KeyDigest>| {
            digest.and_then(|digest| self.superseded_at.get(&digest)).is_none_or(|&at| index >= at)
        };
        self.added.iter().enumerate().filter(|&(index, note)| is_kept(index, note.1)).map(|(_, note)| *note).collect()
    }
}

/// Those of the source tables that have any note. Usually there is none, and then no key has to be looked up.
pub fn noted_tables<'a>(owner: &MetadataOwner, sources: impl IntoIterator<Item = &'a SourceId>) -> Statement<SourceId> {
    owner.statement(
        "SELECT source FROM unnest($3) AS source, LATERAL (
            SELECT FROM deltafan.letter_notes WHERE (pipeline, sink, source_table) = ($1, $2, source) LIMIT 1) AS note",
        &[&Vec::from_iter(sources.into_iter().map(SourceId::as_str))],
    )
}

/// Notes records that could not be decoded, whose table and key are unknown.
pub async fn add_undecoded(
    tx: &mut Transaction<'_>,
    owner: &MetadataOwner,
    origins: &[&Origin],
) -> Result<(), Failure> {
    let notes: Vec<_> = origins.iter().map(|&origin| (origin, None)).collect();
    insert(tx, owner, None, &notes).await
}

async fn insert(
    tx: &mut Transaction<'_>,
    owner: &MetadataOwner,
    source: Option<&SourceId>,
    notes: &[(&Origin, Option<KeyDigest>)],
) -> Result<(), Failure> {
    if notes.is_empty() {
        return Ok(());
    }
    let query = owner.query(
        "INSERT INTO deltafan.letter_notes (pipeline, sink, source_table, topic, partition, record_offset, key_digest)
         SELECT $1, $2, $3, * FROM unnest($4, $5, $6, $7) ON CONFLICT DO NOTHING",
    );
    let (topics, numbers, offsets, digests): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
        notes.iter().map(|(at, digest)| (&*at.partition.topic, at.partition.number, at.offset.0, *digest)).collect();
    let query = query.bind(source.map(SourceId::as_str)).bind(topics).bind(numbers).bind(offsets).bind(digests);
    tx.execute(query).await.map(drop)
}

/// A note that was removed.
pub struct RemovedNote {
    pub sequence: NoteSequence,
    pub truncated_since: Vec<String>,
    pub is_doubtful: bool,
}

pub async fn remove(
    tx: &mut Transaction<'_>,
    owner: &MetadataOwner,
    letter: &Origin,
) -> Result<Option<RemovedNote>, Failure> {
    let query = owner.query(
        "DELETE FROM deltafan.letter_notes
         WHERE (pipeline, sink, topic, partition, record_offset) = ($1, $2, $3, $4, $5)
         RETURNING sequence, truncated_since, doubtful_until IS NOT NULL",
    );
    let removed = tx.fetch(bind_origin(query, letter)).await?.pop();
    Ok(removed.map(|(sequence, truncated_since, is_doubtful)| RemovedNote {
        sequence: NoteSequence(sequence),
        truncated_since,
        is_doubtful,
    }))
}

pub(super) async fn remove_all(
    tx: &mut Transaction<'_>,
    owner: &MetadataOwner,
    letters: &[&Origin],
) -> Result<(), Failure> {
    let query = owner.query(
        "DELETE FROM deltafan.letter_notes
         WHERE (pipeline, sink) = ($1, $2) AND (topic, partition, record_offset) IN (SELECT * FROM unnest($3, $4, $5))",
    );
    let (topics, numbers, offsets): (Vec<_>, Vec<_>, Vec<_>) =
        letters.iter().map(|at| (&*at.partition.topic, at.partition.number, at.offset.0)).collect();
    tx.execute(query.bind(topics).bind(numbers).bind(offsets)).await.map(drop)
}

async fn remove_table(tx: &mut Transaction<'_>, owner: &MetadataOwner, source: &SourceId) -> Result<(), Failure> {
    let query = owner.query(
        "DELETE FROM deltafan.letter_notes WHERE (pipeline, sink, source_table) = ($1, $2, $3) AND NOT is_ahead",
    );
    tx.execute(query.bind(source.as_str())).await.map(drop)
}

/// Removes a table's notes of the records before these offsets.
pub async fn remove_before(
    tx: &mut Transaction<'_>,
    owner: &MetadataOwner,
    source: &SourceId,
    offsets: impl Iterator<Item = (&Partition, &Offset)>,
) -> Result<(), Failure> {
    let query = owner.query(
        "DELETE FROM deltafan.letter_notes AS note USING unnest($4, $5, $6) AS bound (topic, partition, record_offset)
         WHERE (pipeline, sink, source_table, note.topic, note.partition) = ($1, $2, $3, bound.topic, bound.partition)
           AND note.record_offset < bound.record_offset",
    );
    let (topics, numbers, offsets): (Vec<_>, Vec<_>, Vec<_>) =
        offsets.map(|(partition, offset)| (&*partition.topic, partition.number, offset.0)).collect();
    tx.execute(query.bind(source.as_str()).bind(topics).bind(numbers).bind(offsets)).await.map(drop)
}

pub async fn all(tx: &mut Transaction<'_>, owner: &MetadataOwner) -> Result<BTreeMap<Origin, Note>, Failure> {
    let query = owner.query(
        "SELECT topic, partition, record_offset, is_ahead, doubtful_until IS NOT NULL FROM deltafan.letter_notes
         WHERE (pipeline, sink) = ($1, $2)",
    );
    let note = |(topic, number, offset, is_ahead, is_doubtful): (String, i32, i64, bool, bool)| {
        let note = match (is_ahead, is_doubtful) {
            (true, _) => Note::Ahead,
            (false, true) => Note::Doubtful,
            (false, false) => Note::Sound,
        };
        (Partition::new(topic, number).at(Offset(offset)), note)
    };
    Ok(tx.fetch(query).await?.into_iter().map(note).collect())
}

/// Binds `$3` to `$5`.
pub(super) fn bind_origin<'q>(query: Query<'q>, origin: &Origin) -> Query<'q> {
    query.bind(&*origin.partition.topic).bind(origin.partition.number).bind(origin.offset.0)
}
