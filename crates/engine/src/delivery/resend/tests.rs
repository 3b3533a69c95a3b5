use std::sync::Arc;

use deltafan_core::{Offset, Partition, Source, Table, TableId, Timestamp, Value};

use super::*;

/// A keyed update of transaction `transaction`, committed at `time`.
pub(super) fn keyed(transaction: u64, [previous_commit, lsn]: [u64; 2], time: i64) -> Change {
    let id = TableId { database: "shop".into(), schema: "public".into(), name: "t".into() };
    Change {
        op: Op::Update,
        table: Arc::new(Table { source_name: "one".into(), id, columns: vec![], key: vec![], ..Table::default() }),
        key: vec![Value::Int(1)],
        before: None,
        after: Some(vec![]),
        rekeyed: false,
        envelope: None,
        trace: None,
        source: Source {
            committed_at: Timestamp::from_unix_micros(time),
            transaction_id: Some(transaction.to_string().into()),
            position: Some(Position::Wal { lsn, previous_commit: Some(previous_commit) }),
        },
        origin: Partition::new("t", 0).at(Offset(0)),
    }
}

/// A row of one `COPY` into a keyless table.
fn copied(value: i64) -> Change {
    Change { op: Op::Insert, key: vec![], after: Some(vec![Value::Int(value)]), ..keyed(5, [40, 50], 5) }
}

/// For each run of the connector, which of its changes are delivered (`+`) and which are dropped (`-`).
pub(super) fn outcomes(runs: &[&[Change]], with_run_ids: bool) -> String {
    let mut marks: Vec<ResendMark> = Vec::new();
    let mut of_run = |(run, changes): (u8, &&[Change])| {
        let sign = |change| {
            let Some(outcome) = check(&marks, change, with_run_ids.then_some(&[run])) else { return '+' };
            marks.retain(|mark| mark.source != outcome.mark.source);
            // The mark must survive being stored at any point.
            marks.push(serde_json::from_str(&serde_json::to_string(&outcome.mark).unwrap()).unwrap());
            if outcome.resent { '-' } else { '+' }
        };
        changes.iter().map(sign).collect::<String>()
    };
    (0..).zip(runs).map(&mut of_run).collect::<Vec<_>>().join(" ")
}

#[test]
fn interleaved_transactions_are_delivered_once() {
    let stream = [keyed(2, [10, 30], 2), keyed(1, [40, 20], 2), keyed(1, [40, 25], 2), keyed(3, [50, 60], 3)];
    assert_eq!(outcomes(&[&stream[..3], &stream], true), "+++ --++");
}

#[test]
fn within_a_transaction_only_the_lsn_counts() {
    let first = [keyed(1, [10, 20], 1), keyed(1, [10, 30], 1)];
    assert_eq!(outcomes(&[&first, &[keyed(1, [15, 20], 1), keyed(1, [0, 40], 1)]], true), "++ -+");
}

#[test]
fn a_restored_source_is_not_mistaken_for_a_re_send() {
    let restored = [keyed(1, [10, 20], 100), keyed(2, [30, 40], 99), keyed(3, [50, 60], 101)];
    assert_eq!(outcomes(&[&[keyed(9, [80, 90], 9)], &restored, &restored], true), "+ +++ --+");
}

#[test]
fn a_change_beyond_all_that_was_seen_is_new_whatever_its_time() {
    assert_eq!(outcomes(&[&[keyed(1, [10, 20], 5)], &[keyed(2, [0, 30], 4)]], true), "+ +");
}

#[test]
fn a_copy_is_dropped_up_to_the_rows_already_taken() {
    let rows = [1, 1, 2, 3].map(copied);
    assert_eq!(outcomes(&[&rows[..3], &rows[..1], &rows, &rows], true), "+++ - ---+ ----");
}

#[test]
fn a_copy_that_resumes_in_its_middle_goes_on() {
    let rows = [1, 2, 3, 4].map(copied);
    assert_eq!(outcomes(&[&rows[..2], &rows[2..], &rows[2..]], true), "++ ++ --");
}

#[test]
fn without_run_ids_only_going_back_reveals_a_repeated_copy() {
    let stream = [Change { key: vec![], ..keyed(4, [20, 30], 4) }, copied(1), copied(1)];
    assert_eq!(outcomes(&[&stream, &stream], false), "+++ ---");
    assert_eq!(outcomes(&[&stream, &stream[1..]], false), "+++ ++");
}

#[test]
fn snapshots_other_sources_and_unknown_orders_are_never_dropped() {
    let old = keyed(1, [10, 20], 1);
    let other =
        Change { table: Arc::new(Table { source_name: "two".into(), ..Table::clone(&old.table) }), ..old.clone() };
    let at = |position| Change { source: Source { position, ..old.source.clone() }, ..old.clone() };
    let later = [
        Change { op: Op::Snapshot, ..old.clone() },
        other,
        at(None),
        at(Some(Position::Wal { lsn: 20, previous_commit: None })),
        old.clone(),
    ];
    assert_eq!(outcomes(&[&[keyed(9, [80, 90], 9)], &later], true), "+ ++++-");
}
