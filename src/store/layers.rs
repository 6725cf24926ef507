//! Layers: one compressed tar each in the store, named by the digest of the uncompressed stream.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::files;
use super::handle::Store;
use super::layout::{LAYER_SUFFIX, LAYERS};
use super::references::Kind;
use crate::base::digest::{Digest, Hashing};
use crate::base::{cancel, error, notice};
use crate::sandbox::host;

/// How often work is repeated because a layer has vanished.
const MAX_REPEATS: usize = 4;

/// The content of a reference that leads to a layer.
#[derive(Serialize, Deserialize)]
pub(super) struct LayerReference {
    pub layer: Digest,
}

#[derive(Debug, thiserror::Error)]
#[error("layer {0} is missing from the store or damaged")]
struct Vanished(Digest);

/// Returns whether `error` came from a layer that was found in the store and then could not be read.
pub fn has_vanished(error: &anyhow::Error) -> bool {
    error::find::<Vanished>(error).is_some()
}

/// Repeats `work` when a layer that it had found turns out to be gone, so that it gets made again.
pub fn again_if_vanished<T>(work: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 0..MAX_REPEATS {
        match work() {
            Err(error) if has_vanished(&error) => notice::say(format!("{}; making it again", error.root_cause())),
            other => return other,
        }
    }
    work()
}

impl Store {
    pub(super) fn layer_path(&self, digest: Digest) -> PathBuf {
        self.root.join(LAYERS).join(format!("{}{LAYER_SUFFIX}", digest.hex()))
    }

    /// Returns the layer that `key` leads to, if it is in the store, and leases it.
    pub fn find_layer(&self, kind: Kind, key: Digest) -> Option<Digest> {
        self.reference(kind, key)
            .map(|found: LayerReference| found.layer)
            .filter(|&layer| self.has_layer(layer))
    }

    /// Leases a layer, and returns whether it is in the store.
    pub fn has_layer(&self, digest: Digest) -> bool {
        self.leased(self.layer_path(digest)).exists()
    }

    /// Returns whether a layer is in the store, without leasing it. It may be gone the next moment.
    pub fn lists_layer(&self, digest: Digest) -> bool {
        self.layer_path(digest).exists()
    }

    /// Runs `work` while no other thread does so for the same `subject`.
    pub fn in_turn<T>(&self, subject: Digest, work: impl FnOnce() -> T) -> T {
        self.turns.take(subject, |_| work())
    }

    /// Returns the layer for `key`. If there is none yet, `make` writes its tar stream.
    ///
    /// Of two processes that make it at once, the first to publish wins. After repeated failures `make` is not called
    /// for a while; see [`crate::base::backoff`].
    pub fn layer(&self, kind: Kind, key: Digest, make: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Digest> {
        self.turns.take(key, |backoff| {
            if let Some(layer) = self.find_layer(kind, key) {
                return Ok(layer);
            }
            tracing::debug!("making a layer for {}/{}", kind.folder(), key.hex());
            let added = backoff.attempt(|| match self.add_layer(make) {
                // The caller makes the missing layer and comes back at once, so this does not count as a failure.
                Err(error) if has_vanished(&error) => Ok(Err(error)),
                other => other.map(Ok),
            })?;
            self.name_layer(kind, key, added?)
        })
    }

    /// Points `key` at `layer` unless it leads to another already, and returns the one that it leads to.
    pub fn name_layer(&self, kind: Kind, key: Digest, layer: Digest) -> Result<Digest> {
        // Asked first, so that a reference that another process publishes meanwhile is not taken for a dangling one.
        let had_reference = self.reference_path(kind, key).exists();
        if let Some(found) = self.find_layer(kind, key) {
            return Ok(found);
        }
        if had_reference {
            self.remove_reference(kind, key);
        }
        self.add_reference(kind, key, &LayerReference { layer })?;
        Ok(self.find_layer(kind, key).unwrap_or(layer))
    }

    /// Points `key` at `layer`, in place of any other. It is only a hint, so a failure does no harm.
    pub fn suggest_layer(&self, kind: Kind, key: Digest, layer: Digest) {
        self.remove_reference(kind, key);
        let _ = self.add_reference(kind, key, &LayerReference { layer });
    }

    /// Stores the tar stream that `make` writes as a layer that nothing names yet.
    pub fn add_layer(&self, make: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Digest> {
        let mut encoder = zstd::Encoder::new(self.stage()?, 3)?;
        // Sources hold each file twice, in the work tree and in git's pack, megabytes apart.
        encoder.long_distance_matching(true)?;
        encoder.window_log(25)?;
        encoder.multithread(host::cores().min(4) as u32)?;
        let mut out = BufWriter::with_capacity(1 << 17, Hashing::new(encoder));
        make(&mut out)?;
        let finish = || -> io::Result<Digest> {
            let (encoder, digest) = out.into_inner().map_err(io::IntoInnerError::into_error)?.finish();
            self.publish(encoder.finish()?, &self.layer_path(digest))?;
            Ok(digest)
        };
        finish().with_context(|| format!("cannot write to the store at {}", self.root.display()))
    }

    /// Checks a stored layer against its digest.
    pub fn verify(&self, digest: Digest) -> Result<()> {
        self.read_layer(digest, |_| Ok(()))
    }

    /// Hands `read` the layer's tar stream and then checks its digest. A damaged layer is removed from the store.
    pub fn read_layer(&self, digest: Digest, read: impl FnOnce(&mut dyn Read) -> io::Result<()>) -> Result<()> {
        let path = self.leased(self.layer_path(digest));
        match read_checked(&path, digest, read) {
            Ok(Some(result)) => result.with_context(|| format!("cannot unpack layer {digest}")),
            Err(error) if !files::is_gone(&error) => {
                Err(error).with_context(|| format!("cannot read {}", path.display()))
            }
            _ => bail!(Vanished(digest)),
        }
    }
}

/// Returns what `read` makes of the layer at `path`. If the file is damaged, removes it and returns `None`.
pub(super) fn read_checked<T>(
    path: &Path,
    digest: Digest,
    read: impl FnOnce(&mut dyn Read) -> T,
) -> io::Result<Option<T>> {
    let decoder = zstd::Decoder::new(std::fs::File::open(path)?)?;
    let mut archive = BufReader::with_capacity(1 << 17, Hashing::new(decoder));
    let result = read(&mut archive);
    cancel::check()?;
    // Read to the end even after a failure, to tell a damaged layer from a full disk.
    match io::copy(&mut archive, &mut io::sink()) {
        // A passing error of the file server is no reason to remove what may be the only copy.
        Err(error) if error.raw_os_error().is_some() => Err(error),
        Ok(_) if archive.into_inner().finish().1 == digest => Ok(Some(result)),
        _ => {
            tracing::debug!("removing the damaged {}", path.display());
            let _ = std::fs::remove_file(path);
            Ok(None)
        }
    }
}
