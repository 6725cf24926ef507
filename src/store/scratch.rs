//! This user's directory on the node's own disk: unpacked layers, and one work directory for each running proofbox.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::leases::Lease;
use super::runs::{self, Run};
use super::{LAYERS, Store};
use crate::base::digest::Digest;
use crate::tree;

pub(super) const IMAGES: &str = "images";
const WORKSPACES: &str = "workspaces";
const MOVE_IT: &str = "cannot use the scratch directory; move it with --scratch or PROOFBOX_SCRATCH";

pub(super) struct Scratch {
    pub root: PathBuf,
    lease: Lease,
    run: Run,
}

/// A directory in scratch, removed when dropped.
pub struct TemporaryDirectory(PathBuf);

impl TemporaryDirectory {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TemporaryDirectory {
    fn drop(&mut self) {
        let _ = tree::remove(&self.0);
    }
}

impl Store {
    pub(super) fn scratch(&self) -> Result<&Scratch> {
        self.scratch
            .get_or_make(|| Scratch::open(&self.scratch_parent).context(MOVE_IT))
    }

    /// This user's whole scratch directory.
    pub fn scratch_root(&self) -> Result<&Path> {
        Ok(&self.scratch()?.root)
    }

    /// Where this node's workspaces listen. Asking for it begins no run.
    pub fn workspaces_directory(&self) -> Result<PathBuf> {
        let root = Scratch::root_in(&self.scratch_parent).context(MOVE_IT)?;
        let folder = root.join(WORKSPACES).join(super::node_name());
        fs_err::create_dir_all(&folder)?;
        Ok(folder)
    }

    /// The two directories, as another process of ours should be given them.
    pub fn places(&self) -> [&Path; 2] {
        [&self.root, &self.scratch_parent]
    }

    /// Where the VM backend keeps disk images of unpacked layers. All of them are kept while this process lives.
    pub fn images_directory(&self) -> Result<PathBuf> {
        let Scratch { root, lease, .. } = self.scratch()?;
        lease.hold(&root.join(IMAGES));
        Ok(root.join(IMAGES))
    }

    /// This process's own part of scratch.
    pub fn work_directory(&self) -> Result<&Path> {
        Ok(&self.scratch()?.run.path)
    }

    pub fn temporary_directory(&self) -> Result<TemporaryDirectory> {
        Ok(TemporaryDirectory(tempfile::tempdir_in(self.work_directory()?)?.keep()))
    }
}

impl Scratch {
    fn root_in(parent: &Path) -> Result<PathBuf> {
        let user = rustix::process::geteuid().as_raw();
        fs_err::create_dir_all(parent)?;
        let root = fs_err::canonicalize(parent)?.join(format!("proofbox-{user}"));
        let _ = std::fs::DirBuilder::new().mode(0o700).create(&root);
        // In a shared temporary directory, someone else may have been there first.
        let metadata = fs_err::symlink_metadata(&root)?;
        if !metadata.is_dir() || metadata.uid() != user || metadata.mode() & 0o077 != 0 {
            bail!("{} must be a directory of your own, with mode 700", root.display());
        }
        Ok(root)
    }

    fn open(parent: &Path) -> Result<Self> {
        let root = Self::root_in(parent)?;
        fs_err::create_dir_all(root.join(LAYERS))?;
        let run = Run::begin(&root)?;
        Ok(Self {
            lease: Lease::new(root.clone(), run.path.join(runs::LEASE)),
            root,
            run,
        })
    }

    pub fn release(&self, hold: u64) {
        self.lease.release(hold);
    }

    /// Where the layer is unpacked. No collection takes it from there while this process, or its hold, lasts.
    pub fn held_layer(&self, digest: Digest) -> PathBuf {
        let home = self.root.join(LAYERS).join(digest.hex());
        self.lease.hold(&home);
        home
    }
}
