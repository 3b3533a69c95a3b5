//! A sink's `tls` table.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Failure, code};

/// PEM files for verifying a server and for proving who we are. Verification cannot be turned off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// Certificate authorities to trust.
    pub ca_file: Option<PathBuf>,
    /// The client's certificate chain.
    pub cert_file: Option<PathBuf>,
    /// The client's private key.
    pub key_file: Option<PathBuf>,
}

/// The contents of the files that a [`Tls`] names.
#[derive(Clone, Default)]
pub struct Pem {
    /// Certificate authorities to trust.
    pub ca: Option<String>,
    /// The client's certificate chain and private key.
    pub identity: Option<(String, String)>,
}

impl Tls {
    /// Reads the files.
    pub fn load(&self) -> Result<Pem, Failure> {
        let identity = match (&self.cert_file, &self.key_file) {
            (Some(cert), Some(key)) => Some((read("cert_file", cert)?, read("key_file", key)?)),
            (None, None) => None,
            _ => {
                return Err(Failure::blocked(code::TLS, "a client certificate needs tls.cert_file and tls.key_file")
                    .with_fix("set both, or neither"));
            }
        };
        Ok(Pem { ca: self.ca_file.as_deref().map(|path| read("ca_file", path)).transpose()?, identity })
    }
}

fn read(key: &str, path: &Path) -> Result<String, Failure> {
    let problem = match std::fs::read_to_string(path) {
        Ok(text) if text.contains("-----BEGIN ") => return Ok(text),
        Ok(_) => "it is not in PEM format".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Failure::blocked(code::TLS, format!("cannot read {}: {problem}", path.display()))
        .with_fix(format!("point tls.{key} at a readable PEM file")))
}
