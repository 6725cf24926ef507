//! Root filesystems in a bundle: describing them in one store, and adopting them in another.

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::builder::{Builder, top_layer_keys};
use super::built::Built;
use super::description::Rootfs;
use super::kernel;
use super::locking::{LockedLevel, request};
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::debian::{self, Locked};
use crate::oci::{self, ImageMetadata};
use crate::store::Kind;

/// A built root filesystem as a bundle describes it.
#[derive(Serialize, Deserialize)]
pub struct Frozen {
    /// The lock of each level, lowest first.
    locks: Vec<Locked>,
    layers: Vec<Digest>,
    /// The image at the bottom, whose layers are the lowest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageMetadata>,
}

impl Frozen {
    /// Returns the text of a lock file for the levels that add packages to another.
    pub fn lock_of_additions(mut self) -> Result<String> {
        self.locks.retain(|locked| locked.request.base.is_some());
        debian::LockFile::text_of(&self.locks)
    }
}

/// The lock of the VM's kernel in a bundle.
#[derive(Serialize, Deserialize)]
pub struct FrozenKernel(Locked);

impl Builder<'_> {
    /// Describes `rootfs` for a bundle, after building it if need be.
    pub fn freeze(&self, rootfs: &Rootfs) -> Result<Frozen> {
        if let Some(dockerfile) = rootfs.dockerfile() {
            let file = dockerfile.file.display();
            return Err(bad_input!(
                "a bundle holds no Dockerfile's context; run `proofbox rootfs build {file} --name NAME`, and use that name"
            ));
        }
        // The image is always marked as kept, so that the bundle does not depend on how this store got it.
        let image = match rootfs.image() {
            Some(name) => Some(oci::pull_if_missing(self.store, name)?.into_kept()),
            None => None,
        };
        let layers = self.build(rootfs)?.layers;
        let levels = self.lock_levels(rootfs)?;
        Ok(Frozen {
            locks: levels.into_iter().map(|level| level.locked).collect(),
            layers,
            image,
        })
    }

    /// Describes the VM's kernel for a bundle, after storing it. Returns `None` with another backend.
    pub fn freeze_kernel(&self) -> Result<Option<FrozenKernel>> {
        if !self.uses_vm() {
            return Ok(None);
        }
        let locked = self.kernel_lock()?;
        kernel::unpack(self.store, &self.archive, &locked)?;
        Ok(Some(FrozenKernel(locked)))
    }

    /// Makes a bundle's image, whose layers have been loaded, what its name means in this store.
    pub fn adopt_image(&self, image: &ImageMetadata) -> Result<()> {
        if let Some(own) = ImageMetadata::named(self.store, &image.name)?
            && Built::from(&own).digest() != Built::from(image).digest()
            && own.is_whole(self.store)
        {
            return Err(conflict(&image.name.to_string()));
        }
        ensure!(
            image.hold_layers(self.store),
            "the bundle lacks a layer of {}",
            image.name
        );
        image.clone().into_kept().save(self.store)
    }

    /// Makes `frozen`, whose layers have been loaded, what `rootfs` means in this store.
    ///
    /// That holds even if this release locks other packages, or installs them in another way.
    pub fn adopt(&self, rootfs: &Rootfs, frozen: &Frozen) -> Result<()> {
        let levels = rootfs.levels_to_lock();
        let image = frozen.image.as_ref();
        if levels.len() != frozen.locks.len() || rootfs.image() != image.map(|image| &image.name) {
            return Err(other_structure(rootfs));
        }
        let bottom = image.map(Built::from).unwrap_or_default();
        let mut built = bottom.clone();
        let mut below = Vec::new();
        for level in rootfs.levels() {
            if level.needs_lock() {
                let locked = Locked {
                    request: request(level, &bottom, &below),
                    ..frozen.locks[below.len()].clone()
                };
                self.adopt_lock(level, &locked, &built)?;
                if !locked.packages.is_empty() {
                    self.adopt_next_layer(rootfs, frozen, built.key_for_installing(&locked), &mut built)?;
                }
                below.push(LockedLevel { level, locked });
            }
            if !level.commands.is_empty() {
                let key = self.keys_for_commands(level, &built).preferred();
                self.adopt_next_layer(rootfs, frozen, key, &mut built)?;
            }
        }
        for key in top_layer_keys(rootfs) {
            self.adopt_next_layer(rootfs, frozen, key, &mut built)?;
        }
        if built.layers != frozen.layers {
            return Err(other_structure(rootfs));
        }
        Ok(())
    }

    /// Stores the first layer of `frozen` that `built` lacks under `key`, and adds it to `built`.
    fn adopt_next_layer(&self, rootfs: &Rootfs, frozen: &Frozen, key: Digest, built: &mut Built) -> Result<()> {
        let Some(&layer) = frozen.layers.get(built.layers.len()) else {
            return Err(other_structure(rootfs));
        };
        if self.store.name_layer(Kind::Rootfs, key, layer)? != layer {
            return Err(conflict(&rootfs.name));
        }
        built.layers.push(layer);
        Ok(())
    }

    fn adopt_lock(&self, level: &Rootfs, locked: &Locked, base: &Built) -> Result<()> {
        if let Some(own) = level.lock_file.find(&locked.request, self.store)? {
            if own.has_same_packages(locked) {
                return Ok(());
            }
            // If the store's own lock has been built, others who use the store would find their toolchain changed.
            if self
                .store
                .find_layer(Kind::Rootfs, base.key_for_installing(&own))
                .is_some()
            {
                return Err(conflict(&level.name));
            }
        }
        notice::say(format!(
            "in this store, {} now has the bundle's packages of {}",
            level.name, locked.date
        ));
        level.lock_file.override_in(self.store, locked)
    }

    /// Makes a bundle's kernel the one that the VM boots in this store.
    pub fn adopt_kernel(&self, FrozenKernel(locked): &FrozenKernel) -> Result<()> {
        if self.kernel_lock()?.has_same_packages(locked) {
            return Ok(());
        }
        notice::say(format!(
            "in this store, the VM now has the bundle's kernel of {}",
            locked.date
        ));
        let locked = Locked {
            request: debian::kernel::request(),
            ..locked.clone()
        };
        kernel::lock_file().override_in(self.store, &locked)
    }
}

fn other_structure(rootfs: &Rootfs) -> anyhow::Error {
    let name = &rootfs.name;
    anyhow!("the bundle's {name} is made up in another way than this release's")
}

fn conflict(name: &str) -> anyhow::Error {
    bad_input!("this store has another build of {name} than the bundle; load it into a store of its own, with --store")
}
