//! Asks running processes for their sinks' states.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::{Client, Url};
use serde::Serialize;

use crate::admin::status::{ErrorStatus, PipelineStatus, SinkStatus};
use crate::config::Config;

/// A listener answers within about two seconds, even without Kafka.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Where a listener's routes begin.
#[derive(Clone)]
pub struct Address(Url);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let scheme = if text.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{}/", text.trim_end_matches('/'))).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self).ok_or("give host:port or a URL, such as http://10.0.0.7:9464")
    }
}

impl Address {
    /// A listener on every interface is reached through loopback.
    fn of_listener(listen: &str) -> Option<Self> {
        match listen.parse::<SocketAddr>() {
            Ok(mut socket) if socket.ip().is_unspecified() => {
                socket.set_ip(if socket.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
                socket.to_string().parse().ok()
            }
            _ => listen.parse().ok(),
        }
    }
}

#[derive(Serialize)]
pub struct Process {
    /// Without any login.
    pub url: String,
    /// Why it gave no report.
    pub error: Option<String>,
    /// Why its last reload changed nothing.
    pub reload: Option<ErrorStatus>,
    #[serde(skip)]
    sinks: Vec<SinkStatus>,
}

impl Process {
    pub fn sink(&self, name: &str) -> Option<&SinkStatus> {
        self.sinks.iter().find(|sink| sink.name == name)
    }
}

/// Asks the given listeners, or else the configuration's own.
pub async fn ask(config: &Config, mut addresses: Vec<Address>) -> Vec<Process> {
    if addresses.is_empty() {
        addresses.extend(config.admin.listen.as_deref().and_then(Address::of_listener));
    }
    let process = async |Address(base): Address| {
        let url = format!("{}{}", base.origin().ascii_serialization(), base.path());
        match fetch(&base, &config.name).await {
            Ok(PipelineStatus { sinks, reload, .. }) => Process { url, error: None, reload, sinks },
            Err(why) => Process { url, error: Some(why), reload: None, sinks: Vec::new() },
        }
    };
    join_all(addresses.into_iter().map(process)).await
}

async fn fetch(base: &Url, pipeline: &str) -> Result<PipelineStatus, String> {
    let url = base.join("api/status").map_err(|error| error.to_string())?;
    let report = async {
        let client = Client::builder().no_proxy().timeout(TIMEOUT).build()?;
        client.get(url).send().await?.error_for_status()?.json::<PipelineStatus>().await
    };
    match report.await {
        Ok(report) if report.pipeline == pipeline => Ok(report),
        Ok(report) => Err(format!("it runs another pipeline, {:?}", report.pipeline)),
        Err(error) if error.is_timeout() => Err("it does not answer in time".into()),
        Err(error) if error.is_connect() => Err("no connection can be made".into()),
        Err(error) => Err(match error.status() {
            Some(status) => format!("it answers {status}"),
            None => "what answers is not deltafan's admin listener".into(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listeners_address_becomes_one_to_call() {
        for (listen, url) in [
            ("0.0.0.0:9464", "http://127.0.0.1:9464/"),
            ("[::]:9464", "http://[::1]:9464/"),
            ("localhost:9464", "http://localhost:9464/"),
            ("https://ops.test/payments", "https://ops.test/payments/"),
        ] {
            assert_eq!(Address::of_listener(listen).unwrap().0.as_str(), url);
        }
        assert!("ftp://ops.test".parse::<Address>().is_err());
    }
}
