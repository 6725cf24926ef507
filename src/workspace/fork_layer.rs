//! A layer of a workspace's changes, which its forks share. It lives in scratch and never enters the store.
//!
//! Each process that uses a layer holds a shared lock on its folder, and the last one removes it.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::name::Name;
use crate::sandbox::{self, host};
use crate::tree::{self, Unpack};

#[derive(Clone, Serialize, Deserialize)]
pub struct ForkLayer {
    pub path: PathBuf,
    /// The size of its archive.
    pub bytes: u64,
}

/// The layer stays for as long as this does.
pub struct HeldLayer {
    pub layer: ForkLayer,
    lock: File,
}

impl ForkLayer {
    pub fn hold(&self) -> Result<HeldLayer> {
        let lock = lock_shared(&self.path).context("the files of the workspace that was forked are gone")?;
        let layer = self.clone();
        Ok(HeldLayer { layer, lock })
    }
}

impl HeldLayer {
    /// Unpacks a new layer in `folder`. Returns `None` if it is empty.
    pub fn unpack(folder: &Path, archive: &mut dyn Read, keeps_owners: bool) -> Result<Option<Self>> {
        let mut held = Self::make_empty(folder)?;
        let path = &held.layer.path;
        let owner = host::sandbox_owner();
        fs_err::set_permissions(path, Permissions::from_mode(0o755))?;
        std::os::unix::fs::chown(path, owner, owner)?;
        let options = Unpack {
            owner,
            whiteouts: true,
            ..Unpack::default()
        };
        let mut counted = io::BufReader::with_capacity(1 << 16, archive).take(u64::MAX);
        if keeps_owners {
            sandbox::unpack_with_owners(&mut counted, path)?;
        } else {
            tree::unpack(&mut counted, &held.lock, &options)?;
        }
        held.layer.bytes = u64::MAX - counted.limit();
        let is_empty = tree::names(&held.lock)?.is_empty();
        Ok(if is_empty { None } else { Some(held) })
    }

    fn make_empty(folder: &Path) -> Result<Self> {
        // Until the new folder is locked, another process may take it for abandoned and remove it.
        loop {
            let path = folder.join(Name::random()?.to_string());
            fs_err::create_dir_all(&path)?;
            match lock_shared(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                lock => {
                    let layer = ForkLayer { path, bytes: 0 };
                    return Ok(Self { layer, lock: lock? });
                }
            }
        }
    }
}

impl Drop for HeldLayer {
    fn drop(&mut self) {
        let _ = self.lock.unlock();
        remove_if_unused(&self.layer.path);
    }
}

fn lock_shared(path: &Path) -> io::Result<File> {
    let lock = File::open(path)?;
    lock.lock_shared()?;
    if lock.metadata()?.nlink() == 0 || !path.exists() {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(lock)
}

fn remove_if_unused(path: &Path) {
    if let Ok(lock) = File::open(path)
        && lock.try_lock().is_ok()
        && let Err(error) = sandbox::remove_with_owners(path)
    {
        tracing::debug!("cannot remove {}: {error}", path.display());
    }
}

/// Removes the layers in `folder` whose users were all killed.
pub fn remove_abandoned(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        remove_if_unused(&entry.path());
    }
}
