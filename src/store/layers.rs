//! Layers: one compressed tar each in the store, named by the digest of the uncompressed stream.

use std::fmt;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::{Kind, LAYERS, Store, is_gone};
use crate::base::digest::{Digest, Hashing};
use crate::base::notice;
use crate::sandbox::host;
use crate::tree::{self, Unpack};

pub(super) const SUFFIX: &str = ".tar.zst";
/// Below an unpacked layer's directory: its files, and their tally when they were new.
const FILES: &str = "files";
const TALLY: &str = "tally.json";
/// Cleaners of temporary directories go by days, so a tally checked this recently still holds.
const TALLY_HOLDS: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
pub(super) struct LayerReference {
    pub layer: Digest,
}

#[derive(Debug)]
struct Vanished(Digest);

impl fmt::Display for Vanished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "layer {} is missing from the store or damaged", self.0)
    }
}

impl std::error::Error for Vanished {}

pub fn has_vanished(error: &anyhow::Error) -> bool {
    crate::base::error::find::<Vanished>(error).is_some()
}

/// Repeats `work` when a layer that it had found turns out to be gone, so that it gets made again.
pub fn again_if_vanished<T>(work: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 0..4 {
        match work() {
            Err(error) if has_vanished(&error) => notice::say(format!("{}; making it again", error.root_cause())),
            other => return other,
        }
    }
    work()
}

impl Store {
    pub(super) fn layer_path(&self, digest: Digest) -> PathBuf {
        self.root.join(LAYERS).join(format!("{}{SUFFIX}", digest.hex()))
    }

    pub fn find_layer(&self, kind: Kind, key: Digest) -> Option<Digest> {
        self.reference(kind, key)
            .map(|found: LayerReference| found.layer)
            .filter(|&layer| self.has_layer(layer))
    }

    pub fn has_layer(&self, digest: Digest) -> bool {
        self.held(self.layer_path(digest)).exists()
    }

    /// Like [`Self::has_layer`], but it may be gone the next moment.
    pub fn lists_layer(&self, digest: Digest) -> bool {
        self.layer_path(digest).exists()
    }

    /// Runs `work` while no other thread does so for the same `subject`.
    pub fn in_turn<T>(&self, subject: Digest, work: impl FnOnce() -> T) -> T {
        self.turns.take(subject, |_| work())
    }

