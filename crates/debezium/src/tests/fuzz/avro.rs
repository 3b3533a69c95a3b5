//! The Avro reader against the `apache-avro` crate, on generated schemas and values and on mutations of both.
//!
//! The reader is deliberately stricter than the reference. It refuses:
//!
//! - bytes after the value;
//! - a long of more than 64 bits, of which the reference drops the excess;
//! - a block with a negative size in bytes, which the reference does not look at;
//! - schemas that Kafka Connect's converters do not write, such as recursive ones and unions of several types.

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{NamesRef, ResolvedSchema};
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::{for_each_seed, mutate, text};
use crate::Registered;
use crate::schema::connect;
use crate::wire::avro::AvroSchema;

#[test]
fn the_reader_accepts_and_reads_the_bytes_that_apache_avro_does() {
    for_each_seed(2_000, |rng| {
        let text = SchemaGenerator::generate(rng);
        let (ours, schema) = (translate(&text).expect(&text), Schema::parse_str(&text).expect(&text));
        connect::Schema::parse(&ours.connect).expect(&text);
        let mut bytes = sound_value(&ours, &schema, rng);
        let reference = GenericDatumReader::builder(&schema).build().unwrap();
        (0..rng.u8(1..3)).for_each(|_| mutate(&mut bytes, b"\x00\x01\x02\x03\x7f\x80\xff", rng));

        let (found, expected) = (read(&ours, &bytes), read_with(&reference, &bytes));
        if found.is_none() && expected.is_some() {
            clear_ignored_bits(&reference, &mut bytes);
            assert_eq!(read(&ours, &bytes), expected, "{text} {bytes:02x?}");
        } else {
            assert_eq!(found, expected, "{text} {bytes:02x?}");
        }
        found.is_some()
    });
}

#[test]
fn a_mutated_schema_is_refused_or_read_as_apache_avro_reads_it() {
    for_each_seed(2_000, |rng| {
        let mut bytes = SchemaGenerator::generate(rng).into_bytes();
        mutate(&mut bytes, b"abT012.", rng);
        let text = String::from_utf8_lossy(&bytes);
        let both = translate(&text).and_then(|ours| Some((ours, Schema::parse_str(&text).ok()?)));
        let both = both.filter(|(_, schema)| ResolvedSchema::try_from(schema).is_ok());
        both.map(|(ours, schema)| sound_value(&ours, &schema, rng)).is_some()
    });
}

fn translate(text: &str) -> Option<AvroSchema> {
    AvroSchema::new(&Registered { format: None, text: text.into(), references: Vec::new() }).ok()
}

/// The bytes of a generated value, which both readers must accept and read alike.
fn sound_value(ours: &AvroSchema, schema: &Schema, rng: &mut Rng) -> Vec<u8> {
    // The reference allocates as much as a damaged length says, before it finds the bytes missing.
    apache_avro::util::max_allocation_bytes(16 << 20);
    let bytes = encoded_value(schema, ResolvedSchema::try_from(schema).unwrap().get_names(), rng);
    let expected = read_with(&GenericDatumReader::builder(schema).build().unwrap(), &bytes).unwrap();
    assert_eq!(read(ours, &bytes), Some(expected), "{} {bytes:02x?}", schema.canonical_form());
    bytes
}

fn read(ours: &AvroSchema, bytes: &[u8]) -> Option<Json> {
    ours.to_json(bytes).ok().map(|json| serde_json::from_str(&json).expect(&json))
}

fn read_with(reference: &GenericDatumReader<'_>, mut bytes: &[u8]) -> Option<Json> {
    reference.read_value(&mut bytes).ok().filter(|_| bytes.is_empty()).map(connect_json)
}

