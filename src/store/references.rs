//! References: small JSON files that say what was made from a set of inputs.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files;
use super::handle::{FIRST_OPENED, Store};
use super::layout::REFERENCES;
use crate::base::digest::Digest;

/// What a reference leads to. Each kind has its own folder of references.
#[derive(Clone, Copy)]
pub enum Kind {
    Rootfs,
    Sources,
    Build,
    Lock,
    /// The latest base build among similar instances, from which the next can replay commands.
    SimilarBuild,
    /// How long an instance takes to grade.
    Duration,
    Dataset,
    /// Layers that cannot be made again from what is here, such as a bundle's.
    Fetched,
    /// A stored result that an audit has shown to be wrong.
    Refutation,
    /// A container image, by its name.
    Image,
}

impl Kind {
    pub(super) fn folder(self) -> String {
        let folder = match self {
            Self::Rootfs => "rootfs",
            Self::Sources => "sources",
            Self::Build => "builds",
            Self::Lock => "locks",
            Self::SimilarBuild => "donors",
            Self::Duration => "durations",
            Self::Dataset => "datasets",
            Self::Fetched => "fetched",
            Self::Refutation => "refutations",
            Self::Image => "images",
        };
        format!("{REFERENCES}/{folder}")
    }

    fn file(self, key: Digest) -> String {
        format!("{}/{}.json", self.folder(), key.hex())
    }

    /// Returns whether `name`, a path from the store's top, is a reference of this kind.
    pub(super) fn has(self, name: &str) -> bool {
        name.rsplit_once('/').is_some_and(|(folder, _)| folder == self.folder())
    }
}

/// Returns whether the command's store has a reference. It lets a flag or a recipe be checked where it is parsed.
pub fn is_in_open_store(kind: Kind, key: Digest) -> bool {
    FIRST_OPENED
        .get()
        .is_some_and(|root| root.join(kind.file(key)).exists())
}

impl Store {
    pub(super) fn reference_path(&self, kind: Kind, key: Digest) -> PathBuf {
        self.root.join(kind.file(key))
    }

    /// Returns false if none of this kind was ever added, which can save working out a key.
    pub fn has_references(&self, kind: Kind) -> bool {
        self.root.join(kind.folder()).exists()
    }

    /// Reads and leases a reference. One that cannot be read counts as missing.
    pub fn reference<T: DeserializeOwned>(&self, kind: Kind, key: Digest) -> Option<T> {
        let path = self.reference_path(kind, key);
        if !path.exists() {
            return None;
        }
        serde_json::from_slice(&std::fs::read(self.leased(path)).ok()?).ok()
    }

    /// Publishes `value` unless another writer has been quicker.
    pub fn add_reference(&self, kind: Kind, key: Digest, value: &impl Serialize) -> Result<()> {
        let path = self.reference_path(kind, key);
        self.write_new(&path, &serde_json::to_vec(value)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Returns all of one kind that can be read, without leasing them or marking them as used.
    pub fn references<T: DeserializeOwned>(&self, kind: Kind) -> Vec<T> {
        let paths = files::list_own(&self.root.join(kind.folder())).unwrap_or_default();
        paths
            .iter()
            .filter_map(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok())
            .collect()
    }

    /// Publishes `value` in place of any other, with no moment at which there is none.
    pub fn replace_reference(&self, kind: Kind, key: Digest, value: &impl Serialize) -> Result<()> {
        let path = self.leased(self.reference_path(kind, key));
        let replace = || -> std::io::Result<()> {
            let mut staged = self.stage()?;
            staged.write_all(&serde_json::to_vec(value)?)?;
            staged.as_file().sync_all()?;
            fs_err::create_dir_all(self.root.join(kind.folder()))?;
            staged.persist(&path)?;
            Ok(())
        };
        replace().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn remove_reference(&self, kind: Kind, key: Digest) {
        let _ = std::fs::remove_file(self.reference_path(kind, key));
    }
}
