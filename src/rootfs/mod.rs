//! Root filesystems: from a definition, through a lock of every package, to layers in the store.

mod apt;
mod archive;
mod compiler;
mod contents;
mod deb;
mod definition;
mod dockerfile;
mod downloads;
mod fetch;
mod image;
mod index;
mod install;
mod installed;
mod kernel;
mod lock;
mod resolve;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use apt::Source;
use archive::Whereabouts;
pub use archive::{Archive, Pinned};
pub use compiler::Compiler;
pub use contents::Contents;
pub use downloads::{Downloads, Written as WrittenDownload};
pub use fetch::{Frozen, FrozenKernel, Missing};
pub use image::{Export, ImageMetadata, Reference, Source as ImageSource};
use index::Index;
pub use lock::LockFile;
use lock::{Locked, Request};
use serde::Deserialize;

use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::parallel::{Once, OnceMap};
use crate::sandbox::{Backend, Command, Limits, Machine, Options, Spec};
use crate::store::{self, Kind, Store};

pub const DEFAULT: &str = "bookworm-gcc12";
const SHIPPED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/rootfs.rs"));

#[derive(Clone, PartialEq, serde::Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PackageName(String);

impl TryFrom<String> for PackageName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let name = name.trim().to_ascii_lowercase();
        if is_debian_name(&name) {
            Ok(Self(name))
        } else {
            Err(format!(
                "{name:?} is not a Debian package's name; versions go in the lock"
            ))
        }
    }
}

fn is_debian_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "+-.".contains(c))
}

/// An image; or a set of packages, by itself or on top of another root filesystem.
#[derive(Clone)]
pub struct Rootfs {
    pub name: String,
    pub description: String,
    /// Empty on an image, unless a definition names one.
    pub suite: String,
    /// Its own, after its base's.
    sources: Vec<Source>,
    packages: Vec<String>,
    base: Option<Box<Rootfs>>,
    lock_file: LockFile,
    /// The compiler under the usual names, if it is not Debian's default.
    linked: Option<Compiler>,
    downloads: Downloads,
    /// Only the lowest level can be an image, and then it has no packages.
    image: Option<Reference>,
}

pub fn shipped_names() -> impl Iterator<Item = &'static str> {
    SHIPPED.iter().filter_map(|(file, _)| file.strip_suffix(".toml"))
}

impl Rootfs {
    /// The image that the store has under this name, or else the one that its registry has. Nothing is read yet.
    pub fn of_image(reference: &str) -> Result<Self> {
        Reference::parse(reference).map(Self::of_reference)
    }

    fn of_reference(name: Reference) -> Self {
        Self {
            name: name.to_string(),
            description: String::new(),
            suite: String::new(),
            sources: Vec::new(),
            packages: Vec::new(),
            base: None,
            lock_file: LockFile::Shipped(None),
            linked: None,
            downloads: Downloads::default(),
            image: Some(name),
        }
    }

    fn needs_a_lock(&self) -> bool {
        self.image().is_none() || !self.packages.is_empty()
    }

    /// Where its packages may be. On an image, Debian's archive may be used without being named.
    fn whereabouts(&self) -> Whereabouts {
        let mut urls = Vec::from_iter(
            self.sources
                .iter()
                .rev()
                .filter_map(|it| Some(it.archive.as_ref()?.url.clone())),
        );
        urls.dedup();
        Whereabouts {
            urls,
            in_debian: self.image().is_some() || self.sources.iter().any(|it| it.archive.is_none()),
        }
    }

    /// The image that it is, or rests on.
    pub fn image(&self) -> Option<&Reference> {
        self.image.as_ref().or_else(|| self.base.as_ref()?.image())
    }

    /// A shipped root filesystem or an imported image by its name, a definition by its path from `directory`, or
    /// `docker://` and an image to pull.
    pub fn load(name: &str, directory: &Path) -> Result<Self> {
        definition::load(name, directory, 0)
    }