/// Clears the sign of each block's size and the excess bits of each long. The reference ignores both, so they are
/// found by trying whether its value stays the same.
fn clear_ignored_bits(reference: &GenericDatumReader<'_>, bytes: &mut [u8]) {
    let expected = read_with(reference, bytes);
    for at in 0..bytes.len() {
        let ends_longest_long = at >= 9 && bytes[at - 9..at].iter().all(|byte| *byte >= 0x80);
        let cleared = bytes[at] & if ends_longest_long { 1 } else { !1 };
        let original = std::mem::replace(&mut bytes[at], cleared);
        if read_with(reference, bytes) != expected {
            bytes[at] = original;
        }
    }
}

/// A value as Kafka Connect's JSON converter writes it.
fn connect_json(value: Value) -> Json {
    let float = |digits: String| match digits.as_str() {
        "NaN" | "inf" | "-inf" => json!(digits.replace("inf", "Infinity")),
        _ => serde_json::from_str(&digits).unwrap(),
    };
    match value {
        Value::Null => Json::Null,
        Value::Boolean(flag) => json!(flag),
        Value::Int(number) | Value::Date(number) => json!(number),
        Value::Long(number) | Value::TimestampMicros(number) => json!(number),
        Value::Float(number) => float(format!("{number:?}")),
        Value::Double(number) => float(format!("{number:?}")),
        Value::String(text) | Value::Enum(_, text) => json!(text),
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => json!(STANDARD.encode(bytes)),
        Value::Union(_, value) => connect_json(*value),
        Value::Array(items) => items.into_iter().map(connect_json).collect(),
        Value::Map(entries) => entries.into_iter().map(|(key, value)| (key, connect_json(value))).collect(),
        Value::Record(fields) => fields.into_iter().map(|(name, value)| (name, connect_json(value))).collect(),
        other => panic!("no generated schema has {other:?}"),
    }
}

/// The reference writes the scalars. Its arrays and maps are always one block without a size, and its maps are in no
/// repeatable order, so the containers are put together here.
fn encoded_value(schema: &Schema, names: &NamesRef<'_>, rng: &mut Rng) -> Vec<u8> {
    let bytes = |length, rng: &mut Rng| (0..length).map(|_| rng.u8(..)).collect::<Vec<_>>();
    let float = |rng: &mut Rng| rng.choice([f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.1]).unwrap();
    match schema {
        Schema::Null => Vec::new(),
        Schema::Boolean => scalar(schema, rng.bool()),
        Schema::Int | Schema::Date => scalar(&Schema::Int, rng.i32(..) >> rng.u8(..32)),
        Schema::Long | Schema::TimestampMicros => long(rng.i64(..) >> rng.choice([0, 0, 8, 30, 50, 63]).unwrap()),
        Schema::Float => scalar(schema, if rng.bool() { float(rng) as f32 } else { f32::from_bits(rng.u32(..)) }),
        Schema::Double => scalar(schema, if rng.bool() { float(rng) } else { f64::from_bits(rng.u64(..)) }),
        Schema::String => scalar(schema, text(rng)),
        Schema::Bytes => scalar(schema, bytes(rng.usize(..70), rng)),
        Schema::Fixed(fixed) => bytes(fixed.size, rng),
        Schema::Enum(named) => long(rng.i64(0..named.symbols.len() as i64)),
        Schema::Union(union) => {
            let index = rng.usize(..union.variants().len());
            [long(index as i64), encoded_value(&union.variants()[index], names, rng)].concat()
        }
        Schema::Array(array) => blocks(rng, |rng| encoded_value(&array.items, names, rng)),
        Schema::Map(map) => {
            blocks(rng, |rng| [scalar(&Schema::String, text(rng)), encoded_value(&map.types, names, rng)].concat())
        }
        Schema::Record(record) => {
            record.fields.iter().flat_map(|field| encoded_value(&field.schema, names, rng)).collect()
        }
        Schema::Ref { name } => encoded_value(names[name], names, rng),
        other => panic!("no generated schema has {other:?}"),
    }
}

