//! Reads a connector from Kafka Connect's REST API.

use std::collections::BTreeMap;
use std::time::Duration;

use deltafan_core::{Failure, Tls, code};
use deltafan_http::{Timeouts, http_client, read_body, request_failure};
use reqwest::{Client, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Connector, Definition};

const PEER: &str = "Kafka Connect";
const TIMEOUTS: Timeouts = Timeouts { connect: Duration::from_secs(5), request: Duration::from_secs(15) };
const MAX_RESPONSE_BYTES: usize = 16 << 20;
const WRONG_URL: &str = "give --connect the address of Connect's REST API, such as http://localhost:8083";

/// It has no `Debug`, as its URL may hold a password.
pub struct Connect {
    client: Client,
    url: Url,
}

#[derive(Deserialize)]
struct Expanded {
    info: Info,
}

#[derive(Deserialize)]
struct Info {
    config: BTreeMap<String, Option<String>>,
}

#[derive(Deserialize)]
struct ActiveTopics {
    topics: Vec<String>,
}

impl Connect {
    /// It does not connect yet. A user name and a password in the URL are sent as basic authentication.
    pub fn new(url: &str) -> Result<Self, Failure> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Failure::blocked("usage", "--connect is not an HTTP URL").with_fix(WRONG_URL))?;
        Ok(Self { client: http_client(&Tls::default(), None, TIMEOUTS)?, url })
    }

    /// The address without its credentials, to be shown.
    pub fn address(&self) -> String {
        let user = if self.url.username().is_empty() { "" } else { "USER:PASSWORD@" };
        let origin = self.url.origin().ascii_serialization().replacen("://", &format!("://{user}"), 1);
        format!("{origin}{}", self.url.path().trim_end_matches('/'))
    }

    /// The named Debezium source connector, or the only one. A failure of the code `usage` lists the choices.
    pub async fn connector(&self, name: Option<&str>) -> Result<Connector, Failure> {
        let connector = self.choose(name).await?;
        Ok(Connector { written: self.written_topics(&connector.name).await, ..connector })
    }

    async fn choose(&self, name: Option<&str>) -> Result<Connector, Failure> {
        let all: BTreeMap<String, Expanded> = self.get(&["connectors"], Some("expand=info")).await?;
        let connector = |(name, Expanded { info }): (String, Expanded)| {
            let settings = info.config.into_iter().filter_map(|(key, value)| Some((key, value?)));
            Connector { name, definition: Definition::new(settings.collect()), written: Vec::new() }
        };
        let mut sources: Vec<_> =
            all.into_iter().map(connector).filter(|connector| connector.definition.database_kind().is_some()).collect();
        let problem = match (name, sources.iter().position(|source| Some(source.name.as_str()) == name)) {
            (_, Some(index)) => return Ok(sources.swap_remove(index)),
            (None, _) if sources.len() == 1 => return Ok(sources.swap_remove(0)),
            _ if sources.is_empty() => {
                return Err(Failure::blocked("connect", format!("{PEER} has no Debezium source connector"))
                    .with_fix("create one first, or leave out --connect"));
            }
            (None, _) => format!("{PEER} has several Debezium source connectors"),
            (Some(name), _) => format!("{PEER} has no Debezium source connector {name:?}"),
        };
        let choices: Vec<_> = sources.iter().map(|source| source.name.as_str()).collect();
        Err(Failure::blocked("usage", problem).with_fix(format!("give --connector one of: {}", choices.join(", "))))
    }

    /// A worker need not keep track of them, and then there are none.
    async fn written_topics(&self, name: &str) -> Vec<String> {
        let answer = self.get::<BTreeMap<String, ActiveTopics>>(&["connectors", name, "topics"], None).await;
        answer.unwrap_or_default().into_values().flat_map(|written| written.topics).collect()
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str], query: Option<&str>) -> Result<T, Failure> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url.set_query(query);
        let request = self.client.get(url).header("accept", "application/json");
        let (mut response, mut body) = (request.send().await.map_err(unanswered)?, Vec::new());
        read_body(&mut response, &mut body, MAX_RESPONSE_BYTES).await.map_err(unanswered)?;
        // The body is never quoted, as it may hold the connectors' passwords.
        let answered = format!("{} answered {}", self.address(), response.status());
        match response.status().as_u16() {
            200 => serde_json::from_slice(&body).map_err(|_| {
                Failure::blocked("connect", format!("{answered}, but not as {PEER} 2.3 or later")).with_fix(WRONG_URL)
            }),
            401 | 403 => Err(Failure::blocked(code::CREDENTIALS, answered)
                .with_fix("give --connect a login that may read connectors, as http://USER:PASSWORD@host:8083")),
            409 | 500.. => {
                Err(Failure::outage("connect", answered).with_fix("try again once its workers have settled"))
            }
            _ => Err(Failure::blocked("connect", answered).with_fix(WRONG_URL)),
        }
    }
}

/// The usual fixes name keys of a sink, which do not apply here.
fn unanswered(error: reqwest::Error) -> Failure {
    match request_failure(PEER, error) {
        failure if failure.code == code::TLS => {
            failure.with_fix("check the URL's scheme and host; SSL_CERT_FILE can name a private authority")
        }
        failure if failure.code == "timeout" => failure.with_fix("try again, or look at its log"),
        failure => failure.with_fix(format!("check that it runs, and {WRONG_URL}")),
    }
}
