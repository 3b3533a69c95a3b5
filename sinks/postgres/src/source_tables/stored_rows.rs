//! Changes that do not fit the rows which the replica holds, and what they tell of the source's tables.

use deltafan_core::{Change, Failure, Op, is_numbered_partition};
use foldhash::{HashMap, HashMapExt};

use super::partitions::{is_named_as_partition, stale_root};
use super::sample::{self, SAMPLE_SIZE, Sample};
use super::{BySource, is_snapshot};
use crate::connection::Transaction;
use crate::metadata::letter_notes;
use crate::metadata::source_states::{SourceState, declare_ordinary};
use crate::metadata::table_sources::{self, SimilarTable};
use crate::names::{TableName, join};
use crate::render::Cells;
use crate::replica::Replica;
use crate::schema::mapping::{MappedColumn, Mapping};
use crate::write::row_arrays::{RowArrays, names, other_row_with_same_key, same_key};
use crate::write::table_batch::{BatchEntry, TableBatch};
use crate::{Deletes, code};

/// What the target held before a table batch was written.
#[derive(Default)]
pub struct RowProbe<'a> {
    /// Updates and deletes of rows that it lacked. Until they are looked up, any that should or should not have a row.
    unmatched: Option<Sample<'a>>,
    /// Whether an insert has met another row under its key.
    is_recreated: bool,
    refusal: Option<(usize, Failure)>,
}

impl<'a> RowProbe<'a> {
    /// One for each of the tables, whose keys are looked up together.
    pub async fn before_writing(
        tx: &mut Transaction<'_>,
        replica: &Replica,
        tables: &[(&'a TableBatch<'a>, &SourceState)],
    ) -> Result<Vec<Self>, Failure> {
        let mut probes = Vec::new();
        for (table_batch, state) in tables {
            probes.push(Self::choose_sample(tx, replica, table_batch, state).await?);
        }
        let samples = probes.iter().filter_map(|probe| probe.unmatched.as_ref());
        let samples = Vec::from_iter(samples.map(|sample| (sample, sample.is_stored_in(&sample.mapping.target.name))));
        let mut stored = sample::matching(tx, replica, &samples).await?.into_iter();
        for (probe, (table_batch, _)) in probes.iter_mut().zip(tables) {
            let stored = probe.unmatched.as_ref().and_then(|_| stored.next()).unwrap_or_default();
            probe.compare(tx, replica, table_batch, stored).await?;
        }
        Ok(probes)
    }

    async fn choose_sample(
        tx: &mut Transaction<'_>,
        replica: &Replica,
        table_batch: &'a TableBatch<'a>,
        state: &SourceState,
    ) -> Result<Self, Failure> {
        // In these tables a key may be stored, or missing, for other reasons.
        let is_reread = table_batch.entries.iter().any(|entry| entry.is_reread);
        let is_keyless = table_batch.mappings().any(|mapping| mapping.key().is_empty());
        if is_reread || is_keyless || replica.config.merge_tables || table_batch.entries.iter().all(is_snapshot) {
            return Ok(Self::default());
        }
        let (firsts, repeats_a_key) = first_changes(table_batch);
        let has_snapshot = state.snapshot_lsn.is_some() || table_batch.entries.iter().any(is_snapshot);
        // A table that began empty and names its operations has no uncounted snapshot, and the search is not cheap.
        if !state.had_rows && firsts.iter().any(|entry| is_insert(entry.change)) {
            table_batch.mappings().for_each(|mapping| mapping.root_searches.set(0));
        }
        let may_extend_a_partition =
            |change: &Change| change.op == Op::Insert && state.had_rows && !replica.publishes_via_root;
        if !has_snapshot
            && !state.is_ordinary
            && table_batch.mappings().any(|mapping| mapping.root_searches.any_left())
            && let Some(sample) = Sample::of(table_batch, &firsts, needs_a_row)
                .or_else(|| Sample::of(table_batch, &firsts, may_extend_a_partition))
            && let refusal @ Some(_) = find_stale_root(tx, replica, state, &sample).await?
        {
            return Ok(Self { refusal, ..Self::default() });
        }
        // Rows from elsewhere may be newer than the changes.
        if state.had_rows {
            return Ok(Self::default());
        }

        // Where changes are left out, rows are missing and left over by design. A renamed table still has no snapshot.
        let gets_deletes = replica.config.deletes != Deletes::Ignore && !replica.is_selective;
        let expects_no_row = |change: &Change| is_insert(change) && gets_deletes;
        let is_searched = !(state.is_ordinary || (replica.is_selective && has_snapshot))
            && table_batch.mappings().any(|mapping| mapping.row_searches.any_left());
        let expects_a_row = |change: &Change| is_searched && needs_a_row(change) && change.source.position.is_some();
        let unmatched = Sample::of(table_batch, &firsts, |change| expects_no_row(change) || expects_a_row(change));
        Ok(Self { unmatched, is_recreated: repeats_a_key && gets_deletes, refusal: None })
    }

