//! The client's side of `amqps`.

use std::fmt::Display;

use deltafan_core::{Failure, Tls, code};
use lapin::tcp::{RustlsConnector, RustlsConnectorConfig};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// A connector that trusts `tls.ca_file` beside the system's authorities.
///
/// lapin could build one from the same files, but would report a bad file only on connecting, as an I/O error.
pub(crate) fn connector(tls: &Tls) -> Result<RustlsConnector, Failure> {
    let pem = tls.load()?;
    let mut config = RustlsConnectorConfig::new_with_platform_verifier();
    if let Some(ca) = &pem.ca {
        config.add_parsable_certificates(certificates("ca_file", ca)?);
    }
    match &pem.identity {
        Some((chain, key)) => {
            let key =
                PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| unusable("it holds no readable key"))?;
            config.connector_with_single_cert(certificates("cert_file", chain)?, key).map_err(unusable)
        }
        None => config.connector_with_no_client_auth().map_err(|error| {
            Failure::blocked(code::TLS, format!("cannot set up TLS: {error}"))
                .with_fix("install the system's certificate authorities, or set tls.ca_file")
        }),
    }
}

fn certificates(key: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let list = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    list.ok().filter(|list| !list.is_empty()).ok_or_else(|| {
        Failure::blocked(code::TLS, format!("tls.{key} holds no readable certificate"))
            .with_fix("point it at a PEM file with at least one")
    })
}

fn unusable(reason: impl Display) -> Failure {
    Failure::blocked(code::TLS, format!("cannot use tls.key_file: {reason}"))
        .with_fix("point it at the unencrypted key of tls.cert_file")
}
