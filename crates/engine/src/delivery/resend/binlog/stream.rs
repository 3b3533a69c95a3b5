//! The sequences within which changes can be compared.

use super::Event;
use crate::delivery::resend::digest;

/// The transactions that one server has numbered, or without GTIDs the events that it wrote to one series of files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stream {
    /// A digest of its name, never 0.
    pub id: u32,
    pub last: u64,
    /// The lowest that was accepted with the mark's latest time. A lower one with that time was never seen, so the
    /// numbering has begun again.
    pub floor: u64,
}

impl Stream {
    pub fn new(id: u32) -> Self {
        Self { id, last: 0, floor: u64::MAX }
    }

    /// For when the mark's latest time has moved on.
    pub fn begin_instant(&mut self) {
        self.floor = u64::MAX;
    }

    pub fn covers(&self, sequence: u64, is_of_latest_instant: bool) -> bool {
        sequence <= self.last && (!is_of_latest_instant || sequence >= self.floor)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub stream: u32,
    pub sequence: u64,
    pub is_gtid: bool,
}

impl Place {
    /// MySQL's GTID is `uuid:number` or `uuid:tag:number`, and MariaDB's `domain-server-number`. A MariaDB domain
    /// counts on across servers, but a promoted replica that was behind uses numbers again, so the server is a part of
    /// the stream's name there too.
    pub fn of_gtid(gtid: &str) -> Option<Self> {
        let (name, number) = gtid.rsplit_once(':').or_else(|| gtid.rsplit_once('-'))?;
        Some(Self { stream: stream_id(name.as_bytes()), sequence: number.parse().ok()?, is_gtid: true })
    }

    pub(super) fn of_event(event: &Event, server: u32) -> Self {
        let name = [event.series, server].map(u32::to_be_bytes);
        Self { stream: stream_id(name.as_flattened()), sequence: event.sequence(), is_gtid: false }
    }
}

fn stream_id(name: &[u8]) -> u32 {
    (digest(name) as u32).max(1)
}
