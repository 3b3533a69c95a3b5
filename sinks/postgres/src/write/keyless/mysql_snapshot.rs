//! Finds a row that a MySQL or MariaDB snapshot wrote, given its old row from the binary log.
//!
//! A snapshot has the server's text of a value, and the log has Debezium's reading of its bytes:
//!
//! | type | snapshot | log |
//! |---|---|---|
//! | `JSON` | `{"a": 2e23, "t": "10:00:01.500000"}` | `{"a":199999999999999983222784,"t":"10:00:01.5"}` |
//! | `FLOAT` | `1.23457` | `1.2345678` |
//! | `ENUM` | `a,b` | `a\,b` |
//! | `UUID` | `123e4567-…55440000` | `0000123e-…5544` |

use deltafan_core::Kind;

use crate::render::Cell;
use crate::schema::mapping::MappedColumn;
use crate::schema::types::Scalar;
use crate::write::parameters::{Parameters, holds};

/// The condition that a column holds a value in either spelling, unless it has only one. What sorts the closest
/// matches first is added to `order`.
pub fn holds_either<'a>(
    column: &MappedColumn,
    cell: Cell<'a>,
    parameters: &mut Parameters<'a>,
    order: &mut Vec<String>,
) -> Option<String> {
    let (text, target) = (cell.text()?, &column.target);
    let name = &target.name;
    match column.kind {
        Kind::Json if !matches!(target.ty.scalar, Scalar::Hstore(_)) => {
            let (stored, logged) = (format!("{name}::jsonb"), parameters.add(Some(text), "jsonb"));
            order.extend([format!("{stored}::text <> {logged}::text"), format!("{stored} <> {logged}")]);
            Some(format!("{} = {}", normalized_nodes(&stored), normalized_nodes(&logged)))
        }
        _ => {
            let (other, cast) = as_in_snapshot(&column.kind, text)?;
            let (exact, other) = (holds(target, cell, parameters), parameters.add_owned(other, cast));
            order.push(format!("NOT ({exact})"));
            Some(format!("({exact} OR {name}::{cast} = {other})"))
        }
    }
}

/// A snapshot's text of a logged value, if that may be another, and the type in which to compare it.
fn as_in_snapshot(kind: &Kind, logged: &str) -> Option<(String, &'static str)> {
    match kind {
        Kind::Float32 => Some((format!("{:.5e}", logged.parse::<f32>().ok()?), "real")),
        Kind::Text if logged.contains("\\,") => Some((logged.replace("\\,", ","), "text")),
        Kind::Uuid if logged.starts_with("00") => {
            Some((format!("{:0<32}", logged.replace('-', "").trim_start_matches("00")), "uuid"))
        }
        _ => None,
    }
}

/// A document's nodes in order, with numbers as doubles and times without the zeros that end their fractions.
fn normalized_nodes(document: &str) -> String {
    format!(
        r#"ARRAY(SELECT CASE
            WHEN jsonb_typeof(node) = 'object' THEN ARRAY(SELECT jsonb_object_keys(node))::text
            WHEN jsonb_typeof(node) = 'array' THEN '[' || jsonb_array_length(node)
            WHEN jsonb_typeof(node) = 'number' THEN node::float8::text
            WHEN node::text ~ ':[0-9]{{2}}[.][0-9]+"$' THEN rtrim(rtrim(node::text, '0"'), '.') || '"'
            ELSE node::text END
        FROM jsonb_path_query({document}, 'strict $.**') AS node)"#
    )
}
