//! Checksums of sets of rows, which tell when one table's rows are exactly those of some others together.

use std::collections::BTreeSet;

use deltafan_core::{Table, Value};

const WORDS: usize = 32;

/// Among more checksums than a checksum has bits, some would add up by chance.
pub const MAX_COMPARED: usize = WORDS * 64 - 64;

type Bits = [u64; WORDS];

/// The XOR of a hash of each row, so that neither the rows' order nor the columns' matters. It is stored, so the hash
/// must never change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checksum {
    pub rows: i64,
    bits: Bits,
}

impl Checksum {
    pub fn from_stored(rows: i64, words: Vec<i64>) -> Self {
        let mut words = words.into_iter().map(i64::cast_unsigned);
        Self { rows, bits: std::array::from_fn(|_| words.next().unwrap_or(0)) }
    }

    pub fn stored(&self) -> Vec<i64> {
        self.bits.iter().map(|word| word.cast_signed()).collect()
    }

    /// Adds rows of one shape. Under different seeds, equal rows count as different.
    pub fn add<'a>(&mut self, seed: u64, table: &Table, rows: impl Iterator<Item = &'a [Value]>) {
        let names: Vec<_> = table.columns.iter().map(|column| hash(seed, column.name.as_bytes())).collect();
        let mut bytes = Vec::new();
        for row in rows {
            let cells = names.iter().zip(row).map(|(&name, value)| {
                bytes.clear();
                value.write_identity(&mut bytes);
                hash(name, &bytes)
            });
            let row = cells.fold(0, u64::wrapping_add);
            for (place, word) in (0..).zip(&mut self.bits) {
                *word ^= mix(row.wrapping_add(place));
            }
            self.rows += 1;
        }
    }
}

/// For each checksum, the indexes of the smallest ones that add up to it: only its own, if no others do. Of several
/// equal ones, the first stands for all.
///
/// Trying every subset would take for ever, but under XOR this is a system of linear equations.
pub fn decompose(checksums: &[&Checksum]) -> Vec<BTreeSet<usize>> {
    let mut order: Vec<_> = (0..checksums.len()).collect();
    order.sort_by_key(|&index| checksums[index].rows);
    let mut terms: Vec<_> = (0..checksums.len()).map(|index| BTreeSet::from([index])).collect();
    let mut basis: Vec<Equation> = Vec::new();
    for index in order.into_iter().filter(|&index| index < MAX_COMPARED) {
        let (mut bits, mut used) = (checksums[index].bits, Bits::default());
        for equation in &basis {
            if has(&bits, equation.pivot) {
                xor(&mut bits, &equation.bits);
                xor(&mut used, &equation.terms);
            }
        }
        if let Some(pivot) = ones(&bits).next() {
            used[index / 64] |= 1 << (index % 64);
            basis.push(Equation { pivot, bits, terms: used });
        } else if used != Bits::default()
            && ones(&used).map(|term| checksums[term].rows).sum::<i64>() == checksums[index].rows
        {
            terms[index] = ones(&used).collect();
        }
    }
    terms
}

/// The checksums whose indexes are set in `terms` add up to `bits`. No later equation has the `pivot` bit.
struct Equation {
    pivot: usize,
    bits: Bits,
    terms: Bits,
}

fn has(bits: &Bits, place: usize) -> bool {
    bits[place / 64] >> (place % 64) & 1 == 1
}

fn ones(bits: &Bits) -> impl Iterator<Item = usize> {
    (0..WORDS * 64).filter(|&place| has(bits, place))
}

fn xor(bits: &mut Bits, other: &Bits) {
    bits.iter_mut().zip(other).for_each(|(word, other)| *word ^= other);
}

fn hash(seed: u64, bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let rest = rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte));
    words.iter().map(|&word| u64::from_le_bytes(word)).chain([rest]).fold(seed, |state, word| mix(state ^ word))
}

/// SplitMix64.
fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let word = (word ^ (word >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    word ^ (word >> 31)
}

#[cfg(test)]
mod tests {
    use deltafan_core::{Column, Kind};

    use super::*;

    fn of(ids: std::ops::Range<i64>) -> Checksum {
        let table = Table { columns: vec![Column::new("id", Kind::Int64)], ..Table::default() };
        let (rows, mut checksum): (Vec<_>, Checksum) = (ids.map(|id| [Value::Int(id)]).collect(), Checksum::default());
        checksum.add(7, &table, rows.iter().map(<[Value; 1]>::as_slice));
        checksum
    }

    fn terms(checksums: &[Checksum]) -> Vec<Vec<usize>> {
        decompose(&Vec::from_iter(checksums)).into_iter().map(Vec::from_iter).collect()
    }

    #[test]
    fn a_union_is_found_among_tables_that_only_overlap_it() {
        let found = terms(&[of(0..10), of(0..3), of(3..10), of(3..4), of(4..10), of(2..7), of(0..10)]);
        assert_eq!(found, [&[1, 3, 4][..], &[1], &[3, 4], &[3], &[4], &[5], &[1, 3, 4]]);
    }

    #[test]
    fn a_thousand_partitions_add_up_only_once_the_last_is_whole() {
        let mut checksums: Vec<_> = (0..1_000).map(|part| of(part * 2..part * 2 + 2)).chain([of(0..2_001)]).collect();
        assert_eq!(terms(&checksums)[1_000], [1_000]);
        checksums[999] = of(1_998..2_001);
        assert_eq!(terms(&checksums)[1_000], Vec::from_iter(0..1_000));
    }
}
