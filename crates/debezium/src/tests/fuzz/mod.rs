//! Seeded fuzzing of the two parsers, each against a reference, and of the decoder as a whole.
//!
//! Set `FUZZ_SEEDS` to a range such as `17..18` to run other seeds, or use `scripts/fuzz`.

mod avro;
mod decoder;
mod json;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// Runs a case for each seed: the first `quick` ones, unless `FUZZ_SEEDS` names others.
///
/// A case says whether its input was accepted. A long run must have had inputs of both kinds, or it shows little.
fn for_each_seed(quick: u64, mut case: impl FnMut(&mut Rng) -> bool) {
    let seeds = std::env::var("FUZZ_SEEDS").map_or(0..quick, |seeds| {
        let (first, end) = seeds.split_once("..").expect("FUZZ_SEEDS is a range such as 17..18");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (mut accepted, mut refused) = (0, 0);
    for seed in seeds {
        match catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed)))) {
            Ok(true) => accepted += 1,
            Ok(false) => refused += 1,
            Err(_) => panic!("repeat it with FUZZ_SEEDS={seed}..{}", seed + 1),
        }
    }
    let total = accepted + refused;
    assert!(total < quick || accepted.min(refused) > total / 50, "{accepted} accepted, {refused} refused");
}

/// Makes one change to the bytes. `special` has those that mean something to the parser.
fn mutate(bytes: &mut Vec<u8>, special: &[u8], rng: &mut Rng) {
    let byte = if rng.u8(..4) == 0 { rng.u8(..) } else { *rng.choice(special).unwrap() };
    if bytes.is_empty() {
        return bytes.push(byte);
    }
    let at = rng.usize(..bytes.len());
    let span = at..bytes.len().min(at + rng.usize(1..40));
    match rng.u8(..12) {
        0..3 => bytes[at] = byte,
        3..5 => bytes.insert(at + rng.usize(..=1), byte),
        5..7 => bytes[at] ^= 1 << rng.u8(..8),
        7 => drop(bytes.remove(at)),
        8 => drop(bytes.drain(span)),
        9 => drop(bytes.splice(at..at, bytes[span].to_vec())),
        10 => bytes.truncate(at),
        _ => *bytes = span.map(|_| rng.u8(..)).collect(),
    }
}

/// A text of any length around the scanner's eight-byte words, with the characters that JSON has to escape.
fn text(rng: &mut Rng) -> String {
    const SPECIAL: [char; 14] =
        ['"', '\\', '/', '\u{8}', '\u{c}', '\n', '\r', '\t', '\0', '\x1f', ' ', '\x7f', 'é', '😀'];
    let character = |rng: &mut Rng| match rng.u8(..12) {
        0 => rng.choice(SPECIAL).unwrap(),
        1 => rng.char(..),
        _ => rng.alphanumeric(),
    };
    (0..rng.usize(..20)).map(|_| character(rng)).collect()
}
