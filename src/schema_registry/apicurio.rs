//! Apicurio's own API. Only it knows the global ids that Apicurio's converters write by default.

use deltafan_core::Failure;
use deltafan_debezium::Registered;
use reqwest::Url;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Reference, RegistryClient, follow, not_a_schema};

pub struct Api<'a> {
    registry: &'a RegistryClient,
    url: Url,
    /// Whether it is the API that `schema_registry.url` names.
    pub is_configured: bool,
    is_version_3: bool,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ArtifactVersion {
    name: String,
    group_id: Option<String>,
    artifact_id: String,
    version: String,
}

impl<'a> Api<'a> {
    /// That of the server at the registry's URL, whichever of its APIs that names. Version 3 serves version 2's too.
    pub fn beside(registry: &'a RegistryClient) -> Self {
        let (mut url, path) = (registry.url.clone(), registry.url.path().trim_end_matches('/'));
        let (root, api) = path.split_once("/apis/").unwrap_or((path, ""));
        let is_configured = api.starts_with("registry/");
        if !is_configured {
            url.set_path(&format!("{root}/apis/registry/v2"));
        }
        Self { registry, url, is_configured, is_version_3: api == "registry/v3" }
    }

    /// `kind` is `globalIds` or `contentIds`.
    pub async fn schema(&self, kind: &str, id: &str) -> Result<Option<Registered>, Failure> {
        let Some((text, references)) = self.content(&["ids", kind, id], &[]).await? else { return Ok(None) };
        // Its converters write only Avro and Connect's own schemas, which are both JSON.
        serde_json::from_str::<IgnoredAny>(&text).map_err(|_| not_a_schema())?;
        Ok(Some(Registered { format: None, text, references: follow(self.registry, references).await? }))
    }

    async fn content(&self, path: &[&str], below: &[&str]) -> Result<Option<(String, Vec<ArtifactVersion>)>, Failure> {
        let Some(text) = self.registry.text(&self.url, &[path, below].concat()).await? else { return Ok(None) };
        let references = self.registry.json(&self.url, &[path, &["references"]].concat()).await?;
        Ok(Some((text, references.unwrap_or_default())))
    }
}

impl Reference for ArtifactVersion {
    fn name(&self) -> &str {
        &self.name
    }

    async fn fetch(&self, registry: &RegistryClient) -> Result<Option<(String, Vec<Self>)>, Failure> {
        let (api, group) = (Api::beside(registry), self.group_id.as_deref().unwrap_or("default"));
        let path = ["groups", group, "artifacts", &self.artifact_id, "versions", &self.version];
        api.content(&path, if api.is_version_3 { &["content"] } else { &[] }).await
    }
}
