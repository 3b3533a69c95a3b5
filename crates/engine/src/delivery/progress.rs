//! How far a partition has come, and the stored form of that.

use std::time::SystemTime;

use deltafan_core::{Checkpoint, Failure, Offset, Partition};
use serde::{Deserialize, Serialize};

use super::compaction::FirstPass;
use super::resend::ResendMark;
use super::transactions::Alignment;
use crate::ports::{Extent, FetchPosition, Topic};

const VERSION: u32 = 1;
/// As many as surely fit the 4,096 bytes of an offset commit's metadata.
const MAX_MARKS: usize = 8;

/// A partition's position, with what was known at that position and no later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The next record to read.
    pub offset: Offset,
    pub topic: Topic,
    /// One for each source that writes to the partition, the most recent last.
    pub marks: Vec<ResendMark>,
    /// Whether the last value was a flattened row, after which a tombstone is a delete.
    pub flattened: bool,
    /// Whether flattened rows have named another table than the topic's, so that a tombstone's is not the topic's.
    pub has_table_field: bool,
    /// In whose log the offsets before this one were read.
    pub leader_epoch: Option<i32>,
    /// Until the sink has passed what the partition held when it began.
    pub first_pass: Option<FirstPass>,
    /// Until when a replica's process that holds this partition reads the topic's others too.
    pub leads_until: Option<SystemTime>,
}

/// What one record changes in its partition's progress, besides the offset.
#[derive(Clone, Debug, Default)]
pub struct ProgressUpdate {
    pub mark: Option<ResendMark>,
    pub flattened: Option<bool>,
    pub has_table_field: bool,
    /// Whether the mark takes the record for a re-send.
    pub is_behind_mark: bool,
}

/// [`Checkpoint::state`].
#[derive(Serialize, Deserialize)]
struct Stored {
    deltafan: u32,
    topic_id: Option<String>,
    partitions: usize,
    flattened: bool,
    marks: Vec<ResendMark>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_table_field: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    aligned: Option<Alignment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    leader_epoch: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first_pass: Option<FirstPass>,
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    leads_until: Option<SystemTime>,
}

#[derive(Deserialize)]
struct Versioned {
    deltafan: u32,
}

impl Progress {
    /// A position about which nothing more is known.
    pub fn at(offset: Offset, topic: Topic) -> Self {
        let (marks, flattened, has_table_field, leader_epoch, first_pass, leads_until) = Default::default();
        Self { offset, topic, marks, flattened, has_table_field, leader_epoch, first_pass, leads_until }
    }

    /// A position that takes the partition as it is now, with whatever it has lost so far.
    pub fn starting_at(offset: Offset, extent: &Extent) -> Self {
        let first_pass = Some(FirstPass::over(offset..extent.end));
        Self { leader_epoch: extent.leader_epoch, first_pass, ..Self::at(offset, extent.topic.clone()) }
    }

    pub fn position(&self) -> FetchPosition {
        FetchPosition { offset: self.offset, leader_epoch: self.leader_epoch }
    }

    /// Whether compaction may have removed the next records without that being a gap.
    pub fn expects_holes(&self) -> bool {
        self.first_pass.map_or(self.offset == Offset(0), |pass| self.offset < pass.until)
    }

    /// Reads a checkpoint. One that another program committed has only its offset, and belongs to `topic`.
    pub fn open(partition: &Partition, checkpoint: &Checkpoint, topic: &Topic) -> Result<Self, Failure> {
        let unreadable = |why: String, fix| {
            Failure::blocked("stored_format", format!("the position stored for {partition} {why}")).with_fix(fix)
        };
        match serde_json::from_str(&checkpoint.state) {
            Ok(Versioned { deltafan: VERSION }) => {}
            Ok(Versioned { deltafan: other }) => {
                return Err(unreadable(format!("has format {other}"), "run the newer deltafan that wrote it"));
            }
            Err(_) => return Ok(Self::at(checkpoint.offset, topic.clone())),
        }
        let stored: Stored = serde_json::from_str(&checkpoint.state)
            .map_err(|_| unreadable("is damaged".into(), "set it anew with `deltafan rewind`"))?;
        let topic = Topic { id: stored.topic_id, partitions: stored.partitions };
        let Stored { marks, flattened, has_table_field, leader_epoch, first_pass, leads_until, .. } = stored;
        Ok(Self {
            offset: checkpoint.offset,
            topic,
            marks,
            flattened,
            has_table_field,
            leader_epoch,
            first_pass,
            leads_until,
        })
    }

    /// It is no part of the progress, so that whatever else moves a checkpoint drops it.
    pub(super) fn alignment_of(checkpoint: &Checkpoint) -> Option<Alignment> {
        serde_json::from_str::<Stored>(&checkpoint.state).ok()?.aligned
    }

    pub(super) fn leads_until(checkpoint: &Checkpoint) -> Option<SystemTime> {
        serde_json::from_str::<Stored>(&checkpoint.state).ok()?.leads_until
    }

