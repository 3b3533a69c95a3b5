//! A sequence of crashes that is too rare for the simulation to meet.

use std::collections::HashMap;

use deltafan_core::{Offset, Partition};
use deltafan_debezium::{ChangeOrder, TransactionChange, TransactionEnd, TransactionMetadata};

use super::end_offsets::EndOffsets;
use super::plan::{Bounds, Plan, State, TopicLayout};
use super::runs::Runs;
use super::topic_state::TopicState;
use super::transaction_intake::TransactionInfo;
use crate::delivery::progress::{Progress, ProgressUpdate};
use crate::delivery::window::{Arrival, Stage, Window};
use crate::ports::Topic;

const TRANSACTION: &str = "570";
const TABLE: &str = "public.log";

fn keyless_row(number: u64) -> TransactionMetadata {
    let order = ChangeOrder { binlog_order: None, position: [0, number, 0], is_no_delete: true, total_order: number };
    let (transaction, table) = (TRANSACTION.into(), TABLE.into());
    TransactionMetadata::Change(TransactionChange {
        transaction,
        table,
        number,
        order,
        committed_us: 1_000,
        previous_commit: None,
    })
}

/// The first two runs each lose row 1 and keep row 2. The third sends both, behind those.
#[test]
fn a_new_session_finds_a_row_that_two_runs_have_lost() {
    let mut topic_state = TopicState::default();
    for run in 1..=3 {
        topic_state.observe(Some(run));
        topic_state.begin(TRANSACTION);
    }
    let end = TransactionEnd {
        transaction: TRANSACTION.into(),
        commit: Some(3),
        committed_ms: 1,
        counts: vec![(TABLE.into(), 2)],
    };
    let unread = [
        (0, 1, keyless_row(2)),
        (0, 3, keyless_row(1)),
        (1, 2, keyless_row(2)),
        (1, 3, keyless_row(2)),
        (2, 3, TransactionMetadata::End(end)),
    ];

    let partitions =
        [Partition::new("db.public.log", 0), Partition::new("db.public.log", 1), Partition::new("db.transaction", 0)];
    let start = partitions.map(|partition| (partition, Progress::at(Offset(0), Topic { id: None, partitions: 2 })));
    let (mut window, mut runs) = (Window::new(start.into(), Arrival::default(), Default::default()), Runs::default());
    let slots = unread.map(|(queue, run, metadata)| {
        let slot =
            window.push_settled(queue, window.queues()[queue].read.offset, ProgressUpdate::default(), Stage::Ready);
        let info = TransactionInfo {
            metadata,
            run: Some(run),
            is_scattered: queue < 2,
            is_behind_mark: false,
            is_sent_alone: false,
            place: None,
        };
        window[slot].transaction_info = Some(Box::new(info));
        runs.observe(slot, &window);
        slot
    });
    let end_offsets =
        EndOffsets { after: window.newest(), ends: window.queues().iter().map(|queue| queue.read.offset).collect() };
    let mut layout = TopicLayout {
        boundaries: Some(2),
        aligned_from: vec![Offset(0); 3],
        buffer_bytes: 1 << 20,
        runs,
        reads: Box::new(|_| true),
        tables: HashMap::new(),
    };

    let state = State { topic_state, may_be_in_snapshot: true, open: None };
    let mut plan =
        Plan::new(&window, &mut layout, Some(&end_offsets), state, Bounds { changes: 100, transactions: 100 });
    plan.slots.retain(|slot| !plan.repeats.contains(slot));
    assert_eq!(plan.slots, [slots[1], slots[3], slots[4]]);
}
