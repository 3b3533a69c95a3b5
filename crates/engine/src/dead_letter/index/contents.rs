//! What an index holds, and how records add to it. It covers every pipeline that shares the topic.

use std::collections::BTreeMap;
use std::time::SystemTime;

use deltafan_core::{Failure, Offset, Origin, Record};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::dead_letter::resolution::RESOLVED;
use crate::dead_letter::{Letter, LetterId, StateTopic, latest_cause};
use crate::pause_store::{self, Order};
use crate::ports::Extents;

#[derive(Default)]
pub struct Contents {
    /// Of the dead-letter topic and its state topic, as far as they have been read.
    pub read: Extents,
    pub owners: Vec<Owner>,
    /// Of each letter, the copy that failed last.
    pub letters: Pointers,
    pub resolutions: Pointers,
    pub causes: Pointers,
    /// By pipeline and sink. They are here so that `status` need not look for them among all resolutions.
    pub pauses: BTreeMap<String, Order>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub pipeline: String,
    pub sink: String,
}

pub type Pointers = BTreeMap<LetterId, Pointer>;

/// Where a record about a letter is.
#[derive(Clone, Copy, PartialEq)]
pub struct Pointer {
    pub partition: i32,
    pub offset: Offset,
    /// A letter's or a resolution's `failed_at`, in nanoseconds since 1970.
    pub failed_at: u64,
    /// A letter's place in `owners`.
    pub owner: u32,
}

/// All that an index needs of a resolution.
#[derive(Deserialize)]
struct Coverage {
    #[serde(with = "humantime_serde")]
    failed_at: SystemTime,
}

impl Contents {
    pub fn add_letter(&mut self, stored: &Origin, letter: Letter) {
        let (id, pointer) = (letter.id(), Pointer::to(stored, letter.failed_at));
        let owner = Owner { pipeline: letter.pipeline, sink: letter.sink };
        let owner = self.owners.iter().position(|known| *known == owner).unwrap_or_else(|| {
            self.owners.push(owner);
            self.owners.len() - 1
        });
        if self.letters.get(&id).is_none_or(|earlier| earlier.failed_at <= pointer.failed_at) {
            self.letters.insert(id, Pointer { owner: owner as u32, ..pointer });
        }
    }

    pub fn add_fact(&mut self, record: &Record) -> Result<(), Failure> {
        let update = |pointers: &mut Pointers, id: &str, failed_at: Option<SystemTime>| match failed_at {
            Some(failed_at) => pointers.extend(LetterId::parse(id).zip(Some(Pointer::to(&record.origin, failed_at)))),
            None => drop(LetterId::parse(id).map(|id| pointers.remove(&id))),
        };
        if let Some((id, resolution)) = StateTopic::fact::<Coverage>(record, RESOLVED)? {
            update(&mut self.resolutions, id, resolution.map(|resolution| resolution.failed_at));
        }
        if let Some((id, cause)) = StateTopic::fact::<BTreeMap<String, IgnoredAny>>(record, latest_cause::PREFIX)? {
            update(&mut self.causes, id, cause.map(|_| SystemTime::UNIX_EPOCH));
        }
        StateTopic::collect(record, pause_store::PREFIX, &mut self.pauses)
    }

    /// The resolution that covers a letter, if one does.
    pub fn resolution_of(&self, id: &LetterId, letter: &Pointer) -> Option<&Pointer> {
        self.resolutions.get(id).filter(|resolution| resolution.failed_at >= letter.failed_at)
    }
}

impl Pointer {
    fn to(Origin { partition, offset }: &Origin, failed_at: SystemTime) -> Self {
        let nanoseconds = failed_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        let failed_at = nanoseconds.try_into().unwrap_or(u64::MAX);
        Self { partition: partition.number, offset: *offset, failed_at, owner: 0 }
    }
}