    /// Takes note of which of the sample's keys are `stored`.
    async fn compare(
        &mut self,
        tx: &mut Transaction<'_>,
        replica: &Replica,
        table_batch: &TableBatch<'_>,
        mut stored: Vec<BatchEntry<'a>>,
    ) -> Result<(), Failure> {
        if let Some(sample) = &mut self.unmatched {
            sample.entries.retain(|it| needs_a_row(it.change) && stored.iter().all(|found| found.step != it.step));
            stored.retain(|entry| is_insert(entry.change));
            self.is_recreated |= any_differs(tx, replica, sample.mapping, &stored).await?;
        }
        self.unmatched.take_if(|sample| sample.entries.is_empty());
        if (self.is_recreated || self.unmatched.is_some()) && has_letters(tx, replica, table_batch).await? {
            *self = Self::default();
        }
        if self.is_recreated {
            replica.warnings.once(&recreated(table_batch));
        }
        Ok(())
    }

    /// The step that must not be applied, if the table goes on from the rows of another. Those may have been written
    /// by the same batch.
    pub async fn after_writing(
        self,
        tx: &mut Transaction<'_>,
        replica: &Replica,
        state: &SourceState,
        all_tables: &BySource<'_>,
    ) -> Result<Option<(usize, Failure)>, Failure> {
        let Some(unmatched) = self.unmatched else { return Ok(self.refusal) };
        let mapping = unmatched.mapping;
        for former in
            table_sources::similar_tables(tx, &replica.owner, &state.source, &mapping.target.name, false).await?
        {
            let held = unmatched.first_matching(tx, replica, unmatched.is_stored_in(&former.target)).await?;
            let Some(entry) = held else { continue };
            if shares_older_keys(tx, mapping, &former.target).await? {
                continue;
            }
            let failure = renamed(state, mapping, &former);
            if former.is_complete
                || all_tables.get(&former.source).is_some_and(|entries| entries.iter().any(is_snapshot))
            {
                return Ok(Some((entry.step, failure)));
            }
            replica.warnings.once(&failure.to_string());
        }
        mapping.row_searches.take();
        Ok(None)
    }
}

/// A change without a position may be a flattened row, whose operation is a guess.
fn is_insert(change: &Change) -> bool {
    change.op == Op::Insert && !change.rekeyed && change.source.position.is_some() && !change.table.key_may_repeat
}

fn needs_a_row(change: &Change) -> bool {
    matches!(change.op, Op::Update | Op::Delete)
}

/// The first change of each key up to a truncate, and whether an insert follows a live row of its key.
fn first_changes<'a>(table_batch: &TableBatch<'a>) -> (Vec<BatchEntry<'a>>, bool) {
    let (mut firsts, mut repeats_a_key) = (Vec::new(), false);
    let mut latest = HashMap::with_capacity(table_batch.entries.len());
    for entry in table_batch.entries.iter().take_while(|entry| entry.change.op != Op::Truncate) {
        let change = entry.change;
        match latest.insert(change.row_key(), change) {
            None => firsts.extend(entry.letter.is_none().then_some(entry)),
            Some(earlier) => {
                let order = |change: &Change| change.source.position.as_ref().map(|it| it.stream_order());
                let differs = earlier.after.is_some() && earlier.after != change.after;
                repeats_a_key |= is_insert(change) && differs && order(earlier) < order(change);
            }
        }
    }
    (firsts, repeats_a_key)
}