    /// This root filesystem with a recipe's packages on top, locked in `lock_file`.
    pub fn with_packages(self, packages: &[PackageName], lock_file: &LockFile) -> Self {
        if packages.is_empty() {
            return self;
        }
        let packages = sorted(packages);
        Self {
            name: format!("{} + {}", self.name, packages.join(", ")),
            description: String::new(),
            suite: self.suite.clone(),
            sources: self.sources.clone(),
            packages,
            linked: self.linked,
            downloads: self.downloads.clone(),
            base: Some(Box::new(self)),
            lock_file: lock_file.clone(),
            image: None,
        }
    }

    /// This root filesystem with `compiler` in place of its own, locked in `lock_file`.
    pub fn with_compiler(self, compiler: Option<Compiler>, lock_file: &LockFile) -> Self {
        match compiler.filter(|&compiler| self.compiler() != Some(compiler)) {
            Some(other) => Self {
                linked: Some(other),
                ..self.with_packages(&other.packages(), lock_file)
            },
            None => self,
        }
    }

    pub fn with_downloads(self, downloads: Downloads) -> Self {
        Self { downloads, ..self }
    }

    /// What `gcc` runs; `None` if there is no such package, or no lock yet to tell its version.
    pub fn compiler(&self) -> Option<Compiler> {
        let own = || Compiler::among(&self.lock_file.as_written(&self.suite, &self.packages)?.packages);
        self.linked.or_else(|| self.base.as_ref()?.compiler()).or_else(own)
    }
}

fn sorted(packages: &[PackageName]) -> Vec<String> {
    let names: std::collections::BTreeSet<String> = packages.iter().map(|name| name.0.clone()).collect();
    names.into_iter().collect()
}

/// A built root filesystem: its layers, lowest first, and the settings of the image that it rests on.
#[derive(Clone, Default)]
pub struct Built(pub Vec<Digest>, Option<Arc<image::Settings>>);

impl From<&ImageMetadata> for Built {
    fn from(image: &ImageMetadata) -> Self {
        image.built()
    }
}

impl Built {
    /// Prepares an OCI archive of these layers, with an instance's `checkout` on top.
    pub fn export(&self, store: &Store, checkout: Option<(&[Digest], &Path)>, name: &Reference) -> Result<Export> {
        Export::new(store, self, checkout, name)
    }

    pub fn digest(&self) -> Digest {
        match (&self.0[..], self.1.as_deref()) {
            ([only], None) => *only,
            (layers, None) => Digest::of_json(&layers),
            (layers, Some(settings)) => Digest::of_json(&(layers, settings)),
        }
    }

    pub fn is_image(&self) -> bool {
        self.1.is_some()
    }

    /// The variables that the image sets, in order; none for what is not an image.
    pub fn environment(&self) -> &[(String, String)] {
        self.1.as_ref().map_or(&[], |settings| &settings.environment)
    }

    /// The image's working directory, which exists in its layers.
    pub fn directory(&self) -> Option<&Path> {
        self.1.as_ref()?.directory.as_deref()
    }

    /// [`Command::new`]; on an image, with the variables that Docker would give it, so with no `LANG` or `TZ` of ours.
    pub fn command(
        &self,
        argv: impl IntoIterator<Item = impl Into<OsString>>,
        directory: impl Into<PathBuf>,
    ) -> Command {
        let mut command = Command::new(argv, directory);
        let is_set = |name: &OsString| self.environment().iter().any(|(own, _)| name == own.as_str());
        command
            .environment
            .retain(|(name, _)| !self.is_image() || (name == "PATH" || name == "HOME") && !is_set(name));
        self.environment()
            .iter()
            .fold(command, |command, (name, value)| command.env(name, value))
    }

    pub fn unpack(&self, store: &Store) -> Result<Vec<PathBuf>> {
        self.0.iter().map(|&layer| store.unpacked(layer)).collect()
    }
}

pub struct Builder<'a> {
    pub store: &'a Store,
    pub archive: Archive,
    pub options: Options,
    relock: bool,
    indexes: OnceMap<Vec<Source>, Arc<Index>>,
    fresh_locks: OnceMap<Digest, Locked>,
    machine: Once<Machine>,
}

