//! Reading the whole store against its digests. What is damaged is removed, so that it is fetched or made again.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::handle::Store;
use super::inventory::{Item, Part};
use super::layout::{self, BLOBS, LAYER_SUFFIX, LAYERS};
use super::leases::Names;
use super::pack::{self, Entry};
use super::{blobs, files, layers};
use crate::base::{cancel, parallel};
use crate::sandbox::host;

#[derive(Default)]
pub struct Verified {
    pub files: usize,
    pub bytes: u64,
    pub damaged: Vec<PathBuf>,
}

impl Store {
    /// Checks everything but the mirrors, whose objects git checks as it reads them.
    pub fn verify_all(&self) -> Result<Verified> {
        let items = self.inventory()?;
        let leased = self.all_leased()?;
        let findings = parallel::try_map(&items, host::cores().min(8), |item| {
            cancel::check()?;
            match self.check_item(item, &leased) {
                Err(error) if files::is_gone(&error) => Ok(None),
                other => other.with_context(|| format!("cannot read {}", item.path.display())),
            }
        })?;
        let mut verified = Verified::default();
        for (item, finding) in items.into_iter().zip(findings) {
            let Some(is_intact) = finding else { continue };
            verified.files += 1;
            verified.bytes += item.size.bytes;
            if !is_intact {
                verified.damaged.push(item.path);
            }
        }
        Ok(verified)
    }

    /// Returns whether `item` was intact, or `None` if there is no way to tell.
    fn check_item(&self, item: &Item, leased: &Names) -> io::Result<Option<bool>> {
        match item.part {
            // Its last entry may be half-written just now.
            Part::Results if item.is_leased(leased) => Ok(None),
            Part::Results => self.check_pack(item).map(Some),
            Part::References => check_reference(&item.path).map(Some),
            _ => check_content(&layout::relative_name(&self.root, &item.path), &item.path),
        }
    }

    /// Returns whether a pack was intact. If not, it is rewritten with the entries that are.
    fn check_pack(&self, item: &Item) -> io::Result<bool> {
        let file = File::open(&item.path)?;
        for slot in pack::slots(&file) {
            if Entry::read(&file, slot.offset)?.is_none() {
                self.rewrite_packs(std::slice::from_ref(item))?;
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Returns whether a reference is valid JSON, and removes it if not.
fn check_reference(path: &Path) -> io::Result<bool> {
    let is_intact = serde_json::from_slice::<serde::de::IgnoredAny>(&std::fs::read(path)?).is_ok();
    if !is_intact {
        let _ = std::fs::remove_file(path);
    }
    Ok(is_intact)
}

/// Returns whether the file at `path` has the digest in `name`, and removes it if not.
///
/// Returns `None` if `name` is neither a blob's nor a layer's.
pub(super) fn check_content(name: &str, path: &Path) -> io::Result<Option<bool>> {
    if let Some((BLOBS, file)) = name.split_once('/')
        && let Ok(digest) = file.parse()
    {
        return blobs::check(path, digest).map(Some);
    }
    if let Some((LAYERS, file)) = name.split_once('/')
        && let Some(Ok(digest)) = file.strip_suffix(LAYER_SUFFIX).map(str::parse)
    {
        return Ok(Some(layers::read_checked(path, digest, |_| ())?.is_some()));
    }
    Ok(None)
}
