//! A Kafka record, owned and free of any client.

use crate::Origin;

/// One record, byte for byte as it was read.
#[derive(Clone, PartialEq, Eq)]
pub struct Record {
    /// Where it was read.
    pub origin: Origin,
    /// Milliseconds since the epoch.
    pub timestamp: Option<i64>,
    /// Its key, unless that is null.
    pub key: Option<Vec<u8>>,
    /// Its value, unless it is a tombstone.
    pub value: Option<Vec<u8>>,
    /// Its headers.
    pub headers: Headers,
}

impl Record {
    /// The bytes that this record takes in memory.
    pub fn size(&self) -> usize {
        let length = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
        length(&self.key) + length(&self.value) + self.headers.0.capacity()
    }
}

/// A record's headers, in order and with repeats. Debezium sets four on every record, so they share one allocation.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers(pub Vec<u8>);

/// Stands for the length of a null value.
const NULL: usize = usize::MAX;

impl Headers {
    /// Adds a header after the others.
    pub fn push(&mut self, name: &[u8], value: Option<&[u8]>) {
        if self.0.is_empty() {
            self.0.reserve(256);
        }
        for part in [Some(name), value] {
            self.0.extend_from_slice(&part.map_or(NULL, <[u8]>::len).to_ne_bytes());
            self.0.extend_from_slice(part.unwrap_or_default());
        }
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = self.0.as_slice();
        let mut part = move || {
            let (length, after) = rest.split_first_chunk()?;
            rest = after;
            match usize::from_ne_bytes(*length) {
                NULL => Some(None),
                length => rest.split_off(..length).map(Some),
            }
        };
        std::iter::from_fn(move || Some((part()??, part()?)))
    }

    /// The value of the last header of this name.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.iter().filter(|(other, _)| *other == name.as_bytes()).last()?.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_keep_their_order_repeats_nulls_and_bytes() {
        let pairs: [(&[u8], Option<&[u8]>); 4] =
            [(b"a", Some(b"1")), (b"\xff", None), (b"", Some(b"")), (b"a", Some(b"2"))];
        let mut headers = Headers::default();
        pairs.iter().for_each(|(name, value)| headers.push(name, *value));
        assert_eq!(headers.iter().collect::<Vec<_>>(), pairs);
        assert_eq!(headers.get("a"), Some(&b"2"[..]));
    }
}
