//! Confluent's API, which Redpanda, Karapace and Apicurio's `ccompat` have too.

use deltafan_core::Failure;
use deltafan_debezium::Registered;
use serde::Deserialize;

use super::{Reference, RegistryClient, follow};

#[derive(Deserialize)]
struct Document {
    schema: String,
    #[serde(rename = "schemaType")]
    format: Option<String>,
    references: Option<Vec<SubjectVersion>>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct SubjectVersion {
    #[serde(default)]
    name: String,
    subject: String,
    version: i64,
}

/// `kind` is `ids` or `guids`.
pub async fn schema(registry: &RegistryClient, kind: &str, id: &str) -> Result<Option<Registered>, Failure> {
    let Some(Document { schema, format, references }) = registry.json(&registry.url, &["schemas", kind, id]).await?
    else {
        return Ok(None);
    };
    Ok(Some(Registered { format, text: schema, references: follow(registry, references.unwrap_or_default()).await? }))
}

impl Reference for SubjectVersion {
    fn name(&self) -> &str {
        &self.name
    }

    async fn fetch(&self, registry: &RegistryClient) -> Result<Option<(String, Vec<Self>)>, Failure> {
        let path = ["subjects", &self.subject, "versions", &self.version.to_string()];
        let document: Option<Document> = registry.json(&registry.url, &path).await?;
        Ok(document.map(|document| (document.schema, document.references.unwrap_or_default())))
    }
}
