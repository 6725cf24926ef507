//! This user's directory on the node's own disk: unpacked layers, and one work directory for each running proofbox.

use std::fs::File;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Store, node_name, writer_name};
use crate::base::digest::Digest;
use crate::{sandbox, tree};

pub(super) struct Scratch {
    root: PathBuf,
    work: PathBuf,
    /// Held for as long as this process lives. It tells later runs what they may remove, and guards nothing else.
    _alive: File,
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
        self.scratch.get_or_make(|| {
            Scratch::open(&self.scratch_parent)
                .context("cannot use the scratch directory; move it with --scratch or PROOFBOX_SCRATCH")
        })
    }

    /// This user's whole scratch directory.
    pub fn scratch_root(&self) -> Result<&Path> {
        Ok(&self.scratch()?.root)
    }

    /// Where the VM backend keeps disk images of unpacked layers.
    pub fn images_directory(&self) -> Result<PathBuf> {
        Ok(self.scratch()?.root.join("images"))
    }

    /// This process's own part of scratch.
    pub fn work_directory(&self) -> Result<&Path> {
        Ok(&self.scratch()?.work)
    }

    pub fn temporary_directory(&self) -> Result<TemporaryDirectory> {
        Ok(TemporaryDirectory(tempfile::tempdir_in(self.work_directory()?)?.keep()))
    }
}

impl Scratch {
    fn open(parent: &Path) -> Result<Self> {
        let user = rustix::process::geteuid().as_raw();
        fs_err::create_dir_all(parent)?;
        let root = fs_err::canonicalize(parent)?.join(format!("proofbox-{user}"));
        let _ = std::fs::DirBuilder::new().mode(0o700).create(&root);
        // In a shared temporary directory, someone else may have been there first.
        let metadata = fs_err::symlink_metadata(&root)?;
        if !metadata.is_dir() || metadata.uid() != user || metadata.mode() & 0o077 != 0 {
            bail!("{} must be a directory of your own, with mode 700", root.display());
        }
        // By node, since a lock may not be seen from another.
        let runs = root.join("runs").join(node_name());
        fs_err::create_dir_all(&runs)?;
        fs_err::create_dir_all(root.join("layers"))?;
        remove_abandoned(&runs)?;
        let work = runs.join(writer_name());
        loop {
            fs_err::create_dir_all(&work)?;
            // Until it is locked, another run may take it for abandoned.
            let Ok(alive) = File::open(&work) else { continue };
            let _ = alive.lock();
            if alive.metadata()?.nlink() > 0 && work.exists() {
                return Ok(Self { root, work, _alive: alive });
            }
        }
    }

    pub fn layer(&self, digest: Digest) -> PathBuf {
        self.root.join("layers").join(digest.hex())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = remove_run(&self.work);
    }
}

/// Removes what killed runs left. What cannot be removed now stays for the next run to try.
fn remove_abandoned(runs: &Path) -> io::Result<()> {
    for entry in fs_err::read_dir(runs)? {
        let path = entry?.path();
        if let Ok(run) = File::open(&path)
            && run.try_lock().is_ok()
        {
            let _ = remove_run(&path);
        }
    }
    Ok(())
}

fn remove_run(work: &Path) -> io::Result<()> {
    sandbox::remove_job_dirs(work).and_then(|()| tree::remove(work))
}
