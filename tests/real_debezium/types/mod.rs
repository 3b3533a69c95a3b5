//! What a real connector makes of each type, and what arrives.

pub mod catalog;
mod edges;
mod large_values;
mod modes;

use crate::support::database::Database;

/// Creates the types that the catalog names beyond the built-in ones.
pub async fn database() -> Database {
    let database = Database::new().await;
    database.sql(include_str!("../../fixtures/types/prelude.sql")).await;
    database
}

/// A string literal of SQL.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
