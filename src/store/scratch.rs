//! This user's directory on the node's own disk: unpacked layers, and one work directory for each running proofbox.

use std::cmp::Reverse;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use rustix::fs::StatVfsMountFlags;

use super::files;
use super::holds::HoldId;
use super::layout::{self, DISK_IMAGES, LAYERS, SPARE_COPIES};
use super::leases::Lease;
use super::runs::{self, Run};
use crate::base::digest::Digest;
use crate::tree;

const UNUSABLE: &str = "cannot use the scratch directory; move it with --scratch or PROOFBOX_SCRATCH";
/// How many spare copies outlast a run. Each is as large as a root filesystem.
const SPARES_KEPT: usize = 2;
const DEFAULT_ACL: &str = "system.posix_acl_default";
const ACCESS_ACL: &str = "system.posix_acl_access";

pub(super) struct Scratch {
    pub root: PathBuf,
    lease: Lease,
    run: Run,
}

impl Scratch {
    /// Returns this user's directory in `parent`, making it if need be.
    pub fn root_in(parent: &Path) -> Result<PathBuf> {
        make_private_root(parent).context(UNUSABLE)
    }

    pub fn open(parent: &Path) -> Result<Self> {
        let root = Self::root_in(parent)?;
        if forbids_programs(&root) {
            let why = anyhow!(
                "{} is mounted noexec, so no program could run in a sandbox",
                parent.display()
            );
            return Err(why.context(UNUSABLE));
        }
        if rustix::fs::getxattr_query(&root, DEFAULT_ACL).is_ok_and(|size| size > 0) {
            remove_acls(&root).context(UNUSABLE)?;
        }
        fs_err::create_dir_all(root.join(LAYERS)).context(UNUSABLE)?;
        let run = Run::begin(&root).context(UNUSABLE)?;
        Ok(Self {
            lease: Lease::new(root.clone(), run.path.join(runs::LEASE)),
            root,
            run,
        })
    }

    pub fn work_directory(&self) -> &Path {
        &self.run.path
    }

    /// Returns where a layer is unpacked. No collection removes it while this process, or the current hold, lasts.
    pub fn leased_layer(&self, digest: Digest) -> PathBuf {
        let folder = self.root.join(LAYERS).join(digest.hex());
        self.lease.add(&folder);
        folder
    }

    /// Returns the folder of the VM's disk images. No collection removes any of them while this process lasts.
    pub fn leased_disk_images(&self) -> PathBuf {
        let folder = self.root.join(DISK_IMAGES);
        self.lease.add(&folder);
        folder
    }

    /// Returns the folder of spare copies of layers. Each boot has its own, since a crash can spoil files unseen.
    pub fn spare_copies(&self) -> PathBuf {
        let boot = layout::boot_id().unwrap_or_else(layout::writer_name).trim();
        self.spare_copies_of_node().join(boot)
    }

    fn spare_copies_of_node(&self) -> PathBuf {
        self.root.join(SPARE_COPIES).join(layout::node_name())
    }

    /// Removes this node's spare copies, but for the newest few of this boot.
    fn trim_spare_copies(&self) {
        let mut surplus = files::list_or_empty(&self.spare_copies_of_node());
        if surplus.is_empty() {
            return;
        }
        surplus.retain(|folder| *folder != self.spare_copies());
        let mut spares = files::list_or_empty(&self.spare_copies());
        spares.sort_by_cached_key(|spare| Reverse(spare.metadata().and_then(|spare| spare.modified()).ok()));
        surplus.extend(spares.into_iter().skip(SPARES_KEPT));
        // Moving one first keeps another process from claiming it. It is removed with the work directory.
        for (number, folder) in surplus.iter().enumerate() {
            let _ = std::fs::rename(folder, self.run.path.join(format!("surplus-{number}")));
        }
    }

    pub fn release(&self, hold: HoldId) {
        self.lease.release(hold);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.trim_spare_copies();
    }
}

/// Returns whether `path`, or the nearest folder above it that exists, is on a file system that is mounted `noexec`.
pub(super) fn forbids_programs(path: &Path) -> bool {
    let mount = path.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
    mount.is_some_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// Removes the ACLs that `folder` and all beneath it have inherited. In a sandbox, they would override the umask.
///
/// The folder's own default ACL goes last, so that an interrupted removal is begun again.
fn remove_acls(folder: &Path) -> io::Result<()> {
    // What cannot be listed was left by a sandbox, and will not be used again.
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let _ = rustix::fs::lremovexattr(entry.path(), ACCESS_ACL);
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            let _ = remove_acls(&entry.path());
        }
    }
    match rustix::fs::lremovexattr(folder, DEFAULT_ACL) {
        Ok(()) | Err(rustix::io::Errno::NODATA) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn make_private_root(parent: &Path) -> Result<PathBuf> {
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

/// A directory in scratch that is removed when dropped, whatever the modes of the files in it.
pub struct TemporaryDirectory(PathBuf);

impl TemporaryDirectory {
    pub(super) fn new_in(parent: &Path) -> io::Result<Self> {
        Ok(Self(tempfile::tempdir_in(parent)?.keep()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TemporaryDirectory {
    fn drop(&mut self) {
        let _ = tree::remove(&self.0);
    }
}
