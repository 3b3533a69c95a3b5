//! Tells each record's encoding and shape, and takes it to the reader for those.

use std::sync::Arc;

use deltafan_core::{Change, Class, Destination, Failure, Op, ReplicaSink, Table, TableId, TargetType};
use foldhash::HashSet;
use futures_util::future::BoxFuture;

use super::avro::{self, Registered, Schemas};
use super::datum::{Datum, Fields};
use super::error::DecodeError;
use super::event::{self, Event};
use super::familiar::Familiar;
use super::flattened::Flattened;
use super::frame::{Frame, Frames};
use super::inferred::{Inferred, Numbered, Question, require_types};
use super::layout::Layout;
use super::rows::RowReader;
use super::settings::Format;
use super::source::SourceBlock;
use super::stamp::Stamp;
use super::{Decoded, RUN_ID_HEADER, Settings, Skip};
use crate::record::Record;
use crate::selection::Selection;

/// Decodes one sink's records, remembering their schemas.
pub struct Decoder {
    settings: Settings,
    /// Gives the types of values that come without a schema. Other sinks get those as they came.
    replica: Option<Arc<dyn ReplicaSink>>,
    keys: Frames,
    values: Frames,
    avro: Schemas,
    flattened: Flattened,
    inferred: Inferred,
    rows: RowReader,
    /// The topics that have had an envelope or a schema. On those, bare JSON is a stray and no row.
    formal_topics: HashSet<Arc<str>>,
    guessed_operation: bool,
    reads_stamps: bool,
    stamp: Option<Stamp>,
}

/// Why a record has no result yet.
pub enum Stop {
    Failed(Failure),
    /// It can be decoded once the answer has been given to [`Decoder::learn`].
    Needs(BoxFuture<'static, Result<Answer, Failure>>),
}

pub enum Answer {
    Schema(u32, Option<Registered>),
    Types(Box<Question>, Vec<Option<TargetType>>),
}

impl From<DecodeError> for Stop {
    fn from(error: DecodeError) -> Self {
        Self::Failed(error.into())
    }
}

/// A record's key and value, opened.
struct Opened<'a> {
    key: Option<Frame<'a>>,
    value: Option<Frame<'a>>,
}

