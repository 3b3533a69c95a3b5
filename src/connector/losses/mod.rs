//! Settings under which data is lost before it reaches Kafka, where nothing downstream can restore it.

use deltafan_core::Finding;

use super::formats::{APICURIO_AVRO, CLOUD_EVENTS};
use super::{DatabaseKind, Definition, Transform};

const TOMBSTONES: &str = "delete.tombstone.handling.mode";
/// The two settings that it has replaced.
const OLD_DELETES: &str = "delete.handling.mode";
const OLD_TOMBSTONES: &str = "drop.tombstones";
const CONFLUENT_AVRO: &str = "io.confluent.connect.avro.AvroConverter";
const JSON_NULLS: &str = "value.converter.replace.null.with.default";
const AVRO_NULLS: &str = "value.converter.ignore.default.for.nullables";
const CLOUD_EVENT_NULLS: &str = "value.converter.json.replace.null.with.default";
const PROTOBUF_NULLS: &str = "value.converter.optional.for.nullables";
const PROTOBUF_WRAPPERS: &str = "value.converter.wrapper.for.nullables";
const AVRO_TYPES: &str = "value.converter.connect.meta.data";
const IDEMPOTENCE: &str = "producer.override.enable.idempotence";
const SKIPPED: &str = "skipped.operations";

/// What is read here, beside what decoding reads.
pub(super) const KEYS: [&str; 16] = [
    "value.converter",
    JSON_NULLS,
    AVRO_NULLS,
    CLOUD_EVENT_NULLS,
    PROTOBUF_NULLS,
    PROTOBUF_WRAPPERS,
    AVRO_TYPES,
    IDEMPOTENCE,
    "exactly.once.support",
    "producer.override.acks",
    "truncate.handling.mode",
    "interval.handling.mode",
    "bigint.unsigned.handling.mode",
    "event.processing.failure.handling.mode",
    "errors.tolerance",
    "tombstones.on.delete",
];
/// What is read of a transformation that flattens, here or by decoding.
pub(super) const TRANSFORM_KEYS: [&str; 7] =
    ["type", "add.fields", "add.fields.prefix", "replace.null.with.default", TOMBSTONES, OLD_DELETES, OLD_TOMBSTONES];

const DEFAULTS_FOR_NULLS: &str = "a NULL arrives as its column's default";

/// What holds when a definition leaves a setting out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WhenUnset {
    Safe,
    Lossy,
    /// The worker's own setting, which its API does not show. Its default is lossy.
    UpToTheWorker,
}

struct Rule<'a> {
    key: &'a str,
    lossy: &'a [&'a str],
    otherwise: WhenUnset,
    effect: &'a str,
    safe: &'a str,
}

/// A warning for each setting that loses data. Without a `connector.class` the definition is taken for an excerpt, and
/// nothing is made of what it leaves out.
pub fn losses(definition: &Definition) -> Vec<Finding> {
    use WhenUnset::{Lossy, Safe, UpToTheWorker};
    let source = definition.database_kind();
    let lossy_for = |own| if source == Some(own) { Lossy } else { Safe };
    let idempotence = if definition.is("exactly.once.support", "required") { Safe } else { UpToTheWorker };
    #[rustfmt::skip]
    let rules = [
        ("decimal.handling.mode", &["double"][..], Safe, "precise",
            "decimals are rounded to doubles, of about 15 digits"),
        ("time.precision.mode", &["connect"], Safe, "adaptive_time_microseconds",
            "times and timestamps are cut to milliseconds"),
        ("time.precision.mode", &["nanoseconds"], Safe, "adaptive_time_microseconds",
            "timestamps before 1677 or after 2262 do not arrive"),
        ("interval.handling.mode", &["numeric"], lossy_for(DatabaseKind::Postgres), "string",
            "intervals are approximated, with a month as 30.4375 days"),
        ("bigint.unsigned.handling.mode", &["long"], lossy_for(DatabaseKind::MySql), "precise",
            "a BIGINT UNSIGNED of 2^63 or more arrives as another number"),
        ("publish.via.partition.root", &["false"], lossy_for(DatabaseKind::Postgres), "true",
            "a partitioned table gets its snapshot, and its changes go to its partitions' names"),
        (AVRO_TYPES, &["false"], Safe, "true",
            "dates and times arrive as plain numbers"),
        (IDEMPOTENCE, &["false"], idempotence, "true",
            "a broker's restart can make the connector write a batch twice"),
        ("producer.override.acks", &["0", "1"], Safe, "all",
            "changes that only one broker has are lost if it fails"),
        ("event.processing.failure.handling.mode", &["warn", "skip", "ignore"], Safe, "fail",
            "a change that Debezium cannot read is left out"),
        ("errors.tolerance", &["all"], Safe, "none",
            "a change that cannot be converted or written is left out"),
    ];
    let simple = rules.into_iter().filter_map(|(key, lossy, otherwise, safe, effect)| {
        Rule { key, lossy, otherwise, effect, safe }.apply(definition)
    });
    let flattening = definition.transforms().filter(Transform::flattens).filter_map(|one| flattening(definition, &one));
    nulls(definition)
        .into_iter()
        .chain(zeros(definition))
        .chain(skipped(definition))
        .chain(simple)
        .chain(flattening)
        .collect()
}

