//! Unpacking layers into scratch, and repairing those that have been damaged there.
//!
//! A cleaner of temporary files can take a header from a toolchain, and a power loss can leave a file with the right
//! size and the wrong bytes. Either would pass for the doing of a patch. So a layer's contents are checked once after
//! each boot, and again whenever its inodes show that something has written to it.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{CWD, RenameFlags};
use serde::{Deserialize, Serialize};

use super::fingerprint::{self, Fingerprint};
use super::handle::Store;
use super::{files, layout};
use crate::base::digest::Digest;
use crate::base::{cancel, notice, text};
use crate::sandbox::host;
use crate::tree::{self, Unpack};

/// Cleaners of temporary files go by days, so a layer that was checked this recently is used without a check.
const CHECK_LASTS: Duration = Duration::from_secs(3600);

impl Store {
    /// Returns the folder in scratch that holds a layer's files, unpacking them if need be. They must not be changed.
    pub fn unpacked(&self, digest: Digest) -> Result<PathBuf> {
        let layer = UnpackedLayer(self.scratch()?.leased_layer(digest));
        if !layer.was_checked_recently() {
            self.ensure_intact(digest, &layer)?;
        }
        Ok(layer.files())
    }

    /// Checks an unpacked layer of any kind now, and repairs it if it is damaged.
    ///
    /// A repair gives the folder of [`Self::unpacked`] a new inode. An untouched layer costs one `stat` for each file.
    pub fn recount(&self, digest: Digest) -> Result<()> {
        let layer = UnpackedLayer(self.scratch()?.leased_layer(digest));
        self.ensure_intact(digest, &layer)
    }

    fn ensure_intact(&self, digest: Digest, layer: &UnpackedLayer) -> Result<()> {
        if layer.is_unchanged() {
            return Ok(());
        }
        self.in_turn(digest, || {
            // Another thread may have done the work while this one waited.
            if layer.is_unchanged() || layer.has_its_contents() {
                return Ok(());
            }
            // Even if the repair fails, nobody may go on trusting an earlier check.
            let _ = tree::remove(&layer.stamps());
            self.unpack_over(digest, layer)
        })
    }

    fn unpack_over(&self, digest: Digest, layer: &UnpackedLayer) -> Result<()> {
        tracing::debug!("unpacking layer {digest}");
        let staging = self.temporary_directory()?;
        let fresh = UnpackedLayer(staging.path().join("fresh"));
        self.unpack_into(digest, &fresh.files())?;
        let found = fingerprint::of_contents(&fresh.files())
            .with_context(|| format!("cannot read layer {digest} after unpacking it"))?;
        fresh.write_expected(found.contents)?;
        fresh.write_stamp(&found);
        if tree::rename_unless_taken(&fresh.0, &layer.0)? {
            return Ok(());
        }
        // Sandboxes may be using the copy that is there, so it stays if it is right. Another process may have just
        // unpacked it, or it may only lack its digest, as those of release 0.1.0 do.
        if layer.has_contents(found.contents) {
            return Ok(layer.write_expected(found.contents)?);
        }
        // A check that was interrupted has shown no damage.
        cancel::check()?;
        notice::say(format!("layer {digest} was damaged in scratch, and is unpacked again"));
        Ok(replace(&layer.0, &fresh.0, &staging.path().join("damaged"))?)
    }

    fn unpack_into(&self, digest: Digest, folder: &Path) -> Result<()> {
        fs_err::create_dir_all(folder)?;
        fs_err::set_permissions(folder, Permissions::from_mode(0o755))?;
        let owner = host::sandbox_owner();
        std::os::unix::fs::chown(folder, owner, owner)?;
        let options = Unpack {
            owner,
            whiteouts: true,
            ..Unpack::default()
        };
        self.read_layer(digest, |archive| {
            tree::unpack(archive, tree::open_root(folder)?, &options)
        })
    }
}