fn blocks(rng: &mut Rng, item: impl Fn(&mut Rng) -> Vec<u8>) -> Vec<u8> {
    let block = |rng: &mut Rng| {
        let count = rng.i64(1..3);
        let items: Vec<_> = (0..count).flat_map(|_| item(rng)).collect();
        if rng.bool() {
            [long(count), items].concat()
        } else {
            [long(-count), long(items.len() as i64), items].concat()
        }
    };
    (0..rng.u8(..3)).flat_map(|_| block(rng)).chain([0]).collect()
}

fn long(number: i64) -> Vec<u8> {
    scalar(&Schema::Long, number)
}

fn scalar(schema: &Schema, value: impl Into<Value>) -> Vec<u8> {
    GenericDatumWriter::builder(schema).build().unwrap().write_value_to_vec(value).unwrap()
}

/// Every type that it makes takes at least a byte, so that no damaged count stands for millions of items.
struct SchemaGenerator<'a> {
    rng: &'a mut Rng,
    /// The namespace and the name of each type that is complete. Two namespaces may have the same name.
    defined: Vec<(&'static str, String)>,
    /// The same for all that have been begun.
    taken: Vec<(&'static str, String)>,
}

impl SchemaGenerator<'_> {
    fn generate(rng: &mut Rng) -> String {
        SchemaGenerator { rng, defined: Vec::new(), taken: Vec::new() }.named("record", "", 3).to_string()
    }

    fn any(&mut self, namespace: &'static str, depth: u8) -> Json {
        let schema = self.single(namespace, depth);
        match self.rng.u8(..8) {
            0 | 1 => json!(["null", schema]),
            2 => json!([schema, "null"]),
            3 => json!([schema]),
            _ => schema,
        }
    }

    fn single(&mut self, namespace: &'static str, depth: u8) -> Json {
        let primitive = self.rng.choice(["boolean", "int", "long", "float", "double", "string", "bytes"]).unwrap();
        match self.rng.u8(..if depth == 0 { 10 } else { 15 }) {
            0..3 => json!(primitive),
            3 => json!({"type": primitive}),
            4 => json!({"type": "int", "logicalType": "date"}),
            5 => json!({"type": "long", "logicalType": "timestamp-micros"}),
            6 => self.named("enum", namespace, depth),
            7 => self.named("fixed", namespace, depth),
            8 | 9 => match self.rng.choice(&self.defined) {
                Some((own, name)) if *own == namespace => json!(name),
                Some((own, name)) if !own.is_empty() => json!(format!("{own}.{name}")),
                _ => json!(primitive),
            },
            10 | 11 => json!({"type": "array", "items": self.any(namespace, depth - 1)}),
            12 => json!({"type": "map", "values": self.any(namespace, depth - 1)}),
            _ => self.named("record", namespace, depth),
        }
    }

    /// Its namespace is the surrounding one, an attribute, or a part of its name.
    fn named(&mut self, kind: &str, surrounding: &'static str, depth: u8) -> Json {
        let namespace = self.rng.choice([surrounding, surrounding, "a", "a.b"]).unwrap();
        let name = format!("T{}", self.taken.iter().filter(|(other, _)| *other == namespace).count());
        self.taken.push((namespace, name.clone()));
        let mut schema = match namespace {
            _ if namespace == surrounding => json!({"type": kind, "name": name}),
            _ if self.rng.bool() => json!({"type": kind, "name": name, "namespace": namespace}),
            _ => json!({"type": kind, "name": format!("{namespace}.{name}")}),
        };
        let count = self.rng.usize(1..5);
        match kind {
            "enum" => schema["symbols"] = json!(["A", "B", "C", "D"][..count]),
            "fixed" => schema["size"] = json!(count),
            _ => {
                let field = |index| json!({"name": format!("f{index}"), "type": self.any(namespace, depth - 1)});
                schema["fields"] = (0..count).map(field).collect();
            }
        }
        self.defined.push((namespace, name));
        schema
    }
}
