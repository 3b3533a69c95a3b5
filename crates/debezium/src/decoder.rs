//! Tells a record's shape, be it an envelope, a flattened row, an outbox event or none of them, and has it read.

use std::sync::Arc;

use deltafan_core::{Change, Class, Failure, KEY_NOT_UNIQUE_FIX, Op, Record, Table, TableId, code};
use foldhash::HashMap;
use tracing::warn;

use crate::envelope_output::EnvelopeWriter;
use crate::error::DecodeError;
use crate::event::envelope::{Event, mongodb};
use crate::event::flattened::{Flattened, says_deleted};
use crate::event::outbox::{ID_HEADER, OutboxReader};
use crate::event::rows::RowReader;
use crate::event::schema_change::dropped_or_renamed_tables;
use crate::event::source_block::{Names, SourceBlock};
use crate::event::table_name::TableNames;
use crate::event::transaction_metadata::TransactionMetadata;
use crate::event::unread::UnreadValues;
use crate::json::datum::Datum;
use crate::lookup::{LookupResult, Undecoded};
use crate::schema::inferred::InferredLayouts;
use crate::schema::layout::{Layout, RowLayout};
use crate::wire::frame::{Frame, Structure};
use crate::wire::parser::{ParsedRecord, RecordParser};
use crate::wire::{Encoding, key};
use crate::{Decoded, Detected, Format, RUN_ID_HEADER, Redaction, Settings, Skip, TargetTypes};

/// Decodes one sink's records, remembering their schemas.
pub struct Decoder {
    format: Format,
    parser: RecordParser,
    flattened: Flattened,
    outbox: Option<OutboxReader>,
    inferred: InferredLayouts,
    rows: RowReader,
    /// The most that each topic's records have had. One with less is another producer's, and no change.
    structures: HashMap<Arc<str>, Structure>,
    detected: Option<Detected>,
    unread: UnreadValues,
    guessed_operation: bool,
    reads_transaction_metadata: bool,
    transaction_metadata: Option<TransactionMetadata>,
}

impl Decoder {
    pub fn new(settings: &Settings) -> Self {
        Self::typed_by(settings, None)
    }

    /// For a replica, whose types tell how to read records without a schema.
    pub fn typed_by(settings: &Settings, replica: Option<Arc<dyn TargetTypes>>) -> Self {
        Self {
            format: settings.format,
            parser: RecordParser::new(settings),
            flattened: Flattened::new(settings),
            outbox: OutboxReader::new(settings, replica.is_some()),
            inferred: InferredLayouts::new(settings, replica),
            rows: RowReader::new(settings),
            structures: HashMap::default(),
            detected: None,
            unread: UnreadValues::default(),
            guessed_operation: false,
            reads_transaction_metadata: false,
            transaction_metadata: None,
        }
    }

    /// Refuses the last record's table if this decoder's sink would have to guess at its values or its rows. It is
    /// asked of the table as the sink is to see it, so that what is left out needs no type.
    pub fn require_types(&self, table: &Table) -> Result<(), Failure> {
        if self.guessed_operation && table.key_may_repeat && self.inferred.is_for_replica() {
            let message = format!(
                "the key of {} may not be unique, as under message.key.columns or ExtractField, and its flattened \
                 rows do not tell a new row from an update of another",
                table.id
            );
            return Err(Failure::blocked(code::KEY_NOT_UNIQUE, message).with_fix(KEY_NOT_UNIQUE_FIX));
        }
        self.inferred.require_types(table, self.detected.map_or(Encoding::Json, |detected| detected.value))?;
        self.unread.refuse_in(table)
    }

    /// The last record's columns whose new value is zero or NULL, by their index.
    pub fn zero_or_null(&self) -> &[usize] {
        &self.unread.zero_or_null
    }

    /// Whether each column of a table has a type, or needs none.
    pub fn has_types(&self, table: &Table) -> bool {
        self.inferred.require_types(table, Encoding::Json).is_ok()
    }

