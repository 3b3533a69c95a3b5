//! Settings under which data is lost before it reaches Kafka, where nothing downstream can restore it.

use deltafan_core::Finding;

use super::{Definition, Source, Transform};

const TOMBSTONES: &str = "delete.tombstone.handling.mode";
/// The two settings that it has replaced.
const OLD_DELETES: &str = "delete.handling.mode";
const OLD_TOMBSTONES: &str = "drop.tombstones";
const CONFLUENT_AVRO: &str = "io.confluent.connect.avro.AvroConverter";
const JSON_NULLS: &str = "value.converter.replace.null.with.default";
const AVRO_NULLS: &str = "value.converter.ignore.default.for.nullables";
const IDEMPOTENCE: &str = "producer.override.enable.idempotence";
const SKIPPED: &str = "skipped.operations";

/// What is read here, beside what decoding reads.
pub(super) const KEYS: [&str; 12] = [
    "value.converter",
    JSON_NULLS,
    AVRO_NULLS,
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
enum Otherwise {
    Safe,
    Lossy,
    /// The worker's own setting, which its API does not show. Its default is lossy.
    UpToTheWorker,
}

struct Rule<'a> {
    key: &'a str,
    lossy: &'a [&'a str],
    otherwise: Otherwise,
    effect: &'a str,
    safe: &'a str,
}

/// A warning for each setting that loses data. Without a `connector.class` the definition is taken for an excerpt, and
/// nothing is made of what it leaves out.
pub fn losses(definition: &Definition) -> Vec<Finding> {
    use Otherwise::{Lossy, Safe, UpToTheWorker};
    let source = definition.source();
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
        ("interval.handling.mode", &["numeric"], lossy_for(Source::Postgres), "string",
            "intervals are approximated, with a month as 30.4375 days"),
        ("bigint.unsigned.handling.mode", &["long"], lossy_for(Source::MySql), "precise",
            "a BIGINT UNSIGNED of 2^63 or more arrives as another number"),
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
    nulls(definition).into_iter().chain(skipped(definition)).chain(simple).chain(flattening).collect()
}

/// The settings of which [`losses`] can say nothing: references that only the worker resolves, and a converter whose
/// way with NULLs is not known.
pub fn unjudged(definition: &Definition) -> Vec<&str> {
    let hidden = definition.relevant().map(|(key, _)| key).filter(|key| definition.hides(key));
    let is_unknown = |class: &&str| *class != CONFLUENT_AVRO && !class.ends_with("JsonConverter");
    hidden.chain(definition.get("value.converter").filter(is_unknown).map(|_| "value.converter")).collect()
}

impl Rule<'_> {
    fn apply(&self, definition: &Definition) -> Option<Finding> {
        let Self { key, effect, safe, .. } = self;
        let message = match (self.lossy.iter().find(|value| definition.is(key, value)), self.otherwise) {
            (Some(value), _) => format!("{key} is {value}, so {effect}"),
            (None, _) if !omits(definition, key) => return None,
            (None, Otherwise::Safe) => return None,
            (None, Otherwise::Lossy) => format!("{key} is not given, and by default {effect}"),
            (None, Otherwise::UpToTheWorker) => format!("{key} is not given; unless the worker sees to it, {effect}"),
        };
        Some(Finding::warning(message, format!("set the connector's {key}={safe}")))
    }
}

fn omits(definition: &Definition, key: &str) -> bool {
    definition.source().is_some() && definition.get(key).is_none() && !definition.hides(key)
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
    let (key, lossy, safe, otherwise) = match definition.get("value.converter") {
        Some(CONFLUENT_AVRO) => (AVRO_NULLS, "false", "true", Otherwise::Lossy),
        Some(class) if class.ends_with("JsonConverter") => (JSON_NULLS, "true", "false", Otherwise::Lossy),
        _ => (JSON_NULLS, "true", "false", Otherwise::Safe),
    };
    Rule { key, lossy: &[lossy], otherwise, effect: DEFAULTS_FOR_NULLS, safe }.apply(definition)
}

fn skipped(definition: &Definition) -> Option<Finding> {
    // The others have no truncates to send, and before Debezium 1.9 those had a setting of their own.
    let has_truncates = matches!(definition.source(), None | Some(Source::Postgres | Source::MySql | Source::Oracle))
        && !definition.is("truncate.handling.mode", "include");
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
        Rule { key: &nulls, lossy: &["true"], otherwise: Otherwise::Lossy, effect: DEFAULTS_FOR_NULLS, safe: "false" }
    } else {
        let effect = "deletes are left out";
        Rule { key: &deletes, lossy: &["drop"], otherwise: Otherwise::Safe, effect, safe: "rewrite" }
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
    let message = match (definition.get(&deletes).or(definition.get(&tombstones)), definition.source()) {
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
