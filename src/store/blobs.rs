//! Blobs: downloaded files, named by their digests. Large ones are handled by path, and their downloads resume.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempPath};

use super::handle::Store;
use super::layout::BLOBS;
use crate::base::digest::Digest;

/// A download under way. When dropped, it is left for whoever next asks for the same key, in any process.
pub struct Partial {
    /// `None` only once the download has been published or discarded.
    staged: Option<TempPath>,
    /// Where the file waits between two tries.
    parked: PathBuf,
}

impl Partial {
    pub fn path(&self) -> &Path {
        self.staged.as_ref().expect("only `into_staged` takes it")
    }

    /// Removes what has been downloaded, so that the next try starts from the beginning.
    pub fn discard(self) {
        drop(self.into_staged());
    }

    fn into_staged(mut self) -> TempPath {
        self.staged.take().expect("only `into_staged` takes it")
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        if let Some(staged) = &self.staged
            && staged.metadata().is_ok_and(|metadata| metadata.len() > 0)
        {
            let _ = std::fs::rename(staged, &self.parked);
        }
    }
}

impl Store {
    /// Returns a blob's bytes. One that is missing or damaged is fetched again; `fetch` must verify what it returns.
    pub fn blob(&self, digest: Digest, fetch: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let path = self.blob_path(digest);
        if let Ok(bytes) = std::fs::read(&path) {
            if Digest::of(&bytes) == digest {
                return Ok(bytes);
            }
            tracing::debug!("blob {digest} is damaged");
            let _ = std::fs::remove_file(&path);
        }
        let bytes = fetch()?;
        self.write_new(&path, &bytes)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(bytes)
    }

    pub fn has_blob(&self, digest: Digest) -> bool {
        self.blob_path(digest).exists()
    }

    /// Reads a whole blob, and returns whether it matches its digest. A damaged one is removed.
    pub fn has_intact_blob(&self, digest: Digest) -> bool {
        check(&self.blob_path(digest), digest).unwrap_or(false)
    }

    pub fn blob_path(&self, digest: Digest) -> PathBuf {
        self.leased(self.root.join(BLOBS).join(digest.hex()))
    }

    /// Returns the download for `key`: empty, or as an earlier try left it.
    pub fn partial(&self, key: Digest) -> Result<Partial> {
        let parked = self.staging()?.join(format!("{}.partial", key.hex()));
        let staged = self.stage()?.into_temp_path();
        // Only one process can win this rename.
        let _ = std::fs::rename(&parked, &staged);
        Ok(Partial {
            staged: Some(staged),
            parked,
        })
    }

    /// Stores a download as a blob. `fetch` completes the file that it is given, verifies it and returns its digest.
    ///
    /// What `fetch` has written when it fails is given to the next call with this `key`, in any process.
    pub fn download_blob(&self, key: Digest, fetch: impl FnOnce(&Path) -> Result<Digest>) -> Result<Digest> {
        let partial = self.partial(key)?;
        let digest = fetch(partial.path())?;
        let staged = partial.into_staged();
        let file = fs_err::File::open(&staged)?.into_file();
        let path = self.blob_path(digest);
        self.publish(NamedTempFile::from_parts(file, staged), &path)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(digest)
    }
}

/// Returns whether the file at `path` has this digest, and removes it if not.
pub(super) fn check(path: &Path, digest: Digest) -> io::Result<bool> {
    let is_intact = Digest::of_reader(File::open(path)?)? == digest;
    if !is_intact {
        let _ = std::fs::remove_file(path);
    }
    Ok(is_intact)
}