    /// The envelope of a record that has just been decoded, with a sink's rules applied as they are in `seen`.
    pub fn envelope(&mut self, record: &Record, seen: &Change, selection: &dyn Redaction) -> Result<String, Failure> {
        let writer = EnvelopeWriter { seen, selection, placeholder: &self.rows.placeholder };
        let mut json = Default::default();
        let ParsedRecord { key, value } =
            self.parser.parse(record, &mut json).map_err(|undecoded| match undecoded {
                Undecoded::Failed(failure) => failure,
                Undecoded::NeedsLookup(_) => Failure::outage("registry", "a schema was forgotten while it was in use"),
            })?;
        Ok(match value.filter(|value| !value.is_null) {
            Some(value) if value.is_envelope() => writer.of_envelope(&value.payload)?,
            row => writer.of_row(&row.or(key).map(|frame| frame.payload).unwrap_or_default(), &self.flattened),
        })
    }

    /// The table of a record that cannot be decoded, as far as it tells.
    pub fn table_of(&mut self, record: &Record) -> Option<TableId> {
        let mut json = <[String; 2]>::default();
        let value = self.parser.parse_value(record, &mut json[1]).ok()??;
        if value.is_envelope() {
            let block = SourceBlock(value.payload.get("source").fields().unwrap_or_default());
            let by_topic = || Some(self.flattened.table_name(record, None, None).ok()?.id.clone());
            return block.names().map(|names| names.table_id()).or_else(by_topic);
        }
        let ParsedRecord { key, value } = self.parser.parse(record, &mut json).ok()?;
        let value = value.filter(|value| value.schema.is_some())?;
        let name = self.flattened.table_name(record, key.as_ref(), Some(&value)).ok()?;
        // A table with two names may be wanted under the other.
        name.alias.as_ref().is_none_or(|alias| alias.to_string() == name.id.to_string()).then(|| name.id.clone())
    }

    /// Decodes a record, asking the registry or the replica if need be.
    ///
    /// `flattened` says whether the partition's last value was a flattened row, and is brought up to date. Only
    /// after such a row is a tombstone a delete.
    pub async fn decode(&mut self, record: &Record, flattened: &mut bool) -> Result<Decoded, Failure> {
        loop {
            match self.try_decode(record, flattened) {
                Ok(decoded) => return Ok(decoded),
                Err(Undecoded::Failed(failure)) => return Err(failure),
                Err(Undecoded::NeedsLookup(lookup)) => self.learn(lookup.await?),
            }
        }
    }

    /// As [`decode`](Self::decode), for a caller that has other work to do while it waits.
    pub fn try_decode(&mut self, record: &Record, flattened: &mut bool) -> Result<Decoded, Undecoded> {
        (self.detected, self.guessed_operation, self.transaction_metadata, self.unread) = Default::default();
        if let Some(outbox) = &mut self.outbox
            && let Some(decoded) = outbox.read(&mut self.parser, record)?
        {
            return Ok(decoded);
        }
        self.read_change(record, flattened).map_err(|undecoded| match undecoded {
            Undecoded::Failed(failure) => Undecoded::Failed(self.judge(failure, record)),
            lookup => lookup,
        })
    }

    /// Tells a fault of the whole topic from that of a stray record, and knows an outbox event by its header.
    fn judge(&self, failure: Failure, record: &Record) -> Failure {
        if failure.class != Class::Rejected && failure.code != "converter" {
            return failure;
        }
        let is_debeziums = record.headers.get(RUN_ID_HEADER).is_some();
        let has_had_changes = self.structures.contains_key(&record.origin.partition.topic);
        let failure = match failure.class {
            Class::Blocked if has_had_changes && !is_debeziums => {
                Failure::rejected("undecodable", failure.message).with_fix("check what writes to this topic")
            }
            _ => failure,
        };
        match record.headers.get(ID_HEADER) {
            Some(_) if self.outbox.is_none() => {
                let is_of_topic = is_debeziums && !has_had_changes;
                let failure = if is_of_topic { Failure::blocked("converter", failure.message) } else { failure };
                failure.with_fix("if it is an outbox event, set source.format = \"outbox\"")
            }
            None if self.format == Format::Outbox => {
                failure.with_fix("it lacks an outbox event's header id, so check what wrote it")
            }
            _ => failure,
        }
    }

