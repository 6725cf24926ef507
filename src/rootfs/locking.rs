//! Finding the lock of each level of a root filesystem, and making those that are missing.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::built::Built;
use super::description::Rootfs;
use super::migration;
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::parallel::OnceMap;
use crate::debian::{self, Archive, Index, InstalledPackage, LockFile, Locked, Request, Source, installed};
use crate::oci;
use crate::store::Store;

/// One level of a root filesystem, with its lock.
#[derive(Clone)]
pub struct LockedLevel<'r> {
    pub level: &'r Rootfs,
    pub locked: Locked,
}

/// When locks are made.
#[derive(Clone, Copy, PartialEq)]
pub enum Locking {
    IfMissing,
    /// Existing locks are replaced by what the archive holds today.
    Always,
    /// A missing lock is an error.
    Never,
}

pub struct Locker<'a> {
    store: &'a Store,
    archive: Archive,
    pub locking: Locking,
    indexes: OnceMap<Vec<Source>, Arc<Index>>,
    /// The locks that this process has made, so that each is made only once.
    fresh_locks: OnceMap<Digest, Locked>,
}

impl<'a> Locker<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            archive: Archive::default(),
            locking: Locking::IfMissing,
            indexes: OnceMap::default(),
            fresh_locks: OnceMap::default(),
        }
    }

    /// Returns the lock of each level, lowest first, or `None` if one is missing. Nothing is downloaded.
    ///
    /// Here and below, `image` is the image at the bottom or the Dockerfile's result. With neither, it has no layers.
    pub fn find_all<'r>(&self, rootfs: &'r Rootfs, image: &Built) -> Result<Option<Vec<LockedLevel<'r>>>> {
        let mut levels = Vec::new();
        for level in rootfs.levels_to_lock() {
            match self.find_level(level, image, &levels)? {
                Some(locked) => levels.push(LockedLevel { level, locked }),
                None => return Ok(None),
            }
        }
        Ok(Some(levels))
    }

    /// Returns the lock of each level, lowest first, after making those that are missing.
    pub fn lock_all<'r>(&self, rootfs: &'r Rootfs, image: &Built) -> Result<Vec<LockedLevel<'r>>> {
        let mut levels = Vec::new();
        for level in rootfs.levels_to_lock() {
            let locked = match self.find_level(level, image, &levels)? {
                Some(locked) => locked,
                None => self.lock_afresh(level, image, &levels)?,
            };
            levels.push(LockedLevel { level, locked });
        }
        Ok(levels)
    }

    /// Returns the existing lock of `level`.
    fn find_level(&self, level: &Rootfs, image: &Built, below: &[LockedLevel]) -> Result<Option<Locked>> {
        let found = self.find(&level.lock_file, &request(level, image, below))?;
        match found {
            Some(locked) if level.base.is_none() => {
                Ok(Some(migration::lock_for_offline_store(self.store, &level.name, locked)))
            }
            Some(locked) => Ok(Some(locked)),
            None => {
                // A user's lock that was made on a toolchain of 0.1.0 holds on today's too.
                let mut earlier = below.to_vec();
                if let Some(lowest) = earlier.first_mut() {
                    lowest.locked = migration::without_netbase(&lowest.locked);
                }
                self.find(&level.lock_file, &request(level, image, &earlier))
            }
        }
    }

    /// Returns the existing lock for `request`, unless all locks are to be replaced.
    pub fn find(&self, lock_file: &LockFile, request: &Request) -> Result<Option<Locked>> {
        if self.locking == Locking::Always {
            return Ok(None);
        }
        lock_file.find(request, self.store)
    }

    /// Locks `level` at today's versions, on top of the levels `below`, and saves the lock.
    pub fn lock_afresh(&self, level: &Rootfs, image: &Built, below: &[LockedLevel]) -> Result<Locked> {
        if self.locking == Locking::Never {
            let LockFile::Path(path) = &level.lock_file else {
                return Err(bad_input!(
                    "{} has no lock, which --locked needs; list its packages in a definition, and lock that",
                    level.name
                ));
            };
            return Err(bad_input!(
                "{} is missing or out of date, and --locked forbids writing it; run `proofbox rootfs lock`, and commit the file",
                path.display()
            ));
        }
        if let Some(name) = level.image() {
            // It may have been evicted, and its list of packages is needed.
            oci::pull_if_missing(self.store, name)?;
        }
        // A bad keyring is reported before any package list is downloaded.
        for source in level.sources.iter().filter(|source| !source.is_debian()) {
            source.keyring()?;
        }
        let mut sources = level.sources.clone();
        let mut present = Vec::new();
        if image.is_image() {
            let name = &level.levels()[0].name;
            let layers = image.unpack(self.store)?;
            present = installed::packages(name, &layers)?;
            add_debian_source(&mut sources, installed::debian_suite(name, &layers))?;
        }
        let packages_below = below.iter().flat_map(|lower| &lower.locked.packages);
        present.extend(packages_below.map(InstalledPackage::from));

        let request = request(level, image, below);
        let key = Digest::of_json(&(&request, level.lock_file.to_string()));
        self.fresh_locks.get_or_make(key, || {
            notice::say(format!("locking {} against {}", level.name, list_suites(&sources)));
            let index = self.index(&sources)?;
            let packages = debian::resolve(&index, &request.requested, &present)
                .with_context(|| format!("cannot lock {}", level.name))?;
            let locked = Locked {
                request,
                date: index.date.clone(),
                packages,
            };
            level.lock_file.save(&locked, self.store)?;
            Ok(locked)
        })
    }

    /// Returns what `sources` offer today. It is downloaded once for each process.
    pub fn index(&self, sources: &[Source]) -> Result<Arc<Index>> {
        let fetch = || Index::fetch(&self.archive, sources).map(Arc::new);
        self.indexes.get_or_make(sources.to_vec(), fetch)
    }
}

/// Returns what the lock of `level` must answer.
pub fn request(level: &Rootfs, image: &Built, below: &[LockedLevel]) -> Request {
    let mut base_contents = image.layers.clone();
    for lower in below {
        base_contents.extend(lower.locked.packages.iter().map(|package| package.sha256));
    }
    let sources = if level.sources == [Source::debian(&level.suite)] {
        Vec::new()
    } else {
        level.sources.iter().map(Source::summary).collect()
    };
    let mut request = Request {
        suite: level.suite.clone(),
        base: None,
        base_packages: None,
        sources,
        requested: level.packages.clone(),
    };
    if let Some(base) = &level.base {
        request.base = Some(base.name.clone());
        request.base_packages = Some(Digest::of_json(&base_contents));
    }
    request
}

/// Adds the Debian suite that an image says it is, unless a definition has named one.
///
/// An image of another distribution has no such suite, which is an error only if there is no other source.
fn add_debian_source(sources: &mut Vec<Source>, image_suite: Result<String>) -> Result<()> {
    if sources.iter().any(Source::is_debian) {
        return Ok(());
    }
    match image_suite {
        Ok(suite) => sources.insert(0, Source::debian(&suite)),
        Err(error) if sources.is_empty() => return Err(error),
        Err(_) => {}
    }
    Ok(())
}

fn list_suites(sources: &[Source]) -> String {
    let name = |source: &Source| {
        let owner = if source.is_debian() { "Debian " } else { "" };
        format!("{owner}{}", source.suite)
    };
    sources.iter().map(name).collect::<Vec<_>>().join(", ")
}
