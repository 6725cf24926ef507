//! Root filesystems for a machine with no network: their downloads beforehand, or their layers from a bundle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::archive::Whereabouts;
use super::lock::Locked;
use super::{
    Builder, Built, Compiler, Downloads, ImageMetadata, LockFile, Pinned, Reference, Rootfs, install, kernel, request,
};
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::{notice, parallel};
use crate::sandbox::{Backend, host};
use crate::store::Kind;

/// What the store lacks.
pub struct Missing<'a> {
    pub packages: Vec<Pinned>,
    /// Recipes' own files, whose sizes are not known beforehand. One set may serve many instances.
    pub downloads: BTreeMap<Digest, &'a Downloads>,
    pub images: BTreeSet<&'a Reference>,
    whereabouts: BTreeMap<Digest, Whereabouts>,
}

/// A built root filesystem, with the locks that it was built from, lowest first.
#[derive(Serialize, Deserialize)]
pub struct Frozen {
    locks: Vec<Locked>,
    layers: Vec<Digest>,
    /// The one that it rests on, whose layers are the lowest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageMetadata>,
}

/// The lock of the VM's kernel.
#[derive(Serialize, Deserialize)]
pub struct FrozenKernel(Locked);

impl Rootfs {
    /// This one and those that it rests on, lowest first.
    fn levels(&self) -> Vec<&Self> {
        let mut levels: Vec<&Self> = std::iter::successors(Some(self), |rootfs| rootfs.base.as_deref()).collect();
        levels.reverse();
        levels
    }

    /// The definitions and locks of the user's that it is read from.
    pub fn users_files(&self) -> Vec<PathBuf> {
        let files = |rootfs: &Self| match &rootfs.lock_file {
            LockFile::Path(lock) => {
                vec![
                    lock.clone(),
                    lock.with_file_name(format!("{}.toml", rootfs.name)),
                    lock.with_file_name(&rootfs.name),
                ]
            }
            LockFile::Shipped(_) => Vec::new(),
        };
        self.levels()
            .into_iter()
            .flat_map(files)
            .filter(|path| path.is_file())
            .collect()
    }
}

fn has_same_packages(a: &Locked, b: &Locked) -> bool {
    install::key(a, &Built::default()) == install::key(b, &Built::default())
}