/// The settings of which [`losses`] can say nothing: references that only the worker resolves, and a converter whose
/// way with NULLs is not known.
pub fn unresolved_keys(definition: &Definition) -> Vec<&str> {
    let hidden = definition.relevant().map(|(key, _)| key).filter(|key| definition.hides(key));
    let is_unknown = |class: &&str| *class != APICURIO_AVRO && null_setting(class).is_none();
    hidden.chain(definition.get("value.converter").filter(is_unknown).map(|_| "value.converter")).collect()
}

impl Rule<'_> {
    fn apply(&self, definition: &Definition) -> Option<Finding> {
        let Self { key, effect, safe, .. } = self;
        let message = match (self.lossy.iter().find(|value| definition.is(key, value)), self.otherwise) {
            (Some(value), _) => format!("{key} is {value}, so {effect}"),
            (None, _) if !omits(definition, key) => return None,
            (None, WhenUnset::Safe) => return None,
            (None, WhenUnset::Lossy) => format!("{key} is not given, and by default {effect}"),
            (None, WhenUnset::UpToTheWorker) => format!("{key} is not given; unless the worker sees to it, {effect}"),
        };
        Some(Finding::warning(message, format!("set the connector's {key}={safe}")))
    }
}

fn omits(definition: &Definition, key: &str) -> bool {
    definition.database_kind().is_some() && definition.get(key).is_none() && !definition.hides(key)
}

fn nulls(definition: &Definition) -> Option<Finding> {
    // Connect passes a converter's settings on only where the connector names the converter too.
    if omits(definition, "value.converter") {
        return Some(Finding::warning(
            format!(
                "value.converter is not given, so the worker's applies, with the worker's settings alone; \
                 unless they prevent it, {DEFAULTS_FOR_NULLS}"
            ),
            format!("set the connector's value.converter, and {JSON_NULLS}=false (for Avro, {AVRO_NULLS}=true)"),
        ));
    }
    if definition.is("value.converter", APICURIO_AVRO) {
        return Some(Finding::warning(
            format!(
                "value.converter is Apicurio's for Avro, with which {DEFAULTS_FOR_NULLS}; 2.6 has no setting for that"
            ),
            format!("use {CONFLUENT_AVRO} with {AVRO_NULLS}=true, at Apicurio's /apis/ccompat/v7"),
        ));
    }
    let known = definition.get("value.converter").and_then(null_setting);
    let otherwise = if known.is_some() { WhenUnset::Lossy } else { WhenUnset::Safe };
    let (key, lossy, safe) = known.unwrap_or((JSON_NULLS, "true", "false"));
    Rule { key, lossy: &[lossy], otherwise, effect: DEFAULTS_FOR_NULLS, safe }.apply(definition)
}

fn zeros(definition: &Definition) -> Option<Finding> {
    let is_protobuf = definition.get("value.converter").is_some_and(|class| class.ends_with("ProtobufConverter"));
    let effect = "a NULL arrives as zero or as an empty text";
    let rule = Rule { key: PROTOBUF_NULLS, lossy: &["false"], otherwise: WhenUnset::Lossy, effect, safe: "true" };
    rule.apply(definition).filter(|_| is_protobuf && !definition.is(PROTOBUF_WRAPPERS, "true"))
}

