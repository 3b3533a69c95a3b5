use std::collections::HashSet;
use std::slice;

use deltafan_core::{Source, Timestamp, Value};

use super::*;
use crate::delivery::resend::check;
use crate::delivery::resend::tests::{keyed, outcomes};

/// A server's id, and the name of its files.
type Server = (u32, u32);
const FIRST: Server = (1, 1);
const SECOND: Server = (2, 2);
const SECOND_WITH_SAME_NAMES: Server = (2, 1);

/// An insert into a keyless table. All happen within one second.
fn insert(value: i64, (server, series): Server, [file, offset, row]: [u64; 3], gtid: &str) -> Change {
    let source = Source {
        committed_at: Timestamp::from_unix_micros(5_000_000),
        transaction_id: Some(gtid.into()).filter(|_| !gtid.is_empty()),
        position: Some(Position::Binlog { series, server, file, offset, row, repeat: 0 }),
    };
    Change { op: Op::Insert, key: vec![], after: Some(vec![Value::Int(value)]), source, ..keyed(0, [0, 0], 0) }
}

/// An update in a transaction whose events share an offset.
fn update(key: i64, from: i64, to: i64, row: u64) -> Change {
    let (key, before) = (vec![Value::Int(key)], Some(vec![Value::Int(from)]));
    Change { op: Op::Update, key, before, ..insert(to, FIRST, [7, 500, row], "0-1-9") }
}

/// The same transactions as they stand in a server's log.
fn logged(server: Server, [file, start]: [u64; 2], gtids: &[&str]) -> Vec<Change> {
    (0..).zip(gtids).map(|(index, gtid)| insert(1, server, [file, start + index * 100, 0], gtid)).collect()
}

/// The `repeat` of each change, none of which may be dropped.
fn repeats(runs: &[&[Change]]) -> Vec<u32> {
    let mut mark = None;
    let changes = (0..).zip(runs).flat_map(|(run, changes)| changes.iter().map(move |change| (run, change)));
    let repeat = |(run, change): (u8, &Change)| {
        let outcome = check(mark.as_slice(), change, Some(&[run])).unwrap();
        assert!(!outcome.resent);
        mark = serde_json::from_str(&serde_json::to_string(&outcome.mark).unwrap()).unwrap();
        outcome.mark.repeat()
    };
    changes.map(repeat).collect()
}

#[test]
fn a_log_past_4_gib_loses_and_doubles_nothing() {
    for gtid in ["a:9", "0-1-9", ""] {
        let offsets = [WRAP - 20_000, WRAP - 9_000, 6_700, 14_700];
        let stream: Vec<_> = (0..).zip(offsets).map(|(value, at)| insert(value, FIRST, [7, at, 0], gtid)).collect();
        for with_run_ids in [true, false] {
            assert_eq!(outcomes(&[&stream[..3], &stream], with_run_ids), "+++ ---+", "{gtid}");
            assert_eq!(outcomes(&[&stream[..2], &stream[2..], &stream[1..]], with_run_ids), "++ ++ ---", "{gtid}");
        }
        // A table that the transaction touches only now and then.
        let sparse = [1 << 29, 3 << 30, 5 << 29, 1 << 30].map(|at| insert(1, FIRST, [7, at, 0], gtid));
        assert_eq!(outcomes(&[&sparse], true), "++++", "{gtid}");
    }
}

#[test]
fn new_changes_after_a_switchover_are_delivered() {
    let histories: [[&[&str]; 2]; 6] = [
        [&["0-1-501", "0-1-502"], &["0-1-503", "0-2-504"]],
        // The second server was behind when it was promoted.
        [&["0-1-501", "0-1-502"], &["0-2-501", "0-2-502"]],
        [&["0-1-501", "0-1-502"], &["1-1-3", "1-1-4"]],
        [&["a:501", "a:502"], &["b:1", "a:tag:1"]],
        // RESET MASTER.
        [&["a:501", "a:502"], &["a:1", "a:2"]],
        [&["", ""], &["", ""]],
    ];
    for [old, new] in histories {
        for (server, with_run_ids) in [(SECOND, false), (SECOND_WITH_SAME_NAMES, true), (FIRST, true), (FIRST, false)] {
            let (old, new) = (logged(FIRST, [212, 88_000], old), logged(server, [1, 400], new));
            assert_eq!(outcomes(&[&old, &new], with_run_ids), "++ ++");
            assert_eq!(outcomes(&[&old, &new, &new], true), "++ ++ --");
        }
    }
}

#[test]
fn gtids_show_a_re_send_from_the_other_server() {
    for gtids in [["0-1-5", "1-1-2", "0-1-6", "0-2-7"], ["a:5", "b:9", "a:6", "c:1"]] {
        for (server, at) in [(SECOND, [3, 400]), (FIRST, [900, 400]), (FIRST, [7, 9_000]), (FIRST, [7, 400])] {
            let (old, new) = (logged(FIRST, [7, 5_000], &gtids[..3]), logged(server, at, &gtids));
            assert_eq!(outcomes(&[&old, &new], true), "+++ ---+");
        }
    }
    let rows = |server| [1, 1, 2, 3].map(|value| insert(value, server, [7, 500, 0], "0-1-9"));
    assert_eq!(outcomes(&[&rows(FIRST)[..3], &rows(SECOND)], false), "+++ ---+");
}

#[test]
fn gtids_that_one_log_has_out_of_order_are_all_delivered() {
    let stream = logged(FIRST, [7, 400], &["a:1", "a:1000001", "a:2", "a:1000002", "a:3", "a:4"]);
    assert_eq!(outcomes(&[&stream[..5], &stream], true), "+++++ -----+");
    assert_eq!(outcomes(&[&stream], false), "++++++");
}