    /// A checkpoint for another offset of the same topic. A leader epoch holds only for the offset that it came with.
    pub fn moved(checkpoint: &Checkpoint, offset: Offset) -> Checkpoint {
        match serde_json::from_str::<Stored>(&checkpoint.state) {
            Ok(Stored { topic_id: id, partitions, .. }) if offset != checkpoint.offset => {
                Self::at(offset, Topic { id, partitions }).checkpoint()
            }
            _ => Checkpoint { offset, state: checkpoint.state.clone() },
        }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.checkpoint_with(None)
    }

    pub(super) fn checkpoint_with(&self, aligned: Option<Alignment>) -> Checkpoint {
        let Topic { id: topic_id, partitions } = self.topic.clone();
        let stored = Stored {
            deltafan: VERSION,
            topic_id,
            partitions,
            flattened: self.flattened,
            marks: self.marks.clone(),
            has_table_field: self.has_table_field,
            aligned,
            leader_epoch: self.leader_epoch,
            first_pass: self.first_pass,
            leads_until: self.leads_until,
        };
        // Numbers and strings always serialize.
        Checkpoint { offset: self.offset, state: serde_json::to_string(&stored).unwrap_or_default() }
    }

    /// Moves past a transaction marker.
    pub fn pass_marker(&mut self, offset: Offset) {
        self.advance(offset.next(), offset.next());
    }

    fn advance(&mut self, hole_end: Offset, to: Offset) {
        let unfinished = self.first_pass.filter(|pass| to < pass.until);
        self.first_pass = unfinished.map(|pass| pass.with_hole(self.offset..hole_end));
        self.offset = to;
    }

    /// Moves past a record.
    pub fn pass(&mut self, offset: Offset, update: &ProgressUpdate) {
        self.flattened = update.flattened.unwrap_or(self.flattened);
        self.has_table_field |= update.has_table_field;
        self.advance(offset, offset.next());
        if let Some(mark) = &update.mark {
            self.marks.retain(|other| other.source != mark.source);
            if self.marks.len() >= MAX_MARKS {
                self.marks.remove(0);
            }
            self.marks.push(mark.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = concat!(
        r#"{"deltafan":1,"topic_id":"q1Sh-9_ISia_zwGINzRvyQ","partitions":3,"flattened":true,"marks":[{"source":7,"#,
        r#""place":{"order":[100,120],"transaction":569},"latest_commit":1583931065480000,"furthest":[0,120,0],"#,
        r#""run":9,"rows":2,"first_row":5,"to_drop":1,"rewound":false}]}"#
    );

    fn open(state: &str) -> Result<Progress, Failure> {
        let checkpoint = Checkpoint { offset: Offset(42), state: state.into() };
        Progress::open(&Partition::new("t", 0), &checkpoint, &Topic { id: None, partitions: 1 })
    }

    #[test]
    fn format_1_opens_whole() {
        assert_eq!(open(FORMAT_1).unwrap().checkpoint(), Checkpoint { offset: Offset(42), state: FORMAT_1.into() });
    }

    #[test]
    fn format_1_opens_whole_with_an_alignment() {
        let aligned = concat!(
            r#","aligned":{"from":40,"topics":5,"#,
            r#""ledger":{"commit":130,"committed_ms":7,"run":9,"committed_us":7001,"unaligned_ms":6,"begun":["570"],"runs":[8,9]}}}"#
        );
        let checkpoint =
            Checkpoint { offset: Offset(42), state: format!("{}{aligned}", &FORMAT_1[..FORMAT_1.len() - 1]) };
        assert_eq!(open(&checkpoint.state).unwrap().checkpoint_with(Progress::alignment_of(&checkpoint)), checkpoint);
    }

    #[test]
    fn another_programs_metadata_gives_just_the_offset() {
        for state in ["", "host-7", r#"{"version":3}"#] {
            assert_eq!(open(state).unwrap(), Progress::at(Offset(42), Topic { id: None, partitions: 1 }));
        }
    }

    #[test]
    fn a_newer_format_blocks() {
        assert!(open(r#"{"deltafan":2}"#).unwrap_err().message.contains("has format 2"));
    }

    #[test]
    fn the_state_fits_a_commit_however_many_sources_write() {
        let widest = FORMAT_1
            .replace(":[100,120]", &format!(":[{0},{0}]", u64::MAX))
            .replace("[0,120,0]", &format!("[{0},{0},{0}]", u64::MAX));
        let mut progress = open(&widest).unwrap();
        let mut mark = progress.marks[0].clone();
        for source in 0..100 {
            mark.source = u64::MAX - source;
            progress.pass(Offset(50), &ProgressUpdate { mark: Some(mark.clone()), ..ProgressUpdate::default() });
        }
        let large = Offset(1 << 48);
        progress.leader_epoch = Some(i32::MAX);
        progress.first_pass = Some(FirstPass::over(large..Offset(2 * large.0)).with_hole(large..Offset(2 * large.0)));
        // The five counters and digests that are short here can add 20 digits each.
        assert!(progress.checkpoint().state.len() + MAX_MARKS * 6 * 20 < 4096);
    }
}
