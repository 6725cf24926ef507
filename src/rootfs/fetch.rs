//! Downloading beforehand all that root filesystems need, for a machine with no network.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::builder::Builder;
use super::built::Built;
use super::description::Rootfs;
use super::downloads::Downloads;
use super::locking::LockedLevel;
use crate::base::digest::Digest;
use crate::base::{cancel, notice, parallel};
use crate::debian::{DOWNLOADS_AT_ONCE, Locations, Locked, Pinned};
use crate::oci::{ImageMetadata, Reference};
use crate::sandbox::host;
use crate::store::{Kind, Store, again_if_vanished};

/// What the store lacks.
#[derive(Default)]
pub struct Missing<'a> {
    pub packages: Vec<Pinned>,
    /// Recipes' own files, by the key of their layer. Their sizes are not known beforehand.
    pub downloads: BTreeMap<Digest, &'a Downloads>,
    pub images: BTreeSet<&'a Reference>,
    /// Those with steps that have not been run, by name. Only running them shows what they download.
    pub unbuilt: BTreeMap<&'a str, &'a Rootfs>,
    /// Where each package may be, by its hash.
    locations: BTreeMap<Digest, Locations>,
}

impl Missing<'_> {
    fn add_packages(&mut self, locked: &Locked, locations: &Locations) {
        for package in &locked.packages {
            let is_new = self.locations.insert(package.sha256, locations.clone()).is_none();
            if is_new {
                self.packages.push(package.pinned(&locked.date));
            }
        }
    }

    /// Drops the packages that the store has intact. Each is hashed, so this runs on several cores.
    fn drop_stored_packages(&mut self, store: &Store) -> Result<()> {
        let check = |package: &Pinned| Ok(store.has_intact_blob(package.sha256));
        let mut is_stored = parallel::try_map(&self.packages, host::cores().min(8), check)?.into_iter();
        self.packages.retain(|_| is_stored.next() == Some(false));
        Ok(())
    }
}

impl Builder<'_> {
    /// Lists what must be downloaded to build `all`, after making any lock that is missing.
    ///
    /// Packages are listed even if their layer is built, since garbage collection may remove that.
    pub fn missing<'r>(&self, all: impl IntoIterator<Item = &'r Rootfs>) -> Result<Missing<'r>> {
        let mut missing = Missing::default();
        for rootfs in all {
            // The image at a Dockerfile's start may have been evicted, while its steps are still known.
            let is_whole = |built: Built| built.layers.iter().all(|&layer| self.store.lists_layer(layer));
            if rootfs.has_steps() && !self.find(rootfs)?.is_some_and(is_whole) {
                missing.unbuilt.insert(&rootfs.name, rootfs);
                continue;
            }
            for LockedLevel { level, locked } in self.lock_levels(rootfs)? {
                missing.add_packages(&locked, &level.locations());
            }
            if let Some(name) = rootfs.image()
                && !ImageMetadata::named(self.store, name)?.is_some_and(|image| image.is_whole(self.store))
            {
                missing.images.insert(name);
            }
            if let Some(key) = rootfs.downloads.key()
                && self.store.find_layer(Kind::Rootfs, key).is_none()
            {
                missing.downloads.insert(key, &rootfs.downloads);
            }
        }
        if self.uses_vm() {
            missing.add_packages(&self.kernel_lock()?, &Locations::DEBIAN);
        }
        missing.drop_stored_packages(self.store)?;
        Ok(missing)
    }

    /// Downloads the missing packages and recipes' files, and runs steps. Images are left to [`Self::keep_image`].
    ///
    /// Each file is stored as soon as it is whole, so that a second try begins where the first ended.
    pub fn fetch(&self, missing: &Missing) -> Result<()> {
        parallel::try_map(&missing.packages, DOWNLOADS_AT_ONCE, |package| {
            let locations = &missing.locations[&package.sha256];
            self.archive.package(locations, self.store, package).map(drop)
        })?;
        for downloads in missing.downloads.values() {
            downloads.layer(self.store)?;
        }
        // One Dockerfile that fails must not keep the others from being built.
        let mut outcome = Ok(());
        for rootfs in missing.unbuilt.values() {
            cancel::check()?;
            if let Err(error) = again_if_vanished(|| self.build(rootfs))
                && let Err(earlier) = std::mem::replace(&mut outcome, Err(error))
            {
                notice::say(format!("error: {earlier:#}"));
            }
        }
        outcome
    }
}