#[test]
fn keyless_rows_that_share_an_offset_are_taken_once() {
    for (gtid, offset) in [("0-1-9", 500), ("0-1-9", 0), ("", 500)] {
        let rows: Vec<_> = (0..40).map(|value| insert(value / 2, FIRST, [7, offset, 0], gtid)).collect();
        assert_eq!(outcomes(&[&rows[..5], &rows[..6]], true), "+++++ -----+");
        assert_eq!(outcomes(&[&rows[..5], &rows[2..6]], true), "+++++ ---+");
        assert_eq!(outcomes(&[&rows[..4], &rows[4..6]], true), "++++ ++");
        assert_eq!(outcomes(&[&rows[..39], &rows], true), format!("{} {}+", "+".repeat(39), "-".repeat(39)));
    }
}

#[test]
fn an_event_that_is_sent_again_from_its_middle_is_recognised() {
    let rows: Vec<_> = (0..40).map(|row| insert(1, FIRST, [7, 500, row], "a:9")).collect();
    assert_eq!(outcomes(&[&rows[..39], &rows[36..]], true), format!("{} ---+", "+".repeat(39)));
    let updates: Vec<_> = (0..40_u64).map(|row| update(row.cast_signed(), 1, 2, row)).collect();
    assert_eq!(HashSet::from_iter(repeats(&[&updates[..39], &updates[20..], &updates])), HashSet::from([0]));
}

#[test]
fn only_a_change_whose_id_is_taken_gets_a_repeat_and_keeps_it_when_sent_again() {
    let stream = [update(1, 1, 2, 0), update(2, 1, 2, 0), update(1, 2, 1, 0), update(1, 1, 2, 0), update(1, 2, 3, 0)];
    assert_eq!(repeats(&[&stream, &stream, &stream[2..]]), [0, 0, 2, 3, 4, 0, 0, 2, 3, 4, 2, 3, 4]);
    // The connector resumes just where the row goes from 1 to 2 again.
    assert_eq!(repeats(&[&stream[..3], &stream[3..]]), [0, 0, 2, 3, 4]);
    let toggles: Vec<_> = (0..40).map(|index| update(1, index % 2, 1 - index % 2, 0)).collect();
    assert_eq!(repeats(&[&toggles]), Vec::from_iter(0..40));
}

#[test]
fn an_insert_and_an_update_at_one_position_differ_in_their_index_alone() {
    let inserted = check(&[], &Change { op: Op::Insert, before: None, ..update(1, 0, 1, 0) }, None).unwrap().mark;
    let updated = check(slice::from_ref(&inserted), &update(1, 1, 2, 0), None).unwrap().mark;
    assert_eq!([inserted, updated].map(|mark| (mark.index(), mark.repeat())), [(0, 0), (1, 0)]);
}

#[test]
fn a_position_that_another_log_had_in_the_same_second_gets_a_repeat() {
    let of_one_key = |changes: Vec<Change>| {
        changes.into_iter().map(|change| Change { key: vec![Value::Int(1)], ..change }).collect::<Vec<_>>()
    };
    let old = of_one_key(logged(FIRST, [1, 400], &["a:7", "a:8"]));
    let new = of_one_key(logged(SECOND, [1, 400], &["b:1", "b:2", "b:3"]));
    let has_repeat: Vec<_> = repeats(&[&old, &new]).into_iter().map(|repeat| repeat > 0).collect();
    assert_eq!(has_repeat, [false, false, true, true, false]);
}

#[test]
fn identities_tell_a_re_send_from_a_later_change_at_a_lower_or_equal_position() {
    let first = insert(1, FIRST, [7, WRAP - 100, 0], "0-1-9");
    let is_old = |change| BinlogIdentity::of(&change).unwrap().is_no_later_than(&BinlogIdentity::of(&first).unwrap());
    let old = [first.clone(), insert(2, FIRST, [7, WRAP - 200, 0], "0-1-9"), insert(2, SECOND, [9, 400, 0], "0-1-8")];
    let new = [[7, WRAP - 100, 0], [7, 400, 0]].map(|at| insert(2, FIRST, at, "0-1-9"));
    assert!(old.into_iter().all(is_old));
    assert!(!new.into_iter().chain(logged(SECOND, [1, 400], &["0-1-10", "0-2-1", ""])).any(is_old));
}

#[test]
fn a_mark_of_the_first_release_keeps_its_meaning() {
    let stored = format!(
        r#"{{"source":{},"place":{{"order":[7,4294950000],"transaction":null}},"latest_commit":5000000,
            "furthest":[7,4294950000,0],"run":null,"rows":0,"first_row":0,"to_drop":0,"rewound":false}}"#,
        digest(b"one")
    );
    let mark: ResendMark = serde_json::from_str(&stored).unwrap();
    let is_dropped = |at| check(slice::from_ref(&mark), &insert(1, FIRST, at, "a:9"), None).unwrap().resent;
    let places = [[6, 400, 0], [7, 4_294_940_000, 0], [7, 4_294_960_000, 0], [7, 6_700, 0], [8, 400, 0]];
    assert_eq!(places.map(is_dropped), [true, true, false, false, false]);
}

#[test]
fn eight_marks_leave_room_in_a_commit() {
    let state = State { group: Group { count: u32::MAX, ..Group::default() }, ..State::default() };
    let mark =
        ResendMark { source: u64::MAX, latest_commit: i64::MIN, state: super::super::State::Binlog(state.into()) };
    assert!(serde_json::to_string(&vec![mark; 8]).unwrap().len() < 4096 - 400);
}