    fn read_change(&mut self, record: &Record, flattened: &mut bool) -> Result<Decoded, Undecoded> {
        let tombstone_deletes = *flattened || self.format == Format::Flattened;
        if record.value.is_none() && !tombstone_deletes {
            return Ok(Decoded::Skip(Skip::Tombstone));
        }
        let mut json = Default::default();
        let ParsedRecord { key, value } = self.parser.parse(record, &mut json)?;
        let key = key.filter(|key| !key.payload.0.is_empty());
        let Some(value) = value else {
            return if tombstone_deletes {
                self.read_row(record, None, key)
            } else {
                Ok(Decoded::Skip(Skip::Tombstone))
            };
        };
        let key_members = key.as_ref().map(|key| &key.payload);
        if let Some(skip) = value.skip_reason(key_members) {
            if self.reads_transaction_metadata && skip == Skip::Transaction {
                self.transaction_metadata = Some(TransactionMetadata::of_boundary(&value.payload)?);
            }
            if skip == Skip::SchemaChange {
                for message in dropped_or_renamed_tables(&value.payload) {
                    warn!(at = %record.origin, fix = "drop or rename it in each replica, and tell the receivers", "{message}");
                }
            }
            return Ok(Decoded::Skip(skip));
        }
        let is_envelope = value.is_envelope();
        let structure = value.structure(is_envelope);
        let known = self.structures.get(&record.origin.partition.topic).copied();
        let is_foreign = known > Some(structure) && record.headers.get(RUN_ID_HEADER).is_none();
        let is_row = || value.is_null || (!is_foreign && self.flattened.is_row(record, &value.payload, key_members));
        let decoded = match self.format {
            _ if is_envelope && is_foreign => {
                Err(DecodeError::new("it is an envelope without a source, unlike its topic's others").into())
            }
            format if is_envelope && format != Format::Flattened => {
                *flattened = false;
                self.read_envelope(record, value, key)
            }
            format if is_envelope || matches!(format, Format::Envelope | Format::Outbox) => {
                Err(DecodeError::not_the_format("shape").into())
            }
            _ if self.flattened.is_document(&value.payload, key_members) => Err(mongodb().into()),
            format if format == Format::Flattened || is_row() => {
                // A row that says `__deleted` is the delete itself, and a tombstone after it only clears the key.
                *flattened = !says_deleted(&value.payload);
                self.read_row(record, Some(value), key)
            }
            _ => Err(DecodeError::new(
                "the value is neither a Debezium change event nor a flattened row like its topic's",
            )
            .with_fix(
                "check what writes to this topic; a flattened row needs its key, or source.format = \"flattened\"",
            )
            .into()),
        }?;
        if known < Some(structure) {
            self.structures.insert(record.origin.partition.topic.clone(), structure);
        }
        Ok(decoded)
    }

    /// Whether the last record was a flattened row, or the tombstone of one.
    pub fn was_flattened(&self) -> bool {
        self.detected.is_some_and(|detected| detected.is_flattened)
    }

    /// How the last record was written, if it was a table's change.
    pub fn detected(&self) -> Option<Detected> {
        self.detected
    }

    pub fn table_names(&mut self) -> &mut TableNames {
        &mut self.flattened.names
    }

    /// Whether the last record was a flattened row that did not say if it was inserted or updated.
    pub fn guessed_operation(&self) -> bool {
        self.guessed_operation
    }

    /// Only a sink that keeps transactions whole has a use for the metadata.
    pub fn read_transaction_metadata(&mut self, wanted: bool) {
        self.reads_transaction_metadata = wanted;
    }

    pub fn reads_transaction_metadata(&self) -> bool {
        self.reads_transaction_metadata
    }

    /// The last record's part in a transaction. It is known even if the record's row could not be decoded.
    pub fn take_transaction_metadata(&mut self) -> Option<TransactionMetadata> {
        self.transaction_metadata.take()
    }

    /// Takes the result of a lookup that [`try_decode`](Self::try_decode) asked for.
    pub fn learn(&mut self, result: LookupResult) {
        match result {
            LookupResult::Schema(id, registered) => self.parser.store(id, registered),
            LookupResult::Types(query, types) => self.inferred.store(*query, &types),
        }
    }

