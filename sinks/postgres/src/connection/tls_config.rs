//! Whose certificates a connection trusts, and which one it shows. The settings are looked up in libpq's order.

use std::env;
use std::path::Path;
use std::sync::Arc;

use deltafan_core::{Failure, Pem, code};
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use url::Url;

use crate::classify::handshake_failed;

/// The value of `sslrootcert` that stands for the system's authorities.
pub const SYSTEM: &str = "system";

/// A parameter of the URL, or else the environment variable that libpq reads in its place, such as `PGSSLKEY`.
pub fn parameter(url: &Url, name: &str) -> Option<String> {
    let given = url.query_pairs().filter(|(key, _)| key == name).last().map(|(_, value)| value.into_owned());
    given.or_else(|| env::var(format!("PG{}", name.to_uppercase())).ok()).filter(|value| !value.is_empty())
}

pub fn names_the_system(url: &Url) -> bool {
    parameter(url, "sslrootcert").is_some_and(|value| value == SYSTEM)
}

/// The authorities to trust instead of the system's, as PEM.
pub fn private_authorities(url: &Url, own: &Pem) -> Result<Option<String>, Failure> {
    if own.ca.is_some() {
        return Ok(own.ca.clone());
    }
    let in_home = || env::home_dir().map(|home| home.join(".postgresql/root.crt")).filter(|file| file.exists());
    match parameter(url, "sslrootcert") {
        Some(value) if value == SYSTEM => Ok(None),
        Some(value) => read("sslrootcert", value).map(Some),
        None => in_home().map(|file| read_file("sslrootcert", &file)).transpose(),
    }
}

/// Settings under which only `authorities` are trusted.
pub fn client_config(url: &Url, own: Pem, authorities: &str, checks_name: bool) -> Result<ClientConfig, Failure> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(authorities)? {
        roots.add(certificate).map_err(|error| handshake_failed(&error))?;
    }
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
    let verifier = verifier.map_err(|error| handshake_failed(&error))?;
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.map_err(|error| handshake_failed(&error))?;
    let config = if checks_name {
        config.with_webpki_verifier(verifier)
    } else {
        config.dangerous().with_custom_certificate_verifier(Arc::new(SkipHostnameCheck(verifier)))
    };

    let unusable = || handshake_failed(&"the client's certificate or key cannot be used");
    let (chain, key) = match (own.identity, parameter(url, "sslcert"), parameter(url, "sslkey")) {
        (Some(identity), ..) => identity,
        (None, Some(chain), Some(key)) => (read("sslcert", chain)?, read("sslkey", key)?),
        (None, None, None) => return Ok(config.with_no_client_auth()),
        _ => return Err(unusable()),
    };
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| unusable())?;
    config.with_client_auth_cert(certificates(&chain)?, key).map_err(|_| unusable())
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>();
    all.map_err(|_| handshake_failed(&"a certificate is not valid PEM"))
}

/// As in the driver, the value may be the PEM text itself.
fn read(name: &str, value: String) -> Result<String, Failure> {
    if value.contains("-----BEGIN ") { Ok(value) } else { read_file(name, Path::new(&value)) }
}

fn read_file(name: &str, file: &Path) -> Result<String, Failure> {
    std::fs::read_to_string(file).map_err(|error| {
        Failure::blocked(code::TLS, format!("cannot read {}: {error}", file.display()))
            .with_fix(format!("point {name} or PG{} at a readable PEM file", name.to_uppercase()))
    })
}

/// Verifies all but the host's name, which rustls checks last.
#[derive(Debug)]
struct SkipHostnameCheck(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for SkipHostnameCheck {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.0.verify_server_cert(certificate, intermediates, name, ocsp_response, now) {
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
