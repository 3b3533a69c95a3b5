//! The flags with which `init` and `check` name a running connector.

use deltafan_core::Failure;

use super::Error;
use crate::config::ConfigError;
use crate::connector::{Connect, Connector};

#[derive(clap::Args)]
pub struct Flags {
    /// Read the connector from Kafka Connect's REST API, such as http://localhost:8083; a login may be in the URL
    #[arg(long, value_name = "URL")]
    #[allow(rustdoc::bare_urls, reason = "it is the flag's help")]
    connect: Option<String>,
    /// Which connector to read, if there are several
    #[arg(long, value_name = "NAME", requires = "connect")]
    connector: Option<String>,
}

impl Flags {
    pub async fn fetch(&self) -> Result<Option<(Connect, Connector)>, Error> {
        let Some(url) = &self.connect else { return Ok(None) };
        let error = |failure: Failure| match failure.code {
            "usage" => Error::Config(ConfigError::new(failure.to_string())),
            _ => failure.into(),
        };
        let connect = Connect::new(url).map_err(error)?;
        let connector = connect.connector(self.connector.as_deref()).await.map_err(error)?;
        Ok(Some((connect, connector)))
    }
}