    /// Has the replica asked again, for when it may have been mended.
    pub fn forget_types(&mut self) {
        self.inferred.forget_types();
    }

    fn read_envelope(
        &mut self,
        record: &Record,
        mut value: Frame<'_>,
        key: Option<Frame<'_>>,
    ) -> Result<Decoded, Undecoded> {
        let block = match value.payload.get("source") {
            Datum::Null => SourceBlock::default(),
            _ => SourceBlock(value.payload.read("source", |source| value.nested.fields(source))?),
        };
        // What the envelope does not name, its topic does.
        let by_topic;
        let names = match block.names() {
            Some(names) if !names.source_name.is_empty() => names,
            named => {
                by_topic = self.flattened.table_name(record, None, None)?;
                Names { source_name: by_topic.names().source_name, ..named.unwrap_or(by_topic.names()) }
            }
        };
        let event = Event::of_envelope(record, (&value.payload, &mut value.nested), &block, names)?;
        if self.reads_transaction_metadata {
            self.transaction_metadata = TransactionMetadata::of_change(&value.payload, &event)?;
        }
        self.detected = Some(Detected::of(Some(&value), key.as_ref(), false));
        let layout = value.schema.as_ref().and_then(|schema| match &schema.layout {
            Layout::Envelope(layout) => Some((schema.id, layout)),
            _ => None,
        });
        self.read_event(record, layout, event, key)
    }

    fn read_row(
        &mut self,
        record: &Record,
        row: Option<Frame<'_>>,
        key: Option<Frame<'_>>,
    ) -> Result<Decoded, Undecoded> {
        let table = self.flattened.table_name(record, key.as_ref(), row.as_ref())?;
        self.detected = Some(Detected::of(row.as_ref(), key.as_ref(), true));
        let (schema, members) = row.map_or((None, None), |row| (row.schema, (!row.is_null).then_some(row.payload)));
        let is_tombstone = members.is_none();
        if members.is_none() && key.is_none() {
            return Err(DecodeError::new("it is the delete of a flattened row without a key, and does not say which")
                .with_fix("set the transformation's delete.tombstone.handling.mode to rewrite")
                .into());
        }
        self.flattened.warn_once(record, members.as_ref(), key.is_some());
        let (event, guessed) = self.flattened.event(record, &table, members, key.is_some())?;
        self.guessed_operation = guessed;
        let layout = match schema.as_ref().map(|schema| (schema.id, &schema.layout)) {
            // Only a row's schema has the source's names and types for the key's columns.
            Some((id, Layout::Row(layout))) if is_tombstone => {
                let is_in_key = |name: &str| key.as_ref().is_some_and(|key| key.payload.find(name).is_some());
                Some(self.inferred.of_tombstone((id, layout), is_in_key)?)
            }
            Some((id, Layout::Row(layout))) => {
                Some(self.inferred.of_flattened((id, layout), |name| self.flattened.meaning(name).is_none())?)
            }
            _ => None,
        };
        self.read_event(record, layout.as_ref().map(|(id, layout)| (*id, &**layout)), event, key)
    }

    fn read_event(
        &mut self,
        record: &Record,
        schema: Option<(u64, &RowLayout)>,
        event: Event<'_>,
        key: Option<Frame<'_>>,
    ) -> Result<Decoded, Undecoded> {
        let mut key = key.filter(|_| event.op != Op::Truncate);
        let completed = self.inferred.complete(schema, &event, key.as_ref())?;
        let layout = completed.as_ref().map(|(id, layout)| (*id, &**layout)).or(schema);
        let (id, layout) = layout.ok_or_else(|| DecodeError::expected("a row"))?;
        if let (Some(key @ Frame { encoding: Encoding::Text, .. }), None, None) =
            (&mut key, &event.before, &event.after)
        {
            key::fit_to(key, layout);
        }
        let change = self.rows.read(record, (id, layout), event, key)?;
        if layout.may_be_unread {
            self.unread = UnreadValues::of(&change, layout, self.inferred.is_for_replica());
        }
        Ok(Decoded::Change(change))
    }
}
