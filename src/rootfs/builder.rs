//! Turning a [`Rootfs`] into layers.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result};

use super::built::Built;
use super::compiler::Compiler;
use super::description::{Bottom, NotBuilt, Rootfs};
use super::kernel;
use super::locking::{LockedLevel, Locker, Locking};
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::parallel::Once;
use crate::debian::{self, Archive, Installation, LockFile, Locked};
use crate::oci::{self, ImageMetadata, Reference};
use crate::sandbox::{Backend, Limits, Machine, Options, Spec};
use crate::store::{self, Kind, Store};

/// The limit is generous, since an emulated machine may have to do the installing.
const INSTALL_TIMEOUT_SECONDS: f64 = 4.0 * 3600.0;

pub struct Builder<'a> {
    pub store: &'a Store,
    pub archive: Archive,
    pub options: Options,
    /// Whether cached steps, and the output of the others, are shown too.
    pub is_verbose: bool,
    pub(super) locker: Locker<'a>,
    /// What the Dockerfiles that have been followed gave.
    pub(super) dockerfiles: Mutex<HashMap<Digest, Built>>,
    machine: Once<Machine>,
}

impl<'a> Builder<'a> {
    pub fn new(store: &'a Store, options: Options) -> Self {
        Self {
            store,
            archive: Archive::default(),
            options,
            is_verbose: false,
            locker: Locker::new(store),
            dockerfiles: Mutex::default(),
            machine: Once::default(),
        }
    }

    pub fn with_locking(mut self, locking: Locking) -> Self {
        self.locker.locking = locking;
        self
    }

    /// Describes a sandbox of `layers`, isolated as the user chose.
    pub fn spec(&self, layers: Vec<PathBuf>, limits: Limits) -> Result<Spec> {
        Ok(Spec {
            layers,
            mounts: Vec::new(),
            limits,
            options: self.options,
            scratch: self.store.work_directory()?.to_owned(),
            users: Default::default(),
            reach: Default::default(),
            spare_copies: Some(self.store.spare_copies()?),
            machine: self.machine()?,
        })
    }

    pub(super) fn uses_vm(&self) -> bool {
        self.options.backend == Backend::Vm
    }

    /// Returns what the VM boots from, or `None` with another backend.
    fn machine(&self) -> Result<Option<Machine>> {
        if !self.uses_vm() {
            return Ok(None);
        }
        let machine = self.machine.get_or_make(|| {
            Ok(Machine {
                kernel: store::for_good(|| kernel::unpack(self.store, &self.archive, &self.kernel_lock()?))?,
                images: self.store.images_directory()?,
            })
        })?;
        Ok(Some(machine.clone()))
    }

    /// Returns the layers of `rootfs`, after pulling, locking and installing whatever the store lacks.
    pub fn build(&self, rootfs: &Rootfs) -> Result<Built> {
        let mut built = self.bottom(rootfs)?;
        let locks = self.locker.lock_all(rootfs, &built)?;
        for level in rootfs.levels() {
            if let Some(locked) = packages_of(level, &locks) {
                let layer = self
                    .package_layer(level, locked, &built)
                    .with_context(|| format!("cannot build the root filesystem {}", level.name))?;
                built.layers.push(layer);
            }
            if !level.commands.is_empty() {
                built.layers.push(self.command_layer(level, &built)?);
                built.has_run_commands = true;
            }
        }
        built.layers.extend(
            rootfs
                .linked_compiler
                .map(|compiler| compiler.layer(self.store))
                .transpose()?,
        );
        built.layers.extend(rootfs.downloads.layer(self.store)?);
        Ok(built)
    }

    /// Returns the image or the Dockerfile's result that `rootfs` rests on, after pulling or building it if need be.
    fn bottom(&self, rootfs: &Rootfs) -> Result<Built> {
        match rootfs.bottom() {
            Some(Bottom::Image(name)) => Ok(Built::from(&oci::pull_if_missing(self.store, name)?)),
            Some(Bottom::Dockerfile(dockerfile)) => self.dockerfile(dockerfile, true),
            None => Ok(Built::default()),
        }
    }

    fn find_bottom(&self, rootfs: &Rootfs) -> Result<Option<Built>> {
        match rootfs.bottom() {
            Some(Bottom::Image(name)) => Ok(ImageMetadata::available(self.store, name)?.as_ref().map(Built::from)),
            Some(Bottom::Dockerfile(dockerfile)) => match self.dockerfile(dockerfile, false) {
                Err(error) if error.is::<NotBuilt>() => Ok(None),
                other => other.map(Some),
            },
            None => Ok(Some(Built::default())),
        }
    }