/// Whether an insert finds another row under its key. An equal row is the same one, sent again.
async fn any_differs(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    mapping: &Mapping,
    entries: &[BatchEntry<'_>],
) -> Result<bool, Failure> {
    let rows = entries.iter().map(|it| Cells::new(mapping, it.change, it.change.after.as_deref(), &replica.config));
    let rows: Vec<_> = rows.filter_map(Result::ok).collect();
    if rows.is_empty() {
        return Ok(false);
    }
    let (rows, columns): (Vec<Vec<_>>, _) =
        (rows.iter().map(|it| it.iter().collect()).collect(), mapping.select(|_, _| true));
    let s = RowArrays::new(&columns, &rows);
    let (table, condition) = (mapping.target.own_rows(), other_row_with_same_key(&columns));
    let sql = format!("SELECT FROM {table} AS t, {s} WHERE {condition} AND {}", mapping.is_live());
    Ok(tx.execute(s.query(sql)).await? > 0)
}

/// A dead letter explains any row that is missing or left over.
async fn has_letters(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    table_batch: &TableBatch<'_>,
) -> Result<bool, Failure> {
    Ok(table_batch.entries.iter().any(|entry| entry.letter.is_some())
        || !tx.send(letter_notes::noted_tables(&replica.owner, [&table_batch.source])).await?.is_empty())
}

/// Whether two tables had keys in common before this transaction, as shards that each count from 1 have.
async fn shares_older_keys(tx: &mut Transaction<'_>, mapping: &Mapping, other: &TableName) -> Result<bool, Failure> {
    let key = names(&mapping.key());
    let sql = format!(
        "SELECT FROM (SELECT {key} FROM {other} LIMIT 1000) AS sample JOIN {} AS own USING ({key})
         WHERE age(own.xmin) > 0 LIMIT 1",
        mapping.target.own_rows()
    );
    Ok(tx.execute(sqlx::query(sqlx::AssertSqlSafe(sql))).await? > 0)
}

/// Recognises a partition whose snapshot was not counted, because an older release wrote it or its rows were
/// flattened: the table after which it is named holds the very rows that it is about to change, or, where it only
/// inserts, its first ones.
async fn find_stale_root(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    state: &SourceState,
    sample: &Sample<'_>,
) -> Result<Option<(usize, Failure)>, Failure> {
    let mapping = sample.mapping;
    let only_inserts = !sample.entries.iter().any(|entry| needs_a_row(entry.change));
    let (own, is_sampled) = match only_inserts {
        true => (format!("(SELECT * FROM {} LIMIT {SAMPLE_SIZE})", mapping.target.own_rows()), "true".to_owned()),
        false => (mapping.target.own_rows().to_string(), same_key(&mapping.key())),
    };
    for root in table_sources::similar_tables(tx, &replica.owner, &state.source, &mapping.target.name, true).await? {
        let is_numbered = is_numbered_partition(state.source.name(), root.source.name());
        if !is_named_as_partition(&state.source, &root.source) || (only_inserts && !is_numbered) {
            continue;
        }
        let row = |alias| join(mapping.columns.iter().map(|column| format!("{alias}.{}", column.name())), ", ");
        let has_copy = format!(
            "EXISTS (SELECT FROM {own} AS own, {} AS t WHERE {is_sampled} AND {} AND ROW({})::text = ROW({})::text)",
            root.target,
            join(mapping.key().iter().map(|(_, column)| format!("own.{0} = t.{0}", column.name())), " AND "),
            row("own"),
            row("t"),
        );
        if let Some(entry) = sample.first_matching(tx, replica, has_copy).await? {
            return Ok(Some((entry.step, stale_root(&root.source, &state.source, &state.source))));
        }
    }
    mapping.root_searches.take();
    Ok(None)
}

fn recreated(table_batch: &TableBatch<'_>) -> String {
    format!(
        "an insert into {} found another row under its key, of which the sink got no delete: if the table was dropped \
         and made again, or emptied without a truncate being sent, its old rows are still here, and `deltafan verify \
         --repair` removes them. If message.key.columns gives it a key that is not unique, a row has been overwritten",
        table_batch.source.plain()
    )
}

fn renamed(state: &SourceState, mapping: &Mapping, former: &SimilarTable) -> Failure {
    let (own, other) = (state.source.plain(), former.source.plain());
    let message = format!(
        "{own} changes a row that it has never sent, and that {other} holds with the same columns: that table seems \
         to have been renamed to it, or attached to it as a partition, and its other rows would be missing"
    );
    let (target, old) = (&mapping.target.name, &former.target);
    let sent = mapping.columns.iter().filter(|column| !column.target.is_generated).map(MappedColumn::name);
    let columns = join(sent.chain(&mapping.own_columns), ", ");
    Failure::blocked(code::RENAMED_TABLE, message).with_fix(format!(
        "if the two are unrelated, say so with: {} Otherwise run: INSERT INTO {target} \
         ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {old} ON CONFLICT DO NOTHING; DROP TABLE {old};",
        declare_ordinary(&state.source)
    ))
}
