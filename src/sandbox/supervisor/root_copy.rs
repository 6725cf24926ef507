//! A sandbox's root as a copy of its layers, for hosts with no overlay.
//!
//! Copying a toolchain takes seconds. So when a sandbox ends, its copy is restored and kept as a spare for the next.
//! A spare is claimed by renaming it, and checked again before use, since a cleaner of scratch may have been at it.

use std::io;
use std::path::{Path, PathBuf};

use super::job_dir::JobDir;
use crate::base::digest::Digest;
use crate::sandbox::plan::{INVENTORY, ROOT};
use crate::sandbox::{Spec, host};
use crate::tree::{self, Inventory, UsedCopy};

/// The job's folder for a spare, on its way in or out. It holds a [`ROOT`] and an [`INVENTORY`], as the job does.
const SPARE: &str = "spare";

pub struct RootCopy {
    job: PathBuf,
    layers: Vec<PathBuf>,
    spares: Option<PathBuf>,
}

impl RootCopy {
    /// Makes the job's [`ROOT`] and [`INVENTORY`].
    pub fn make(job: &JobDir, spec: &Spec) -> io::Result<Self> {
        let copy = Self {
            job: job.path.clone(),
            layers: spec.layers.clone(),
            spares: spec
                .spare_copies
                .clone()
                .filter(|_| host::stamps_every_write(&job.path)),
        };
        let spare = copy.job.join(SPARE);
        let used = copy.claim_spare(&spare).and_then(|()| read_copy(&spare).ok());
        tracing::debug!(from_a_spare = used.is_some(), "copying the layers");
        copy.write_copy(&copy.job, used)?;
        tree::remove(&spare)?;
        Ok(copy)
    }

    fn write_copy(&self, folder: &Path, used: Option<UsedCopy>) -> io::Result<()> {
        let inventory = tree::copy_layers(&self.layers, &folder.join(ROOT), host::sandbox_owner(), used)?;
        inventory.save(&folder.join(INVENTORY))
    }

    /// Returns how the names of spares begin that have the same lowest `count` layers.
    fn name_prefix(&self, count: usize) -> String {
        let name = |layer: &PathBuf| Digest::of(layer.as_os_str().as_encoded_bytes()).hex()[..4].to_owned();
        self.layers.iter().take(count.min(32)).map(name).collect()
    }

    /// Moves the spare that shares the most layers with us to `to`.
    fn claim_spare(&self, to: &Path) -> Option<()> {
        let listing = std::fs::read_dir(self.spares.as_ref()?).ok()?;
        let mut names = Vec::from_iter(listing.flatten().map(|entry| entry.file_name()));
        // A spare of another root filesystem saves nothing, and is taken only to bound their number.
        let fewest_shared = usize::from(names.len() <= host::cores());
        for shared in (fewest_shared..=self.layers.len()).rev() {
            let prefix = self.name_prefix(shared);
            for name in names.extract_if(.., |name| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
                if std::fs::rename(self.spares.as_ref()?.join(name), to).is_ok() {
                    return Some(());
                }
            }
        }
        None
    }

    /// Restores the copy and moves it out of the job's directory. Every process of the sandbox must be dead.
    pub fn keep_as_spare(&self) -> io::Result<()> {
        let Some(spares) = &self.spares else { return Ok(()) };
        let used = read_copy(&self.job)?;
        let spare = self.job.join(SPARE);
        fs_err::create_dir(&spare)?;
        self.write_copy(&spare, Some(used))?;
        let job_name = self.job.file_name().unwrap_or_default().display();
        fs_err::create_dir_all(spares)?;
        fs_err::rename(
            spare,
            spares.join(format!("{}-{job_name}", self.name_prefix(usize::MAX))),
        )
    }
}

fn read_copy(folder: &Path) -> io::Result<UsedCopy> {
    Ok(UsedCopy {
        path: folder.join(ROOT),
        inventory: Inventory::from_bytes(&fs_err::read(folder.join(INVENTORY))?)?,
    })
}
