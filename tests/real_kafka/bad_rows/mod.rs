//! A row that fails or is busy, and what becomes of the others.

mod attribution;
mod fairness;
mod full_queue;
mod hold;
mod skip;
mod slow_row;

use crate::support::kafka::Record;

/// The origins of some letters, such as `[0]@3`, each with its code, in the order of their writing.
fn causes(letters: &[Record]) -> Vec<String> {
    let header = |letter: &Record, name: &str| letter.header(name).unwrap().to_owned();
    let cause = |letter| {
        let [partition, offset] =
            ["partition", "offset"].map(|name| header(letter, &format!("__connect.errors.{name}")));
        format!("[{partition}]@{offset} {}", header(letter, "deltafan.code"))
    };
    letters.iter().map(cause).collect()
}