impl Decoder {
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            replica: None,
            keys: Frames::default(),
            values: Frames::default(),
            avro: Schemas::default(),
            flattened: Flattened::new(settings),
            inferred: Inferred::new(settings),
            rows: RowReader::new(settings),
            formal_topics: HashSet::default(),
            guessed_operation: false,
            reads_stamps: false,
            stamp: None,
        }
    }

    pub fn for_sink(settings: &Settings, destination: &Destination) -> Self {
        let replica = match destination {
            Destination::Replica(replica) => Some(replica.clone()),
            Destination::Stream(_) => None,
        };
        Self { replica, ..Self::new(settings) }
    }

    /// Refuses a table whose values this decoder's sink cannot take without knowing their types. It is asked of the
    /// table as the sink is to see it, so that what is left out needs no type.
    pub fn require_types(&self, table: &Table) -> Result<(), Failure> {
        if self.replica.is_some() { require_types(table) } else { Ok(()) }
    }

    /// The envelope of a record that has just been decoded, with a sink's rules applied as they are in `seen`.
    pub fn envelope(&mut self, record: &Record, seen: &Change, selection: &Selection) -> Result<String, Failure> {
        let (familiar, mut json) = (Familiar { seen, selection }, Default::default());
        let Opened { key, value } = self.open(record, &mut json).map_err(|stop| match stop {
            Stop::Failed(failure) => failure,
            Stop::Needs(_) => Failure::outage("registry", "a schema was forgotten while it was in use"),
        })?;
        Ok(match value.filter(|value| !value.is_null) {
            Some(value) if is_envelope(&value) => familiar.of_envelope(&value.payload)?,
            row => familiar.of_row(&row.or(key).map(|frame| frame.payload).unwrap_or_default(), &self.flattened),
        })
    }

    /// The table of a record that cannot be decoded, as far as it tells.
    pub fn table_of(&mut self, record: &Record) -> Option<TableId> {
        let mut json = String::new();
        let value = self.open_part(record, Part::Value, &mut json).ok()??;
        match value.payload.get("source").fields() {
            Ok(source) => Some(SourceBlock(source).names().ok()?.table_id()),
            Err(_) => value.schema.map(|_| self.flattened.names(&record.origin.partition.topic).table_id()),
        }
    }

    /// Decodes a record, asking the registry or the replica if need be.
    ///
    /// `flattened` says whether the partition's last value was a flattened row, and is brought up to date. Only
    /// after such a row is a tombstone a delete.
    pub async fn decode(&mut self, record: &Record, flattened: &mut bool) -> Result<Decoded, Failure> {
        loop {
            match self.try_decode(record, flattened) {
                Ok(decoded) => return Ok(decoded),
                Err(Stop::Failed(failure)) => return Err(failure),
                Err(Stop::Needs(answer)) => self.learn(answer.await?),
            }
        }
    }

    /// As [`decode`](Self::decode), for a caller that has other work to do while it waits.
    pub fn try_decode(&mut self, record: &Record, flattened: &mut bool) -> Result<Decoded, Stop> {
        (self.guessed_operation, self.stamp) = (false, None);
        let tombstone_deletes = *flattened || self.settings.format == Format::Flattened;
        if record.value.is_none() && !tombstone_deletes {
            return Ok(Decoded::Skip(Skip::Tombstone));
        }
        let mut json = Default::default();
        let Opened { key, value } = self.open(record, &mut json)?;
        let key = key.filter(|key| !key.payload.0.is_empty());
        let Some(value) = value else {
            return if tombstone_deletes {
                self.read_row(record, None, key)
            } else {
                Ok(Decoded::Skip(Skip::Tombstone))
            };
        };
        let key_members = key.as_ref().map(|key| &key.payload);
        if let Some(skip) = notice(&value, key_members) {
            if self.reads_stamps && skip == Skip::Transaction {
                self.stamp = Some(Stamp::of_boundary(&value.payload)?);
            }
            return Ok(Decoded::Skip(skip));
        }
        let (is_envelope, topic) = (is_envelope(&value), &record.origin.partition.topic);
        let is_bare = !is_envelope && value.schema.is_none();
        if !is_bare && !self.formal_topics.contains(topic) {
            self.formal_topics.insert(topic.clone());
        }
        let is_row = || {
            let is_stray = is_bare && self.formal_topics.contains(topic) && record.headers.get(RUN_ID_HEADER).is_none();
            value.is_null || (!is_stray && self.flattened.is_row(record, &value.payload, key_members))
        };
        match self.settings.format {
            format if is_envelope && format != Format::Flattened => {
                *flattened = false;
                self.read_envelope(record, value, key)
            }
            format if is_envelope || format == Format::Envelope => Err(not_the_format("shape").into()),
            format if format == Format::Flattened || is_row() => {
                // A row that says `__deleted` is the delete itself, and a tombstone after it only clears the key.
                *flattened = !matches!(value.payload.get("__deleted"), Datum::Text(flag) if flag == "true");
                self.read_row(record, Some(value).filter(|value| !value.is_null), key)
            }
            _ => Err(DecodeError::new(
                "the value is neither a Debezium change event nor a flattened row like its topic's",
            )
            .with_fix(
                "check what writes to this topic; a flattened row needs its key, or source.format = \"flattened\"",
            )
            .into()),
        }
    }

    /// Whether the last record was a flattened row that did not say if it was inserted or updated.
    pub fn guessed_operation(&self) -> bool {
        self.guessed_operation
    }

    /// Only a sink that keeps transactions whole has a use for stamps.
    pub fn read_stamps(&mut self, wanted: bool) {
        self.reads_stamps = wanted;
    }

    pub fn reads_stamps(&self) -> bool {
        self.reads_stamps
    }

    /// The last record's part in a transaction. It is known even if the record's row could not be decoded.
    pub fn take_stamp(&mut self) -> Option<Stamp> {
        self.stamp.take()
    }

    pub fn learn(&mut self, answer: Answer) {
        match answer {
            Answer::Schema(id, registered) => self.avro.learn(id, registered),
            Answer::Types(question, types) => self.inferred.learn(*question, &types),
        }
    }

    /// Has the replica asked again, for when it may have been mended.
    pub fn forget_types(&mut self) {
        self.inferred.forget_types();
    }

    /// `json` holds the key and the value if they have to be converted.
    fn open<'a>(&mut self, record: &'a Record, json: &'a mut [String; 2]) -> Result<Opened<'a>, Stop> {
        let is_avro = record.value.as_deref().map(|value| avro::split(value).is_some());
        if matches!((self.settings.format, is_avro), (Format::Json, Some(true)) | (Format::Avro, Some(false))) {
            return Err(not_the_format("encoding").into());
        }
        let [key_json, value_json] = json;
        let value = self.open_part(record, Part::Value, value_json)?;
        let key = match (self.open_part(record, Part::Key, key_json), &value) {
            // The key of a record that is no change does not matter, and may be a bare string.
            (Err(Stop::Failed(failure)), value)
                if failure.class == Class::Rejected
                    && value.as_ref().is_some_and(|value| notice(value, None).is_some()) =>
            {
                None
            }
            (key, _) => key?,
        };
        Ok(Opened { key, value })
    }

    fn open_part<'a>(
        &mut self,
        record: &'a Record,
        part: Part,
        json: &'a mut String,
    ) -> Result<Option<Frame<'a>>, Stop> {
        let (frames, bytes, place) = match part {
            Part::Key => (&mut self.keys, record.key.as_deref(), "the key"),
            Part::Value => (&mut self.values, record.value.as_deref(), "the value"),
        };
        let topic = &record.origin.partition.topic;
        let Some((id, datum)) = bytes.and_then(avro::split) else {
            return Ok(frames.open(topic, bytes).map_err(|error| error.within(place))?);
        };
        let schema = match (self.avro.get(id), self.settings.registry.clone()) {
            (Some(schema), _) => schema,
            (None, Some(registry)) => {
                return Err(Stop::Needs(Box::pin(async move { Ok(Answer::Schema(id, registry.schema(id).await?)) })));
            }
            (None, None) => Err(no_registry(record)),
        };
        let frame = schema.and_then(|schema| {
            *json = schema.to_json(datum)?;
            frames.open_converted(topic, &schema.connect, json)
        });
        Ok(frame.map_err(|error| error.within(place))?)
    }

    fn read_envelope(
        &mut self,
        record: &Record,
        mut value: Frame<'_>,
        key: Option<Frame<'_>>,
    ) -> Result<Decoded, Stop> {
        let block = SourceBlock(value.payload.read("source", |source| value.preopened.fields(source))?);
        let event = Event::of_envelope((&value.payload, &mut value.preopened), &block)?;
        if self.reads_stamps {
            self.stamp = Stamp::of_change(&value.payload, &event)?;
        }
        let key = key.filter(|_| event.op != Op::Truncate);
        if let Some(schema) = &value.schema
            && let Layout::Envelope(layout) = &schema.layout
        {
            return Ok(Decoded::Change(self.rows.read(record, (schema.id, layout), event, key)?));
        }
        let (id, layout) = infer(&mut self.inferred, self.replica.as_ref(), &event, key.as_ref())?;
        Ok(Decoded::Change(self.rows.read(record, (id, &layout), event, key)?))
    }

    fn read_row(&mut self, record: &Record, row: Option<Frame<'_>>, key: Option<Frame<'_>>) -> Result<Decoded, Stop> {
        let (schema, members) = row.map(|row| (row.schema, row.payload)).unzip();
        if members.is_none() && key.is_none() {
            return Err(DecodeError::new("it is the delete of a flattened row without a key, and does not say which")
                .with_fix("set the transformation's delete.tombstone.handling.mode to rewrite")
                .into());
        }
        self.flattened.review(record, members.as_ref(), key.is_some());
        let (event, guessed) = self.flattened.event(record, members, key.is_some())?;
        self.guessed_operation = guessed;
        let (id, layout) = match schema.flatten().as_ref().map(|schema| (schema.id, &schema.layout)) {
            Some((id, Layout::Row(layout))) => {
                self.inferred.subset(b'v', (id, layout), |name| self.flattened.meaning(name).is_none())?
            }
            _ => infer(&mut self.inferred, self.replica.as_ref(), &event, key.as_ref())?,
        };
        let key = key.filter(|_| event.op != Op::Truncate);
        Ok(Decoded::Change(self.rows.read(record, (id, &layout), event, key)?))
    }
}

