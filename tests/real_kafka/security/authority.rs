//! A private certificate authority.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::support::unique_name;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// Its own certificate.
    pub file: PathBuf,
    folder: TempDir,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("ca.pem");
        fs::write(&file, issuer.pem()).unwrap();
        Self { issuer, file, folder }
    }

    /// A new file with a key and its certificate for this name.
    pub fn issue(&self, name: &str) -> PathBuf {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::new([name.to_owned()]).unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        let file = self.folder.path().join(unique_name());
        fs::write(&file, key.serialize_pem() + &certificate.pem()).unwrap();
        file
    }
}

/// The properties of a client that trusts `ca` and shows `identity`.
pub fn tls(ca: &Path, identity: Option<&Path>) -> String {
    let shown = identity.map(|file| format!("ssl.certificate.location = {file:?}\nssl.key.location = {file:?}"));
    format!("security.protocol = 'SSL'\nssl.ca.location = {ca:?}\n{}", shown.unwrap_or_default())
}