/// Puts the directory `new` in the place of `old`, with no gap if the file system can exchange them.
fn replace(old: &Path, new: &Path, aside: &Path) -> io::Result<()> {
    if rustix::fs::renameat_with(CWD, old, CWD, new, RenameFlags::EXCHANGE).is_ok() {
        return Ok(());
    }
    let _ = fs_err::rename(old, aside);
    // Another process may fill the gap with its own fresh copy.
    if tree::rename_unless_taken(new, old)? || aside.exists() {
        return Ok(());
    }
    Err(io::Error::other(format!("cannot move {} aside", old.display())))
}

/// A layer's folder in scratch, which need not exist.
struct UnpackedLayer(PathBuf);

/// Says that a layer's contents were read and found right. The file's time is that of the last check of any kind.
#[derive(Serialize, Deserialize)]
struct Stamp {
    boot: String,
    inodes: Digest,
}

impl UnpackedLayer {
    fn files(&self) -> PathBuf {
        self.0.join("files")
    }

    /// Returns the file that holds the digest of the contents as they were unpacked.
    fn expected(&self) -> PathBuf {
        self.0.join("contents")
    }

    fn stamps(&self) -> PathBuf {
        self.0.join("verified")
    }

    /// Returns the file of this node's [`Stamp`]. Nodes that share scratch each have their own boots.
    fn stamp(&self) -> PathBuf {
        self.stamps().join(layout::node_name())
    }

    /// Reads the stamp, if it is of this boot. A crash loses unflushed data and leaves no sign of that in the inodes.
    fn read_stamp(&self) -> Option<Stamp> {
        let stamp: Stamp = serde_json::from_slice(&std::fs::read(self.stamp()).ok()?).ok()?;
        Some(stamp).filter(|stamp| stamp.boot == present_boot())
    }

    /// Writes the stamp if there is room. Without it, the next check only takes longer.
    fn write_stamp(&self, found: &Fingerprint) {
        let stamp = Stamp {
            boot: present_boot().to_owned(),
            inodes: found.inodes,
        };
        let bytes = serde_json::to_vec(&stamp).expect("a stamp is plain data");
        let _ = std::fs::create_dir(self.stamps());
        if let Err(error) = text::replace_file(&self.stamp(), &bytes) {
            tracing::debug!("{error}");
        }
    }

    fn write_expected(&self, contents: Digest) -> io::Result<()> {
        text::replace_file(&self.expected(), contents.to_string().as_bytes())
    }

    fn was_checked_recently(&self) -> bool {
        let checked = self.stamp().metadata().and_then(|metadata| metadata.modified());
        let is_recent = checked.is_ok_and(|checked| checked.elapsed().is_ok_and(|age| age < CHECK_LASTS));
        is_recent && self.read_stamp().is_some()
    }

    /// Returns whether nothing has written to the layer since its contents were found right in this boot.
    fn is_unchanged(&self) -> bool {
        let Some(stamp) = self.read_stamp() else {
            return false;
        };
        let is_unchanged = fingerprint::of_inodes(&self.files()).is_ok_and(|inodes| inodes == stamp.inodes);
        if is_unchanged {
            let _ = files::touch(&self.stamp());
        }
        is_unchanged
    }

    /// Reads every file, and returns whether all are as they were unpacked.
    fn has_its_contents(&self) -> bool {
        let expected = std::fs::read_to_string(self.expected()).unwrap_or_default();
        expected.parse().is_ok_and(|expected| self.has_contents(expected))
    }

    /// Reads every file, and returns whether they have the `expected` digest. If so, it writes a stamp.
    fn has_contents(&self, expected: Digest) -> bool {
        tracing::debug!("verifying the contents of {}", self.0.display());
        match fingerprint::of_contents(&self.files()) {
            Ok(found) if found.contents == expected => {
                self.write_stamp(&found);
                true
            }
            Ok(_) => false,
            Err(error) => {
                tracing::debug!("cannot read {}: {error}", self.0.display());
                false
            }
        }
    }
}

/// Names the present boot. If the kernel does not tell it, each process counts as a new boot.
fn present_boot() -> &'static str {
    layout::boot_id().unwrap_or_else(layout::writer_name).trim()
}
