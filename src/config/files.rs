//! The files that a part of the configuration was read from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// Files of secrets and certificates, each with a digest of what it held when the configuration was loaded.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SecretFiles(pub(super) BTreeMap<PathBuf, Option<[u8; 32]>>);

impl SecretFiles {
    /// It has to come before the file is used, so that a change in between counts as a change.
    pub(super) fn add(&mut self, path: &str) {
        self.0.entry(path.into()).or_insert_with_key(|path| digest(path));
    }

    pub fn have_changed(&self) -> bool {
        self.0.iter().any(|(path, known)| digest(path) != *known)
    }
}

/// A pipe can be read only once, and is left to whoever needs its text.
fn digest(path: &Path) -> Option<[u8; 32]> {
    let bytes = path.is_file().then(|| std::fs::read(path))?.ok()?;
    Some(Sha256::digest(bytes).into())
}
