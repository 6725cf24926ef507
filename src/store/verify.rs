//! Reading the whole store against its digests. What is damaged is removed, so that it is fetched or made again.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::layers::{self, SUFFIX};
use super::leases::{Names, name_of};
use super::pack::{self, Entry};
use super::survey::{Item, Part};
use super::{BLOBS, LAYERS, Store, is_gone};
use crate::base::digest::Digest;
use crate::base::{cancel, parallel};
use crate::sandbox::host;

pub struct Verified {
    pub files: usize,
    pub bytes: u64,
    pub damaged: Vec<PathBuf>,
}

impl Store {
    /// Git checks its own objects as it reads them, so mirrors are left out.
    pub fn verify_all(&self) -> Result<Verified> {
        let (items, held) = (self.survey()?, self.leased()?);
        let checked = parallel::try_map(&items, host::cores().min(8), |item| {
            cancel::check()?;
            match self.check(item, &held) {
                Err(error) if is_gone(&error) => Ok(None),
                other => other.with_context(|| format!("cannot read {}", item.path.display())),
            }
        })?;
        let checked: Vec<_> = items
            .iter()
            .zip(checked)
            .filter_map(|(item, is_whole)| Some((item, is_whole?)))
            .collect();
        Ok(Verified {
            files: checked.len(),
            bytes: checked.iter().map(|(item, _)| item.size.bytes).sum(),
            damaged: checked
                .iter()
                .filter(|(_, is_whole)| !is_whole)
                .map(|(item, _)| item.path.clone())
                .collect(),
        })
    }

    /// Whether it was whole, if there is a way to tell.
    fn check(&self, item: &Item, held: &Names) -> io::Result<Option<bool>> {
        match item.part {
            // Its last entry may be on its way.
            Part::Results if item.is_in(held) => Ok(None),
            Part::Results => self.check_pack(item).map(Some),
            Part::References => {
                let is_whole = serde_json::from_slice::<serde::de::IgnoredAny>(&std::fs::read(&item.path)?).is_ok();
                remove_unless(is_whole, &item.path).map(Some)
            }
            _ => check_content(&name_of(&self.root, &item.path), &item.path),
        }
    }

    fn check_pack(&self, item: &Item) -> io::Result<bool> {
        let file = File::open(&item.path)?;
        for (_, offset) in pack::slots(&file) {
            if Entry::read(&file, offset)?.is_none() {
                return self.rewrite_packs(std::slice::from_ref(item)).map(|_| false);
            }
        }
        Ok(true)
    }
}

/// Whether the file at `path` is what `name` says, if that is the name of a blob or a layer. If not, it is removed.
pub(super) fn check_content(name: &str, path: &Path) -> io::Result<Option<bool>> {
    let digest = |file: Option<&str>| file?.parse::<Digest>().ok();
    match name.split_once('/') {
        Some((BLOBS, file)) => digest(Some(file)).map(|digest| check_blob(path, digest)).transpose(),
        Some((LAYERS, file)) => digest(file.strip_suffix(SUFFIX))
            .map(|digest| Ok(layers::read_checked(path, digest, |_| ())?.is_some()))
            .transpose(),
        _ => Ok(None),
    }
}

pub(super) fn check_blob(path: &Path, digest: Digest) -> io::Result<bool> {
    remove_unless(Digest::of_reader(File::open(path)?)? == digest, path)
}

fn remove_unless(is_whole: bool, path: &Path) -> io::Result<bool> {
    if !is_whole {
        let _ = std::fs::remove_file(path);
    }
    Ok(is_whole)
}