    /// The layer for `key`, for which `make` writes a tar stream if there is none yet. The first published wins.
    pub fn layer(&self, kind: Kind, key: Digest, make: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Digest> {
        self.turns.take(key, |backoff| {
            if let Some(layer) = self.find_layer(kind, key) {
                return Ok(layer);
            }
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
        let was_named = self.reference_path(kind, key).exists();
        if let Some(found) = self.find_layer(kind, key) {
            return Ok(found);
        }
        if was_named {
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

    fn add_layer(&self, make: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Digest> {
        let mut encoder = zstd::Encoder::new(self.stage()?, 3)?;
        // Sources hold each file twice, in the work tree and in git's pack, megabytes apart.
        encoder.long_distance_matching(true)?;
        encoder.window_log(25)?;
        encoder.multithread(host::cores().min(4) as u32)?;
        let mut out = BufWriter::with_capacity(1 << 17, Hashing::new(encoder));
        make(&mut out)?;
        let finish = || {
            let (encoder, digest) = out.into_inner().map_err(io::IntoInnerError::into_error)?.finish();
            self.publish(encoder.finish()?, &self.layer_path(digest))
                .map(|()| digest)
        };
        finish().with_context(|| format!("cannot write to the store at {}", self.root.display()))
    }

    /// The layer's files in scratch, unpacked and verified if they are not there yet. They must not be changed.
    pub fn unpacked(&self, digest: Digest) -> Result<PathBuf> {
        self.unpacked_as_of(digest, TALLY_HOLDS)
    }

    /// Counts an unpacked layer's files now, and unpacks it again if they have changed.
    pub fn recount(&self, digest: Digest) -> Result<()> {
        self.unpacked_as_of(digest, Duration::ZERO).map(drop)
    }

    fn unpacked_as_of(&self, digest: Digest, tally_holds: Duration) -> Result<PathBuf> {
        let is_whole = |home: &Path| is_whole(home, tally_holds);
        let home = self.scratch()?.held_layer(digest);
        if is_whole(&home) {
            return Ok(home.join(FILES));
        }
        self.in_turn(digest, || {
            if is_whole(&home) {
                return anyhow::Ok(());
            }
            let staged = self.temporary_directory()?;
            // Another process may have finished it since; only a damaged one is moved aside.
            if home.exists() && !is_whole(&home) {
                fs_err::rename(&home, staged.path().join("damaged"))?;
            }
            let fresh = staged.path().join("layer");
            self.unpack_into(digest, &fresh)?;
            if let Err(error) = fs_err::rename(&fresh, &home)
                && !is_whole(&home)
            {
                return Err(error.into());
            }
            Ok(())
        })?;
        Ok(home.join(FILES))
    }

    fn unpack_into(&self, digest: Digest, home: &Path) -> Result<()> {
        let files = home.join(FILES);
        fs_err::create_dir_all(&files)?;
        fs_err::set_permissions(&files, PermissionsExt::from_mode(0o755))?;
        let owner = host::sandbox_owner();
        std::os::unix::fs::chown(&files, owner, owner)?;
        let options = Unpack {
            owner,
            whiteouts: true,
            ..Unpack::default()
        };
        self.read_layer(digest, |archive| {
            tree::unpack(archive, tree::open_root(&files)?, &options)
        })?;
        Ok(fs_err::write(home.join(TALLY), serde_json::to_vec(&tally(&files)?)?)?)
    }

    /// Checks a stored layer against its digest.
    pub fn verify(&self, digest: Digest) -> Result<()> {
        self.read_layer(digest, |_| Ok(()))
    }

    /// Hands `read` the layer's tar stream and then checks its digest. A damaged layer is removed from the store.
    pub fn read_layer(&self, digest: Digest, read: impl FnOnce(&mut dyn Read) -> io::Result<()>) -> Result<()> {
        let path = self.held(self.layer_path(digest));
        match read_checked(&path, digest, read) {
            Ok(Some(result)) => result.with_context(|| format!("cannot unpack layer {digest}")),
            Err(error) if !is_gone(&error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
            _ => bail!(Vanished(digest)),
        }
    }
}

/// What `read` makes of the layer in the file at `path`; or `None` if the file was damaged, and is now removed.
pub(super) fn read_checked<T>(
    path: &Path,
    digest: Digest,
    read: impl FnOnce(&mut dyn Read) -> T,
) -> io::Result<Option<T>> {
    let decoder = zstd::Decoder::new(std::fs::File::open(path)?)?;
    let mut archive = io::BufReader::with_capacity(1 << 17, Hashing::new(decoder));
    let result = read(&mut archive);
    crate::base::cancel::check()?;
    // Read to the end even after a failure, to tell a damaged layer from a full disk.
    match io::copy(&mut archive, &mut io::sink()) {
        // A file server's bad moment is no reason to remove what may be the only copy.
        Err(error) if error.raw_os_error().is_some() => Err(error),
        Ok(_) if archive.into_inner().finish().1 == digest => Ok(Some(result)),
        _ => {
            let _ = std::fs::remove_file(path);
            Ok(None)
        }
    }
}

/// A header that a cleaner took from a toolchain would fail every build, and pass for the patch's doing.
fn is_whole(home: &Path, tally_holds: Duration) -> bool {
    let path = home.join(TALLY);
    let Ok(checked) = path.metadata().and_then(|metadata| metadata.modified()) else {
        return false;
    };
    // A crash can lose what was never flushed, so a check from before the last boot does not count either.
    let uptime = Duration::from_secs(rustix::system::sysinfo().uptime as u64);
    if checked.elapsed().is_ok_and(|age| age < tally_holds.min(uptime)) {
        return true;
    }
    let recorded = std::fs::read(&path)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok());
    recorded.is_some()
        && recorded == tally(&home.join(FILES)).ok()
        && std::fs::File::open(&path)
            .and_then(|file| file.set_modified(std::time::SystemTime::now()))
            .is_ok()
}

/// A sum over the names below `dir`, and the bytes in its files.
fn tally(dir: &Path) -> io::Result<(u64, u64)> {
    let (mut entries, mut bytes) = (0, 0);
    for entry in fs_err::read_dir(dir)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        let below = if metadata.is_dir() {
            tally(&entry.path())?
        } else {
            (0, metadata.len())
        };
        (entries, bytes) = (
            entries + u64::from(crc32fast::hash(entry.file_name().as_encoded_bytes())) + below.0,
            bytes + below.1,
        );
    }
    Ok((entries, bytes))
}
