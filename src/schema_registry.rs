//! A client for Confluent's schema registry, and for those with the same API.

use std::time::Duration;

use async_trait::async_trait;
use deltafan_core::{Failure, Secret, Tls, code};
use deltafan_debezium::{Registered, SchemaRegistry};
use deltafan_http::{Timeouts, http_client, read_body, request_failure};
use reqwest::{Client, StatusCode, Url};
use schemars::JsonSchema;
use serde::Deserialize;

const PEER: &str = "the schema registry";
const TIMEOUTS: Timeouts = Timeouts { connect: Duration::from_secs(5), request: Duration::from_secs(10) };
const MAX_RESPONSE_BYTES: usize = 4 << 20;
const MAX_REFERENCES: usize = 64;

/// `[schema_registry]`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegistrySettings {
    /// The registry's address.
    url: Secret,
    /// The user, for basic authentication.
    username: Option<String>,
    /// That user's password.
    password: Option<Secret>,
    /// A bearer token, in place of a user.
    token: Option<Secret>,
    /// A private certificate authority and a client certificate.
    #[serde(default)]
    tls: Tls,
}

#[derive(Debug)]
pub struct RegistryClient {
    client: Client,
    settings: RegistrySettings,
}

#[derive(Deserialize)]
struct Document {
    schema: String,
    #[serde(rename = "schemaType")]
    format: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

impl RegistrySettings {
    /// The URL may hold a user name and a password.
    pub fn at(url: &str) -> Self {
        Self { url: url.into(), username: None, password: None, token: None, tls: Tls::default() }
    }
}

impl RegistryClient {
    /// It does not connect yet.
    pub fn new(settings: RegistrySettings) -> Result<Self, Failure> {
        if settings.username.is_some() != settings.password.is_some()
            || (settings.username.is_some() && settings.token.is_some())
        {
            return Err(Failure::blocked("config", "give either username and password, or token"));
        }
        let registry = Self { client: http_client(&settings.tls, None, TIMEOUTS)?, settings };
        registry.url(&[]).map(|_| registry)
    }

    async fn document(&self, path: &[&str]) -> Result<Option<Document>, Failure> {
        let mut request = self
            .client
            .get(self.url(path)?)
            .header("accept", "application/vnd.schemaregistry.v1+json, application/json");
        if let Some(username) = &self.settings.username {
            request = request.basic_auth(username, self.settings.password.as_ref().map(Secret::expose));
        } else if let Some(token) = &self.settings.token {
            request = request.bearer_auth(token.expose());
        }
        let unreachable = |error| match request_failure(PEER, error) {
            failure if failure.code == "timeout" => Failure { fix: None, ..failure },
            failure => failure,
        };
        let (mut response, mut body) = (request.send().await.map_err(unreachable)?, Vec::new());
        read_body(&mut response, &mut body, MAX_RESPONSE_BYTES).await.map_err(unreachable)?;
        classify(response.status(), &body)
    }

    fn url(&self, path: &[&str]) -> Result<Url, Failure> {
        let invalid = || Failure::blocked("config", "url is not an HTTP URL").with_fix("write it as https://host:port");
        let url = Url::parse(self.settings.url.expose()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(invalid)?;
        url.path_segments_mut().map_err(|()| invalid())?.pop_if_empty().extend(path);
        Ok(url)
    }
}

#[async_trait]
impl SchemaRegistry for RegistryClient {
    async fn schema(&self, id: u32) -> Result<Option<Registered>, Failure> {
        let Some(root) = self.document(&["schemas", "ids", &id.to_string()]).await? else { return Ok(None) };
        let mut wanted = root.references.clone().unwrap_or_default();
        let (format, mut documents) = (root.format.clone(), vec![root]);
        while let Some(Reference { subject, version }) =
            wanted.get(documents.len() - 1).filter(|_| documents.len() <= MAX_REFERENCES)
        {
            // The schema is refused later, for the type that it then lacks.
            let Some(document) = self.document(&["subjects", subject, "versions", &version.to_string()]).await? else {
                break;
            };
            for reference in document.references.iter().flatten().take(MAX_REFERENCES) {
                if !wanted.contains(reference) {
                    wanted.push(reference.clone());
                }
            }
            documents.push(document);
        }
        let documents = documents.into_iter().map(|document| document.schema).collect();
        Ok(Some(Registered { format, documents }))
    }
}

fn classify(status: StatusCode, body: &[u8]) -> Result<Option<Document>, Failure> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Refusal {
        error_code: u32,
        message: String,
    }

    let answered = format!("{PEER} answered {status}");
    let wrong_url = |what: &str| {
        Failure::blocked("registry", format!("{answered}{what}"))
            .with_fix("check schema_registry.url; Apicurio's ends in /apis/ccompat/v7")
    };
    match status.as_u16() {
        200 => {
            serde_json::from_slice(body).map(Some).map_err(|_| wrong_url(", but not with a schema of at most 4 MiB"))
        }
        // A wrong URL is answered 404 too, and must not turn every record into a dead letter.
        404 => match serde_json::from_slice(body).unwrap_or_default() {
            Refusal { error_code: 40_401..=40_403, .. } => Ok(None),
            Refusal { error_code: 404, message } if message.starts_with("No content") => Ok(None),
            _ => Err(wrong_url("")),
        },
        401 | 403 => Err(Failure::blocked(code::CREDENTIALS, answered)
            .with_fix("check schema_registry's username and password, or its token")),
        408 | 429 | 500..=599 => Err(Failure::outage("registry", answered)),
        _ => Err(wrong_url("")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use deltafan_core::Class;

    #[test]
    fn only_the_registrys_own_404_means_an_unknown_id() {
        for (status, body, expected) in [
            (200, r#"{"schema":"\"int\"","references":null}"#, Ok(true)),
            (200, "<html>", Err(Class::Blocked)),
            (404, r#"{"error_code":40403,"message":"Schema 7 not found"}"#, Ok(false)),
            (404, r#"{"error_code":404,"message":"No content with id/hash 'contentId-7' was found."}"#, Ok(false)),
            (404, r#"{"error_code":404,"message":"HTTP 404 Not Found"}"#, Err(Class::Blocked)),
            (404, "<html>", Err(Class::Blocked)),
            (401, "", Err(Class::Blocked)),
            (302, "", Err(Class::Blocked)),
            (500, "", Err(Class::Outage)),
            (429, "", Err(Class::Outage)),
        ] {
            let result = classify(StatusCode::from_u16(status).unwrap(), body.as_bytes());
            assert_eq!(
                result.map(|found| found.is_some()).map_err(|failure| failure.class),
                expected,
                "{status} {body}"
            );
        }
    }
}