/// The setting by which a converter keeps NULLs, with its lossy value and its safe one.
fn null_setting(class: &str) -> Option<(&'static str, &'static str, &'static str)> {
    match class {
        CONFLUENT_AVRO => Some((AVRO_NULLS, "false", "true")),
        _ if class.ends_with("ProtobufConverter") || class.ends_with("JsonSchemaConverter") => {
            Some((AVRO_NULLS, "false", "true"))
        }
        _ if class.ends_with(CLOUD_EVENTS) => Some((CLOUD_EVENT_NULLS, "true", "false")),
        _ => class.ends_with("JsonConverter").then_some((JSON_NULLS, "true", "false")),
    }
}

/// Whatever the connector's settings, `ExtractNewRecordState` has no row to take out of a truncate.
pub fn flattened_truncates() -> Finding {
    Finding::warning(
        "flattened rows never carry a truncate, so no sink learns of one, and a replica keeps its rows",
        "delete the rows instead of truncating, or read envelopes: remove the ExtractNewRecordState transformation",
    )
}

fn skipped(definition: &Definition) -> Option<Finding> {
    // The others have no truncates to send, and before Debezium 1.9 those had a setting of their own.
    let has_truncates = matches!(
        definition.database_kind(),
        None | Some(DatabaseKind::Postgres | DatabaseKind::MySql | DatabaseKind::Oracle)
    ) && !definition.is("truncate.handling.mode", "include");
    let is_skipped = |code: &str| definition.list(SKIPPED).any(|listed| listed.eq_ignore_ascii_case(code));
    let names: Vec<_> = [("c", "inserts"), ("u", "updates"), ("d", "deletes"), ("t", "truncates")]
        .into_iter()
        .filter(|(code, _)| is_skipped(code) && (has_truncates || *code != "t"))
        .map(|(_, name)| name)
        .collect();
    let message = if !names.is_empty() {
        format!("{SKIPPED} leaves out {}, so no sink learns of them", names.join(" and "))
    } else if has_truncates && omits(definition, SKIPPED) {
        format!("{SKIPPED} is not given, and by default truncates are left out, so a replica keeps their rows")
    } else {
        return None;
    };
    Some(Finding::warning(message, format!("set the connector's {SKIPPED}=none; a sink has `operations` of its own")))
}

fn flattening(definition: &Definition, transform: &Transform<'_>) -> Option<Finding> {
    let (nulls, deletes) = (transform.key("replace.null.with.default"), transform.key(TOMBSTONES));
    if !definition.settings().contains_key(&deletes) {
        return old_flattening(definition, transform);
    }
    // Only the step that adds `__deleted` fills in defaults.
    let rule = if definition.is(&deletes, "rewrite") || definition.is(&deletes, "rewrite-with-tombstone") {
        Rule { key: &nulls, lossy: &["true"], otherwise: WhenUnset::Lossy, effect: DEFAULTS_FOR_NULLS, safe: "false" }
    } else {
        let effect = "deletes are left out";
        Rule { key: &deletes, lossy: &["drop"], otherwise: WhenUnset::Safe, effect, safe: "rewrite" }
    };
    rule.apply(definition)
}

/// The settings that older versions have in its place let no delete through by default.
fn old_flattening(definition: &Definition, transform: &Transform<'_>) -> Option<Finding> {
    let (key, deletes, tombstones) =
        (transform.key(TOMBSTONES), transform.key(OLD_DELETES), transform.key(OLD_TOMBSTONES));
    let passes_deletes = definition.is(&deletes, "rewrite") || definition.is(&deletes, "none");
    let passes_tombstones = definition.is(&tombstones, "false") && !definition.is("tombstones.on.delete", "false");
    if passes_deletes || passes_tombstones || definition.hides(&deletes) || definition.hides(&tombstones) {
        return None;
    }
    let message = match (definition.get(&deletes).or(definition.get(&tombstones)), definition.database_kind()) {
        (Some(_), _) => format!("under {deletes} and {OLD_TOMBSTONES}, deletes are left out"),
        (None, Some(_)) => format!("{key} is not given, and older versions of Debezium then leave deletes out"),
        (None, None) => return None,
    };
    Some(Finding::warning(
        message,
        format!("set the connector's {key}=rewrite, or {deletes}=rewrite where it lacks that"),
    ))
}

#[cfg(test)]
mod tests;
