//! A client for schema registries: Confluent's and those with its API, and Apicurio's.

mod apicurio;
mod confluent;

use std::time::Duration;

use async_trait::async_trait;
use deltafan_core::{Failure, Secret, Tls, code};
use deltafan_debezium::{ApicurioIds, Registered, SchemaId, SchemaRegistry};
use deltafan_http::{Timeouts, http_client, read_body, request_failure};
use reqwest::{Client, StatusCode, Url};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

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
    url: Url,
}

impl RegistrySettings {
    /// The URL may hold a user name and a password.
    pub fn at(url: &str) -> Self {
        Self { url: url.into(), username: None, password: None, token: None, tls: Tls::default() }
    }

    /// Settles which ids the converters write, if only this URL tells.
    pub fn complete(&self, ids: &mut ApicurioIds) {
        if *ids == ApicurioIds::ByLength && ApicurioIds::is_version_3(self.url.expose()) {
            *ids = ApicurioIds::Content;
        }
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
        let url = Url::parse(settings.url.expose()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let invalid = || Failure::blocked("config", "url is not an HTTP URL").with_fix("write it as https://host:port");
        Ok(Self { client: http_client(&settings.tls, None, TIMEOUTS)?, url: url.ok_or_else(invalid)?, settings })
    }

    /// `None` if the registry says that it has nothing at this path below `base`.
    async fn text(&self, base: &Url, path: &[&str]) -> Result<Option<String>, Failure> {
        let mut url = base.clone();
        url.path_segments_mut().into_iter().for_each(|mut segments| _ = segments.pop_if_empty().extend(path));
        let mut request =
            self.client.get(url).header("accept", "application/vnd.schemaregistry.v1+json, application/json, */*");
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
        classify(response.status(), body)
    }

    async fn json<T: DeserializeOwned>(&self, base: &Url, path: &[&str]) -> Result<Option<T>, Failure> {
        let text = self.text(base, path).await?;
        text.map(|text| serde_json::from_str(&text).map_err(|_| not_a_schema())).transpose()
    }
}

#[async_trait]
impl SchemaRegistry for RegistryClient {
    async fn schema(&self, id: SchemaId) -> Result<Option<Registered>, Failure> {
        let (number, apicurio) = (id.to_string(), apicurio::Api::beside(self));
        match id {
            SchemaId::Global(_) => apicurio.schema("globalIds", &number).await,
            SchemaId::Content(_) if apicurio.is_configured => apicurio.schema("contentIds", &number).await,
            SchemaId::Content(_) => confluent::schema(self, "ids", &number).await,
            SchemaId::Guid(_) => confluent::schema(self, "guids", &number).await,
        }
    }
}

/// The name by which a schema refers to another, and where that is.
trait Reference: Clone + PartialEq {
    fn name(&self) -> &str;

    /// Its text, and its own references.
    async fn fetch(&self, registry: &RegistryClient) -> Result<Option<(String, Vec<Self>)>, Failure>;
}

/// The names and texts of all schemas that are referred to. One that is missing has its referrer refused later.
async fn follow<R: Reference>(registry: &RegistryClient, mut wanted: Vec<R>) -> Result<Vec<(String, String)>, Failure> {
    let mut found = Vec::new();
    while let Some(reference) = wanted.get(found.len()).filter(|_| found.len() < MAX_REFERENCES) {
        let Some((text, references)) = reference.fetch(registry).await? else { break };
        found.push((reference.name().to_owned(), text));
        for reference in references.into_iter().take(MAX_REFERENCES) {
            if !wanted.contains(&reference) {
                wanted.push(reference);
            }
        }
    }
    Ok(found)
}

fn wrong_url(answer: impl std::fmt::Display) -> Failure {
    Failure::blocked("registry", format!("{PEER} answered {answer}"))
        .with_fix("check schema_registry.url; Apicurio's ends in /apis/registry/v2 or /apis/ccompat/v7")
}

fn not_a_schema() -> Failure {
    wrong_url("200 OK, but not with a schema of at most 4 MiB")
}

fn classify(status: StatusCode, body: Vec<u8>) -> Result<Option<String>, Failure> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Refusal {
        error_code: u32,
        message: String,
    }

    let answered = format!("{PEER} answered {status}");
    match status.as_u16() {
        200 => String::from_utf8(body)
            .ok()
            .filter(|text| text.len() < MAX_RESPONSE_BYTES)
            .map(Some)
            .ok_or_else(not_a_schema),
        // A wrong URL is answered 404 too, and must not turn every record into a dead letter.
        404 => match serde_json::from_slice(&body).unwrap_or_default() {
            Refusal { error_code: 40_401..=40_403, .. } => Ok(None),
            // Apicurio's, as in "No artifact with ID".
            Refusal { error_code: 404, message } if message.starts_with("No ") => Ok(None),
            _ => Err(wrong_url(status)),
        },
        401 | 403 => Err(Failure::blocked(code::CREDENTIALS, answered)
            .with_fix("check schema_registry's username and password, or its token")),
        408 | 429 | 500..=599 => Err(Failure::outage("registry", answered)),
        _ => Err(wrong_url(status)),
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
            (404, r#"{"error_code":404,"message":"No artifact with ID '7' in group 'null' was found."}"#, Ok(false)),
            (404, r#"{"error_code":40403,"message":"Schema 7 not found"}"#, Ok(false)),
            (404, r#"{"error_code":404,"message":"No content with id/hash 'contentId-7' was found."}"#, Ok(false)),
            (404, r#"{"error_code":404,"message":"HTTP 404 Not Found"}"#, Err(Class::Blocked)),
            (404, "<html>", Err(Class::Blocked)),
            (401, "", Err(Class::Blocked)),
            (302, "", Err(Class::Blocked)),
            (500, "", Err(Class::Outage)),
            (429, "", Err(Class::Outage)),
        ] {
            let result = classify(StatusCode::from_u16(status).unwrap(), body.into());
            assert_eq!(
                result.map(|found| found.is_some()).map_err(|failure| failure.class),
                expected,
                "{status} {body}"
            );
        }
    }
}
