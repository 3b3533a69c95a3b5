//! The files that a part of the configuration was read from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// Files, such as those of secrets and certificates, each with a digest of what it held when the configuration was
/// loaded.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct FileDigests(pub(super) BTreeMap<PathBuf, Option<[u8; 32]>>);

impl FileDigests {
    /// It has to come before the file is used, so that a change in between counts as a change.
    pub(super) fn add(&mut self, path: impl Into<PathBuf>) {
        self.0.entry(path.into()).or_insert_with_key(|path| digest(path));
    }

    /// The same files, with what they hold now.
    pub fn reread(&self) -> Self {
        Self(self.0.keys().map(|path| (path.clone(), digest(path))).collect())
    }
}

impl<'a> FromIterator<&'a Self> for FileDigests {
    fn from_iter<I: IntoIterator<Item = &'a Self>>(parts: I) -> Self {
        Self(parts.into_iter().flat_map(|part| part.0.clone()).collect())
    }
}

/// A pipe can be read only once, and is left to whoever needs its text.
fn digest(path: &Path) -> Option<[u8; 32]> {
    let bytes = path.is_file().then(|| std::fs::read(path))?.ok()?;
    Some(Sha256::digest(bytes).into())
}
