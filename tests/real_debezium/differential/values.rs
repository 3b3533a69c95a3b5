//! Random column types, and random values of them as SQL.

use fastrand::Rng;

use crate::real_debezium::types::{catalog, quote};

/// The modes of `config/connector.json`, as the catalog's rules call them.
const MODES: [&str; 4] = ["precise", "adaptive", "string", "created"];

/// The changes of type that a replica follows by itself.
const WIDENINGS: [(&str, &str); 6] = [
    ("smallint", "integer"),
    ("integer", "bigint"),
    ("varchar(5)", "text"),
    ("numeric(12,2)", "numeric(20,2)"),
    ("time(3)", "time"),
    ("timestamp(3)", "timestamp"),
];

/// Types whose values are often large or whose columns can be widened, and which are therefore chosen more often.
const FAVOURITES: [&str; 9] =
    ["text", "bytea", "jsonb", "integer[]", "smallint", "integer", "varchar(5)", "numeric(12,2)", "time(3)"];

/// Each type with those of its edges that Debezium sends exactly.
pub struct Types(Vec<(&'static str, Vec<&'static str>)>);

impl Types {
    pub fn new() -> Self {
        let exact = |of: catalog::Type| {
            // In an update, the placeholder's own text cannot be told from the placeholder.
            let edges = of.edges.iter().filter(|edge| edge.is_exact(&MODES) && !edge.value.starts_with("__debezium"));
            (of.name, edges.map(|edge| edge.value).collect::<Vec<_>>())
        };
        Self(catalog::types().into_iter().map(exact).filter(|(_, edges)| !edges.is_empty()).collect())
    }

    pub fn choose(&self, rng: &mut Rng) -> &'static str {
        if rng.bool() { rng.choice(FAVOURITES).unwrap() } else { rng.choice(&self.0).unwrap().0 }
    }

    /// One of the type's edges, or any other value of it.
    pub fn value(&self, kind: &str, rng: &mut Rng) -> String {
        let edge = self.0.iter().find(|(name, _)| *name == kind).and_then(|(_, edges)| rng.choice(edges));
        match (random(kind, rng), edge) {
            (Some(_), Some(edge)) if rng.u8(..4) == 0 => quote(edge),
            (Some(value), _) => value,
            (None, edge) => quote(edge.unwrap()),
        }
    }
}

pub fn widened(kind: &str) -> Option<&'static str> {
    WIDENINGS.iter().find(|(narrow, _)| *narrow == kind).map(|(_, wide)| *wide)
}

fn random(kind: &str, rng: &mut Rng) -> Option<String> {
    // Digests do not compress, so these are stored out of line.
    let digests = format!("(select string_agg(md5(n || '{}'), '') from generate_series(1, 200) n)", rng.u32(..));
    let clock = format!("{}:{}:{}.{:06}", rng.u8(..24), rng.u8(..60), rng.u8(..60), rng.u32(..1_000_000));
    let day = format!("{:04}-{}-{}", rng.u32(1600..12_000), rng.u8(1..=12), rng.u8(1..=28));
    let is_large = rng.bool();
    Some(match kind {
        "text" if is_large => digests,
        "bytea" if is_large => format!("decode({digests}, 'hex')"),
        "jsonb" if is_large => format!("to_jsonb({digests})"),
        "integer[]" if is_large => {
            format!("array(select hashint4(n + {}) from generate_series(1, 900) n)", rng.u16(..))
        }
        "smallint" => quote(&rng.i16(..).to_string()),
        "integer" => quote(&rng.i32(..).to_string()),
        "bigint" => quote(&rng.i64(..).to_string()),
        "real" => quote(&format!("{:e}", f32::from_bits(rng.u32(..)))),
        "float8" => quote(&format!("{:e}", f64::from_bits(rng.u64(..)))),
        "numeric" => format!("{}.{}1", rng.i128(..), rng.u64(..)),
        "numeric(12,2)" | "money" => quote(&format!("{}.{:02}", rng.i32(..), rng.u8(..100))),
        "numeric(20,2)" => format!("{}.{:02}", rng.i64(..) / 10, rng.u8(..100)),
        "text" | "varchar(5)" => quote(&text(rng)),
        "text[]" => format!("array[{}, null, {}]", quote(&text(rng)), quote(&text(rng))),
        "hstore" => format!("hstore({}, {})", quote(&text(rng)), quote(&text(rng))),
        "date" => quote(&day),
        "time" | "time(3)" if !clock.starts_with("23:59:59") => quote(&clock),
        "timestamp" | "timestamp(3)" | "timestamptz" => quote(&format!("{day} {clock}")),
        "interval" => quote(&format!("{} months {} days {}{clock}", rng.i16(..), rng.i16(..), rng.choice(['+', '-'])?)),
        "bit(10)" => quote(&format!("{:010b}", rng.u16(..1024))),
        _ => return None,
    })
}

/// Up to five characters, of those that quoting tends to get wrong.
fn text(rng: &mut Rng) -> String {
    let alphabet: Vec<_> = "aN \t\n\r\\'\",{}é😀\u{1}".chars().collect();
    (0..rng.usize(..=5)).map(|_| *rng.choice(&alphabet).unwrap()).collect()
}