impl<'a> Builder<'a> {
    /// With `relock`, existing locks are replaced by what the archive holds today.
    pub fn new(store: &'a Store, options: Options, relock: bool) -> Self {
        Self {
            store,
            archive: Archive::default(),
            options,
            relock,
            indexes: OnceMap::default(),
            fresh_locks: OnceMap::default(),
            machine: Once::default(),
        }
    }

    /// A sandbox of `layers`, isolated as the user chose.
    pub fn spec(&self, layers: Vec<PathBuf>, limits: Limits) -> Result<Spec> {
        let scratch = self.store.work_directory()?.to_owned();
        let machine = || {
            Ok(Machine {
                kernel: store::for_good(|| self.kernel())?,
                images: self.store.images_directory()?,
            })
        };
        let machine = (self.options.backend == Backend::Vm)
            .then(|| self.machine.get_or_make(machine))
            .transpose()?
            .cloned();
        Ok(Spec {
            layers,
            mounts: Vec::new(),
            limits,
            options: self.options,
            scratch,
            machine,
        })
    }

    pub fn build(&self, rootfs: &Rootfs) -> Result<Built> {
        let mut built = rootfs
            .image()
            .map(|name| self.image(name))
            .transpose()?
            .map(|it| it.built())
            .unwrap_or_default();
        for (level, locked) in self.locks(rootfs, true)?.expect("locks are made where missing") {
            if !locked.packages.is_empty() {
                let install = |out: &mut dyn std::io::Write| install::install(self, level, &locked, &built, out);
                let layer = self.store.layer(Kind::Rootfs, install::key(&locked, &built), install);
                built
                    .0
                    .push(layer.with_context(|| format!("cannot build the root filesystem {}", level.name))?);
            }
        }
        if let Some(compiler) = rootfs.linked {
            built.0.push(
                self.store
                    .layer(Kind::Rootfs, compiler.key(), |out| Ok(compiler.write_links(out)?))?,
            );
        }
        if let Some(key) = rootfs.downloads.key() {
            built.0.push(self.downloads_layer(key, &rootfs.downloads)?);
        }
        Ok(built)
    }

    /// The root filesystem if it is in the store already. An image that has made room for others counts, since its
    /// digest is known.
    pub fn find(&self, rootfs: &Rootfs) -> Result<Option<Built>> {
        let image = rootfs.image().map(|name| self.find_image(name)).transpose()?;
        let Some(lowest) = image.map_or(Some(Built::default()), |image| Some(image?.built())) else {
            return Ok(None);
        };
        let Some(locks) = self.locks(rootfs, false)? else {
            return Ok(None);
        };
        let add = |mut built: Built, key| {
            built.0.push(self.store.find_layer(Kind::Rootfs, key)?);
            Some(built)
        };
        let mut installed = locks
            .iter()
            .map(|(_, locked)| locked)
            .filter(|locked| !locked.packages.is_empty());
        let built = installed.try_fold(lowest, |built, locked| {
            let key = install::key(locked, &built);
            add(built, key)
        });
        let mut extras = rootfs
            .linked
            .map(Compiler::key)
            .into_iter()
            .chain(rootfs.downloads.key());
        Ok(built.and_then(|built| extras.try_fold(built, add)))
    }

    #[cfg(test)]
    pub fn is_locked(&self, rootfs: &Rootfs) -> Result<bool> {
        Ok(self.locks(rootfs, false)?.is_some())
    }

    /// Locks `rootfs` afresh, leaving its base's lock as it is. Returns how many packages that takes.
    pub fn lock(&self, rootfs: &Rootfs) -> Result<usize> {
        if !rootfs.needs_a_lock() {
            return Err(bad_input!(
                "{} has no packages to lock; pin an image with @sha256: after its name",
                rootfs.name
            ));
        }
        let below = rootfs
            .base
            .as_ref()
            .map(|base| self.locks(base, true))
            .transpose()?
            .flatten()
            .unwrap_or_default();
        Ok(self.lock_afresh(rootfs, &below)?.packages.len())
    }