impl Builder<'_> {
    fn made_locks(&self, rootfs: &Rootfs) -> Result<Vec<Locked>> {
        Ok(self
            .locks(rootfs, true)?
            .into_iter()
            .flatten()
            .map(|(_, locked)| locked)
            .collect())
    }

    /// Built layers do not count, since a collection may take them. What has no lock yet is locked first.
    pub fn missing<'r>(&self, all: impl IntoIterator<Item = &'r Rootfs>) -> Result<Missing<'r>> {
        let (mut packages, mut downloads, mut images) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
        let mut whereabouts = BTreeMap::new();
        let mut add = |locked: Locked, from: Whereabouts| {
            whereabouts.extend(locked.packages.iter().map(|package| (package.sha256, from.clone())));
            packages.extend(
                locked
                    .packages
                    .iter()
                    .map(|package| (package.sha256, package.pinned(&locked.date))),
            )
        };
        for rootfs in all {
            self.locks(rootfs, true)?
                .into_iter()
                .flatten()
                .for_each(|(level, locked)| add(locked, level.whereabouts()));
            if let Some(name) = rootfs.image()
                && !ImageMetadata::named(self.store, name)?.is_some_and(|image| image.is_whole(self.store))
            {
                images.insert(name);
            }
            let key = rootfs
                .downloads
                .key()
                .filter(|&key| self.store.find_layer(Kind::Rootfs, key).is_none());
            downloads.extend(key.map(|key| (key, &rootfs.downloads)));
        }
        if self.options.backend == Backend::Vm {
            add(self.kernel_lock()?, Whereabouts::DEBIAN);
        }
        let mut packages: Vec<Pinned> = packages.into_values().collect();
        let mut is_stored = parallel::try_map(&packages, host::cores().min(8), |package| {
            Ok(self.store.has_intact_blob(package.sha256))
        })?
        .into_iter();
        packages.retain(|_| is_stored.next() == Some(false));
        Ok(Missing {
            packages,
            downloads,
            images,
            whereabouts,
        })
    }

    /// Each file is kept as soon as it is whole, so that a second try begins where the first ended. Images are left
    /// to [`Self::keep_image`].
    pub fn fetch(&self, missing: &Missing) -> Result<()> {
        let fetch = |package: &Pinned| {
            self.archive
                .file_from(
                    &missing.whereabouts[&package.sha256],
                    self.store,
                    package,
                    install::CURE,
                )
                .map(drop)
        };
        parallel::try_map(&missing.packages, install::DOWNLOADS_AT_ONCE, fetch)?;
        missing
            .downloads
            .iter()
            .try_for_each(|(&key, downloads)| self.downloads_layer(key, downloads).map(drop))
    }

    /// A file that a recipe does not pin is stored nowhere else.
    pub(super) fn downloads_layer(&self, key: Digest, downloads: &Downloads) -> Result<Digest> {
        let layer = self
            .store
            .layer(Kind::Rootfs, key, |out| downloads.write_layer(self.store, out))?;
        // It fails in a store that is only for reading, which nobody collects either.
        let _ = self.store.keep_as_fetched(vec![layer]);
        Ok(layer)
    }

    /// Builds it if need be.
    pub fn freeze(&self, rootfs: &Rootfs) -> Result<Frozen> {
        // Whether this store keeps it is no part of what it is.
        let image = rootfs
            .image()
            .map(|name| self.image(name))
            .transpose()?
            .map(ImageMetadata::into_kept);
        Ok(Frozen {
            layers: self.build(rootfs)?.0,
            locks: self.made_locks(rootfs)?,
            image,
        })
    }

    /// `None` unless the backend needs one.
    pub fn freeze_kernel(&self) -> Result<Option<FrozenKernel>> {
        (self.options.backend == Backend::Vm)
            .then(|| self.kernel().and_then(|_| self.kernel_lock()).map(FrozenKernel))
            .transpose()
    }

    /// Makes `frozen`, whose layers are in the store, what `rootfs` means there, even if this release locks other
    /// packages or installs them in another way.
    pub fn adopt(&self, rootfs: &Rootfs, frozen: &Frozen) -> Result<()> {
        let levels = Vec::from_iter(rootfs.levels().into_iter().filter(|level| level.needs_a_lock()));
        let differs = || {
            format!(
                "the bundle's {} is made up in another way than this release's",
                rootfs.name
            )
        };
        let image = frozen.image.as_ref();
        ensure!(
            levels.len() == frozen.locks.len() && rootfs.image() == image.map(|image| &image.name),
            differs()
        );
        let (mut below, mut built) = (Vec::new(), image.map(ImageMetadata::built).unwrap_or_default());
        let mut layers = frozen.layers.iter().skip(built.0.len());
        let mut name_next = |key, built: &mut Built| {
            let layer = *layers.next().with_context(differs)?;
            if self.store.name_layer(Kind::Rootfs, key, layer)? != layer {
                return Err(in_the_way(&rootfs.name));
            }
            built.0.push(layer);
            Ok(())
        };
        for (level, locked) in levels.into_iter().zip(&frozen.locks) {
            let locked = Locked {
                request: request(level, image, &below),
                ..locked.clone()
            };
            self.adopt_lock(level, &locked, &built)?;
            if !locked.packages.is_empty() {
                name_next(install::key(&locked, &built), &mut built)?;
            }
            below.push((level, locked));
        }
        let mut extras = rootfs
            .linked
            .map(Compiler::key)
            .into_iter()
            .chain(rootfs.downloads.key());
        extras.try_for_each(|key| name_next(key, &mut built))?;
        ensure!(built.0 == frozen.layers, differs());
        Ok(())
    }

    fn adopt_lock(&self, level: &Rootfs, locked: &Locked, below: &Built) -> Result<()> {
        match level.lock_file.find(&locked.request, self.store)? {
            Some(own) if has_same_packages(&own, locked) => return Ok(()),
            // Others who use this store would find their toolchain changed.
            Some(own) if self.store.find_layer(Kind::Rootfs, install::key(&own, below)).is_some() => {
                return Err(in_the_way(&level.name));
            }
            _ => {}
        }
        notice::say(format!(
            "in this store, {} now has the bundle's packages of {}",
            level.name, locked.date
        ));
        level.lock_file.override_in(self.store, locked)
    }

    pub fn adopt_kernel(&self, FrozenKernel(locked): &FrozenKernel) -> Result<()> {
        if has_same_packages(&self.kernel_lock()?, locked) {
            return Ok(());
        }
        notice::say(format!(
            "in this store, the VM now has the bundle's kernel of {}",
            locked.date
        ));
        kernel::lock_file().override_in(
            self.store,
            &Locked {
                request: kernel::request(),
                ..locked.clone()
            },
        )
    }
}

pub(super) fn in_the_way(name: &str) -> anyhow::Error {
    bad_input!("this store has another build of {name} than the bundle; load it into a store of its own, with --store")
}
