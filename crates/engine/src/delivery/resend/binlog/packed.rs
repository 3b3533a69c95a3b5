//! The stored form of a binary log's state: base64, since eight of them as JSON would not fit a commit's metadata.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Buf, BufMut, TryGetError};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::State;

const VERSION: u8 = 1;

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self { run, rewound, disordered, streams, group, used, overlaps }, mut out) = (self, vec![VERSION]);
        out.extend([run.is_some(), *rewound, *disordered, *overlaps, group.relocated].map(u8::from));
        out.put_u64(run.unwrap_or(0));
        out.extend(used.map(u64::to_be_bytes).as_flattened());
        for stream in streams {
            out.put_u32(stream.id);
            out.put_u64(stream.last);
            out.put_u64(stream.floor);
        }
        out.put_u64(group.sequence);
        for event in [group.first, group.last] {
            out.put_u32(event.series);
            out.put_u64(event.file);
            out.put_u64(event.offset);
            out.put_u32(event.row);
        }
        for count in [group.count, group.passed, group.ordered] {
            out.put_u32(count);
        }
        for fingerprint in group.fingerprints.iter().take(group.count as usize) {
            out.extend(
                [fingerprint.identity, fingerprint.before, fingerprint.after].map(u16::to_be_bytes).as_flattened(),
            );
        }
        serializer.serialize_str(&BASE64_STANDARD.encode(out))
    }
}

impl<'de> Deserialize<'de> for State {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
        match bytes.split_first() {
            Some((&VERSION, rest)) => unpack(rest).map_err(de::Error::custom),
            _ => Err(de::Error::custom("unknown version of a binary log's mark")),
        }
    }
}

fn unpack(mut bytes: &[u8]) -> Result<State, TryGetError> {
    let (mut state, mut has_run) = (State::default(), false);
    let State { run, rewound, disordered, streams, group, used, overlaps } = &mut state;
    for flag in [&mut has_run, rewound, disordered, overlaps, &mut group.relocated] {
        *flag = bytes.try_get_u8()? != 0;
    }
    *run = has_run.then_some(bytes.try_get_u64()?);
    *used = [bytes.try_get_u64()?, bytes.try_get_u64()?];
    for stream in streams {
        (stream.id, stream.last, stream.floor) = (bytes.try_get_u32()?, bytes.try_get_u64()?, bytes.try_get_u64()?);
    }
    group.sequence = bytes.try_get_u64()?;
    for event in [&mut group.first, &mut group.last] {
        (event.series, event.file) = (bytes.try_get_u32()?, bytes.try_get_u64()?);
        (event.offset, event.row) = (bytes.try_get_u64()?, bytes.try_get_u32()?);
    }
    for count in [&mut group.count, &mut group.passed, &mut group.ordered] {
        *count = bytes.try_get_u32()?;
    }
    for fingerprint in group.fingerprints.iter_mut().take(group.count as usize) {
        (fingerprint.identity, fingerprint.before, fingerprint.after) =
            (bytes.try_get_u16()?, bytes.try_get_u16()?, bytes.try_get_u16()?);
    }
    Ok(state)
}
