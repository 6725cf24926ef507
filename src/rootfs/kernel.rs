//! Locking and unpacking the VM's kernel.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::locking::Locker;
use super::shipped;
use crate::base::notice;
use crate::base::units::show_size;
use crate::debian::{Archive, Locations, LockFile, Locked, Source, kernel};
use crate::store::{Kind, Store, again_if_vanished};

pub fn lock_file() -> LockFile {
    shipped::lock_file("vm-kernel")
}

/// Returns the kernel's lock, after making it if need be.
pub fn lock(locker: &Locker, store: &Store) -> Result<Locked> {
    match locker.find(&lock_file(), &kernel::request())? {
        Some(locked) => Ok(locked),
        None => lock_afresh(locker, store, &lock_file()),
    }
}

/// Locks today's kernel in `lock_file`.
pub fn lock_afresh(locker: &Locker, store: &Store, lock_file: &LockFile) -> Result<Locked> {
    let index = locker.index(&[Source::debian(kernel::SUITE)])?;
    let locked = kernel::lock(&index)?;
    lock_file.save(&locked, store)?;
    Ok(locked)
}

/// Returns a folder with the kernel and its modules, after downloading them if need be.
pub fn unpack(store: &Store, archive: &Archive, locked: &Locked) -> Result<PathBuf> {
    let package = locked.packages.first().context("the kernel's lock names no package")?;
    again_if_vanished(|| {
        let layer = store.layer(Kind::Rootfs, kernel::layer_key(package.sha256), |out| {
            notice::say(format!("fetching the VM's kernel ({})", show_size(package.size)));
            let deb = archive.package(&Locations::DEBIAN, store, &package.pinned(&locked.date))?;
            kernel::write_layer(&deb, out)
        })?;
        store.unpacked(layer)
    })
}