    /// Returns the lock of each level, after making those that are missing. An image is pulled only if that needs it.
    pub(super) fn lock_levels<'r>(&self, rootfs: &'r Rootfs) -> Result<Vec<LockedLevel<'r>>> {
        if rootfs.levels_to_lock().is_empty() {
            return Ok(Vec::new());
        }
        let bottom = self.find_bottom(rootfs)?.map_or_else(|| self.bottom(rootfs), Ok)?;
        self.locker.lock_all(rootfs, &bottom)
    }

    /// Returns the layer that `locked` adds to `base`, after installing the packages if need be.
    fn package_layer(&self, level: &Rootfs, locked: &Locked, base: &Built) -> Result<Digest> {
        let key = base.key_for_installing(locked);
        self.store.layer(Kind::Rootfs, key, |out| {
            tracing::debug!(name = level.name, %key, "no stored layer has these packages");
            let limits = Limits {
                timeout: INSTALL_TIMEOUT_SECONDS,
                ..Limits::default()
            };
            let installation = Installation {
                store: self.store,
                archive: &self.archive,
                name: &level.name,
                locked,
                locations: level.locations(),
                base_kind: base.base_kind(),
                spec: self.spec(base.unpack(self.store)?, limits)?,
            };
            installation.write_layer(out)
        })
    }

    /// Returns the root filesystem if it is already in the store. An evicted image counts, since its digest is known.
    pub fn find(&self, rootfs: &Rootfs) -> Result<Option<Built>> {
        let Some(bottom) = self.find_bottom(rootfs)? else {
            return Ok(None);
        };
        let locks = self.locker.find_all(rootfs, &bottom)?;
        Ok(locks.and_then(|locks| self.find_layers(rootfs, &locks, bottom)))
    }

    /// Adds to `built` the stored layers of the levels and of the recipe. Returns `None` if one is missing.
    fn find_layers(&self, rootfs: &Rootfs, locks: &[LockedLevel], mut built: Built) -> Option<Built> {
        for level in rootfs.levels() {
            if let Some(locked) = packages_of(level, locks) {
                let key = built.key_for_installing(locked);
                built.layers.push(self.store.find_layer(Kind::Rootfs, key)?);
            }
            if !level.commands.is_empty() {
                built
                    .layers
                    .push(self.keys_for_commands(level, &built).find(self.store)?);
                built.has_run_commands = true;
            }
        }
        for key in top_layer_keys(rootfs) {
            built.layers.push(self.store.find_layer(Kind::Rootfs, key)?);
        }
        Some(built)
    }

    #[cfg(test)]
    pub fn is_locked(&self, rootfs: &Rootfs) -> Result<bool> {
        Ok(self.locker.find_all(rootfs, &Built::default())?.is_some())
    }

    /// Locks the top level of `rootfs` afresh, and leaves its bases' locks alone. Returns how many packages it takes.
    pub fn lock(&self, rootfs: &Rootfs) -> Result<usize> {
        if !rootfs.needs_lock() {
            return Err(bad_input!(
                "{} has no packages to lock; pin an image with @sha256: after its name",
                rootfs.name
            ));
        }
        let below = match &rootfs.base {
            Some(base) => self.lock_levels(base)?,
            None => Vec::new(),
        };
        Ok(self
            .locker
            .lock_afresh(rootfs, &self.bottom(rootfs)?, &below)?
            .packages
            .len())
    }

    /// Stores an image under `name`, in place of any other. Garbage collection keeps it.
    pub fn import(&self, source: &oci::Source, name: &Reference) -> Result<ImageMetadata> {
        oci::import(self.store, source, name)
    }

    /// Pulls an image if need be, and has garbage collection keep it like any download.
    pub fn keep_image(&self, name: &Reference) -> Result<()> {
        let image = store::again_if_vanished(|| oci::pull_if_missing(self.store, name))?;
        if !image.kept {
            image.into_kept().save(self.store)?;
        }
        Ok(())
    }

    pub(super) fn kernel_lock(&self) -> Result<Locked> {
        kernel::lock(&self.locker, self.store)
    }

    /// Locks today's kernel for the VM in `lock_file`.
    pub fn lock_kernel(&self, lock_file: &LockFile) -> Result<Locked> {
        kernel::lock_afresh(&self.locker, self.store, lock_file)
    }

    /// Returns whether `package` is the VM's kernel, and its layer is in the store.
    pub fn has_kernel_from(&self, package: Digest) -> bool {
        let key = debian::kernel::layer_key(package);
        self.store.find_layer(Kind::Rootfs, key).is_some()
    }
}

/// Returns the lock of `level` among `locks`, if it installs anything.
fn packages_of<'l>(level: &Rootfs, locks: &'l [LockedLevel]) -> Option<&'l Locked> {
    let own = locks.iter().find(|lock| std::ptr::eq(lock.level, level))?;
    Some(&own.locked).filter(|locked| !locked.packages.is_empty())
}

/// Returns the store's keys for the layers above the packages: the compiler's links, and then the downloads.
pub fn top_layer_keys(rootfs: &Rootfs) -> impl Iterator<Item = Digest> {
    let links = rootfs.linked_compiler.map(Compiler::key);
    links.into_iter().chain(rootfs.downloads.key())
}