    /// The lock of each definition, lowest first; `None` if one is missing and may not be made.
    fn locks<'r>(&self, rootfs: &'r Rootfs, make: bool) -> Result<Option<Vec<(&'r Rootfs, Locked)>>> {
        let below = rootfs
            .base
            .as_ref()
            .map_or(Ok(Some(Vec::new())), |base| self.locks(base, make))?;
        let Some(mut locks) = below else { return Ok(None) };
        if !rootfs.needs_a_lock() {
            return Ok(Some(locks));
        }
        let image = match rootfs
            .image()
            .map(|name| Ok::<_, anyhow::Error>((name, self.find_image(name)?)))
            .transpose()?
        {
            Some((name, None)) if make => Some(self.image(name)?),
            Some((_, None)) => return Ok(None),
            found => found.and_then(|(_, image)| image),
        };
        let request = request(rootfs, image.as_ref(), &locks);
        let existing = if self.relock {
            None
        } else {
            rootfs.lock_file.find(&request, self.store)?
        };
        let locked = match existing {
            Some(locked) => locked,
            None if make => self.lock_afresh(rootfs, &locks)?,
            None => return Ok(None),
        };
        locks.push((rootfs, locked));
        Ok(Some(locks))
    }

    fn index(&self, sources: &[Source]) -> Result<Arc<Index>> {
        self.indexes.get_or_make(sources.to_vec(), || {
            Index::fetch(&self.archive, sources).map(Into::into)
        })
    }

    fn lock_afresh(&self, rootfs: &Rootfs, below: &[(&Rootfs, Locked)]) -> Result<Locked> {
        let image = rootfs.image().map(|name| self.image(name)).transpose()?;
        let request = request(rootfs, image.as_ref(), below);
        let (mut sources, mut in_image) = (rootfs.sources.clone(), Vec::new());
        // Outside what is remembered, so that bad input is still known as such.
        sources
            .iter()
            .filter(|source| source.archive.is_some())
            .try_for_each(|source| source.keyring().map(drop))?;
        if let Some(image) = &image {
            let layers = image.built().unpack(self.store)?;
            in_image = installed::packages(&image.name, &layers)?;
            if sources.iter().all(|source| source.archive.is_some()) {
                match installed::debian_suite(&image.name, &layers) {
                    Ok(suite) => sources.insert(0, Source::debian(&suite)),
                    Err(error) if sources.is_empty() => return Err(error),
                    Err(_) => {}
                }
            }
        }
        self.fresh_locks
            .get_or_make(Digest::of_json(&(&request, rootfs.lock_file.to_string())), || {
                let whose = |source: &Source| {
                    format!(
                        "{}{}",
                        if source.archive.is_none() { "Debian " } else { "" },
                        source.suite
                    )
                };
                notice::say(format!(
                    "locking {} against {}",
                    rootfs.name,
                    Vec::from_iter(sources.iter().map(whose)).join(", ")
                ));
                let index = self.index(&sources)?;
                let installed: Vec<_> = in_image
                    .iter()
                    .chain(below.iter().flat_map(|(_, locked)| &locked.packages))
                    .collect();
                let packages = resolve::resolve(&index, &request.requested, &installed)
                    .with_context(|| format!("cannot lock {}", rootfs.name))?;
                let locked = Locked {
                    request: request.clone(),
                    date: index.date.clone(),
                    packages,
                };
                rootfs.lock_file.save(&locked, self.store)?;
                Ok(locked)
            })
    }
}

/// `image` is the one that `rootfs` rests on.
fn request(rootfs: &Rootfs, image: Option<&ImageMetadata>, below: &[(&Rootfs, Locked)]) -> Request {
    let packages = below
        .iter()
        .flat_map(|(_, locked)| &locked.packages)
        .map(|package| package.sha256);
    let base_packages: Vec<Digest> = image
        .iter()
        .flat_map(|image| image.layers.clone())
        .chain(packages)
        .collect();
    let is_usual = rootfs.sources == [Source::debian(&rootfs.suite)];
    Request {
        suite: rootfs.suite.clone(),
        base: rootfs.base.as_ref().map(|base| base.name.clone()),
        base_packages: rootfs.base.is_some().then(|| Digest::of_json(&base_packages)),
        sources: rootfs
            .sources
            .iter()
            .filter(|_| !is_usual)
            .map(Source::summary)
            .collect(),
        requested: rootfs.packages.clone(),
    }
}
