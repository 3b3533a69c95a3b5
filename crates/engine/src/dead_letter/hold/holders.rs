//! Which open letters come before a change.

use std::collections::HashMap;

use deltafan_core::{Change, Op, Origin, Position};

use crate::dead_letter::entry::{ChangeSummary, Interner, RowId};
use crate::dead_letter::{LetterEntry, LetterId};

/// An open letter, as far as it holds others back.
pub struct Holder {
    pub id: LetterId,
    pub is_stuck: bool,
    /// How many reads of the letters' topic had begun when it was written.
    pub reads_before: Option<u64>,
    origin: Origin,
    /// Unless its record cannot be decoded.
    change: Option<ChangeSummary>,
}

/// A truncate is about every row of its table.
#[derive(Default)]
pub struct Holders {
    rows: HashMap<RowId, Vec<Holder>>,
    truncates: Vec<Holder>,
}

impl Holder {
    pub fn of_entry(entry: &LetterEntry, is_stuck: bool) -> Self {
        let change = entry.change_summary.clone();
        Self { id: entry.id, is_stuck, reads_before: Some(0), origin: entry.origin.clone(), change }
    }

    pub fn unwritten(id: LetterId, origin: &Origin, change: Option<&Change>, is_stuck: bool) -> Self {
        let change = change.map(|change| ChangeSummary::of(change, &mut Interner::default()));
        Self { id, is_stuck, reads_before: None, origin: origin.clone(), change }
    }

    /// After a crash or a rewind, a change is read again although later ones are letters. The times tell where the
    /// offsets cannot, as after a topic has gained partitions.
    fn is_before(&self, change: &Change) -> bool {
        let place = (change.source.committed_at, change.source.position.as_ref().map(Position::own));
        let is_older = self.change.as_ref().is_some_and(|own| (own.committed_at, own.position) < place);
        let (own, other) = (&self.origin, &change.origin);
        if own.partition == other.partition { own.offset < other.offset } else { is_older }
    }

    fn may_be_of_table(&self, change: &Change) -> bool {
        self.origin.partition.topic == change.origin.partition.topic
            && self.change.as_ref().is_none_or(|own| *own.table == change.table.id.to_string())
    }
}

impl Holders {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.truncates.is_empty()
    }

    pub fn add(&mut self, row: RowId, holder: Holder) {
        let is_truncate = holder.change.as_ref().is_some_and(|change| change.op == Op::Truncate);
        if is_truncate { &mut self.truncates } else { self.rows.entry(row).or_default() }.push(holder);
    }

    pub fn retain(&mut self, keeps: impl Fn(&Holder) -> bool) {
        self.rows.values_mut().chain([&mut self.truncates]).for_each(|holders| holders.retain(&keeps));
        self.rows.retain(|_, holders| !holders.is_empty());
    }

    pub fn at(&mut self, row: RowId, origin: &Origin) -> impl Iterator<Item = &mut Holder> {
        self.rows.get_mut(&row).into_iter().flatten().chain(&mut self.truncates).filter(|it| it.origin == *origin)
    }

    /// Those that a change of this row must not overtake.
    pub fn before(&self, row: RowId, change: &Change) -> impl Iterator<Item = &Holder> {
        // An insert into a table without a key is a row of its own.
        let is_new_row = matches!((row, change.op), (RowId::Keyless(_), Op::Insert | Op::Snapshot));
        let of_row = self.rows.get(&row).filter(|_| !is_new_row && change.op != Op::Truncate).into_iter().flatten();
        let all_rows = (change.op == Op::Truncate).then(|| self.rows.values().flatten()).into_iter().flatten();
        let of_table = all_rows.chain(&self.truncates).filter(|holder| holder.may_be_of_table(change));
        of_row.chain(of_table).filter(|holder| holder.is_before(change))
    }
}
