//! A private certificate authority.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::{NamedTempFile, TempDir};

/// Issues certificates as PEM files, which go when it is dropped.
pub struct CertificateAuthority {
    /// Its own certificate.
    pub file: PathBuf,
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl CertificateAuthority {
    /// One that nobody trusts yet.
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let folder = TempDir::new().unwrap();
        Self { file: new_file(folder.path(), &issuer.pem()), issuer, folder }
    }

    /// A new certificate for this name, and its key.
    pub fn issue(&self, name: &str) -> (PathBuf, PathBuf) {
        let (certificate, key) = self.sign(name);
        (new_file(self.folder.path(), &certificate), new_file(self.folder.path(), &key))
    }

    /// The same in one file, with the key first.
    pub fn issue_bundle(&self, name: &str) -> PathBuf {
        let (certificate, key) = self.sign(name);
        new_file(self.folder.path(), &(key + &certificate))
    }

    fn sign(&self, name: &str) -> (String, String) {
        let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        (params.signed_by(&key, &self.issuer).unwrap().pem(), key.serialize_pem())
    }
}

fn new_file(folder: &Path, text: &str) -> PathBuf {
    let (_, path) = NamedTempFile::new_in(folder).unwrap().keep().unwrap();
    fs::write(&path, text).unwrap();
    path
}