#[derive(Clone, Copy)]
enum Part {
    Key,
    Value,
}

/// The layout of a change whose value has no schema. One that has no row is known by its key alone.
fn infer(
    inferred: &mut Inferred,
    replica: Option<&Arc<dyn ReplicaSink>>,
    event: &Event<'_>,
    key: Option<&Frame<'_>>,
) -> Result<Numbered, Stop> {
    let row = event.after.as_ref().or(event.before.as_ref());
    if let (None, Some(schema)) = (row, key.and_then(|key| key.schema.as_ref()))
        && let Layout::Row(layout) = &schema.layout
    {
        return Ok(inferred.subset(b'k', (schema.id, layout), |_| true)?);
    }
    let nothing = Fields::default();
    match (
        inferred.schemaless(event, row.or(key.map(|key| &key.payload)).unwrap_or(&nothing), replica.is_some())?,
        replica.cloned(),
    ) {
        (Ok(layout), _) => Ok(layout),
        (Err(question), replica) => Err(Stop::Needs(Box::pin(async move {
            let types = match replica {
                Some(replica) => replica.column_types(&question.table).await?,
                None => Vec::new(),
            };
            Ok(Answer::Types(Box::new(question), types))
        }))),
    }
}

fn is_envelope(value: &Frame<'_>) -> bool {
    value.schema.as_ref().is_some_and(|schema| matches!(schema.layout, Layout::Envelope(_)))
        || event::is_envelope(&value.payload)
}

fn notice(value: &Frame<'_>, key: Option<&Fields<'_>>) -> Option<Skip> {
    match value.schema.as_ref().map(|schema| &schema.layout) {
        Some(Layout::Notice(skip)) => Some(*skip),
        Some(_) => None,
        None => event::notice(&value.payload, key),
    }
}

fn not_the_format(what: &str) -> DecodeError {
    DecodeError::new(format!("its {what} is not the one that source.format names"))
        .with_fix("change or remove source.format")
}

/// Stray bytes may begin with a zero too, so the sink stops only for a record that is surely a connector's.
fn no_registry(record: &Record) -> DecodeError {
    let error = DecodeError::new("it is in a schema registry's wire format (Avro or Protobuf), and no registry is set")
        .with_fix("set schema_registry.url");
    let both = [&record.key, &record.value].iter().all(|part| part.as_deref().and_then(avro::split).is_some());
    if both || (record.key.is_none() && record.headers.get(RUN_ID_HEADER).is_some()) {
        error.blocking("no_registry")
    } else {
        error
    }
}
