//! What the decoder needs of the outside.

use async_trait::async_trait;
use deltafan_core::{ColumnView, Failure, Table, TargetType};

use crate::SchemaId;

/// Knows the schemas that records name by an id.
#[async_trait]
pub trait SchemaRegistry: std::fmt::Debug + Send + Sync {
    /// `None` if the registry does not know the id.
    async fn schema(&self, id: SchemaId) -> Result<Option<Registered>, Failure>;
}

/// A schema as a registry holds it.
pub struct Registered {
    /// The registry's `schemaType`, which it leaves out for Avro.
    pub format: Option<String>,
    pub text: String,
    /// The schemas that it refers to, each as its name there and its text.
    pub references: Vec<(String, String)>,
}

/// The tables that changes are written to, whose types tell how to read records without a schema.
#[async_trait]
pub trait TargetTypes: Send + Sync {
    /// For each of a source table's columns, the type of the one that it is written to, if that exists.
    async fn column_types(&self, table: &Table) -> Result<Vec<Option<TargetType>>, Failure>;
}

/// What a sink may not see of an envelope.
pub trait Redaction {
    /// What the sink gets of a column.
    fn view(&self, table: &Table, column: &str) -> ColumnView;

    /// Whether a record may hold more than the sink is allowed to see, be it columns or rows.
    fn hides_values(&self) -> bool;
}
