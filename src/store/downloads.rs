//! Blobs that are too large for memory, and are handled by their paths.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempPath};

use super::{Store, verify};
use crate::base::digest::Digest;

/// A download under way. Dropped, it is left for whoever next asks for the same key, in any process.
pub struct Partial {
    staged: Option<TempPath>,
    resting_place: PathBuf,
}

impl Partial {
    pub fn path(&self) -> &Path {
        self.staged.as_ref().expect("only taken at the end")
    }

    pub fn discard(mut self) {
        self.staged.take();
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        if let Some(staged) = self
            .staged
            .take()
            .filter(|staged| staged.metadata().is_ok_and(|it| it.len() > 0))
        {
            let _ = std::fs::rename(&staged, &self.resting_place);
        }
    }
}

impl Store {
    /// Empty, or as an earlier try left it.
    pub fn partial(&self, key: Digest) -> Result<Partial> {
        let resting_place = self.staging()?.join(format!("{}.partial", key.hex()));
        let staged = self.stage()?.into_temp_path();
        // Only one process can take it.
        let _ = std::fs::rename(&resting_place, &staged);
        Ok(Partial {
            staged: Some(staged),
            resting_place,
        })
    }

    /// Reads all of it. A damaged one is removed.
    pub fn has_intact_blob(&self, digest: Digest) -> bool {
        verify::check_blob(&self.blob_path(digest), digest).unwrap_or(false)
    }

    /// `fetch` completes the file that it is given, verifies it and returns its digest. What it has written when it
    /// fails is given to the next call with this `key`, in any process.
    pub fn download_blob(&self, key: Digest, fetch: impl FnOnce(&Path) -> Result<Digest>) -> Result<Digest> {
        let mut partial = self.partial(key)?;
        let digest = fetch(partial.path())?;
        let (path, staged) = (self.blob_path(digest), partial.staged.take().expect("only taken here"));
        let staged = NamedTempFile::from_parts(fs_err::File::open(&staged)?.into_file(), staged);
        self.publish(staged, &path)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(digest)
    }
}
