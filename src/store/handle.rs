//! An open store: where it and scratch are, what this process has leased, and how new files are published.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use super::files::{self, ABANDONED_AFTER};
use super::holds::Reservations;
use super::layout::{self, LEASES, MARKER, MIRRORS, STAGING, WORKSPACES};
use super::leases::Lease;
use super::pack_set::PackSet;
use super::scratch::{Scratch, TemporaryDirectory};
use super::turns::Turns;
use crate::base::error::bad_input;
use crate::base::parallel::Once;
use crate::tree;

const FORMAT: u32 = 1;

/// The root of the first store that this process opened.
pub(super) static FIRST_OPENED: OnceLock<PathBuf> = OnceLock::new();

#[derive(Serialize, Deserialize)]
struct Marker {
    format: u32,
}

pub struct Store {
    pub(super) root: PathBuf,
    scratch_parent: PathBuf,
    scratch: Once<Scratch>,
    pub(super) packs: Mutex<PackSet>,
    pub(super) turns: Turns,
    pub(super) size_limit: OnceLock<u64>,
    pub(super) reservations: Reservations,
    /// Names our lease, and begins the names of what we stage.
    name: String,
    /// Declared after `packs`, so that our pack is finished while it is still leased.
    pub(super) lease: Lease,
    has_grown: AtomicBool,
}

impl Store {
    /// Opens the store at `root`, making it if need be. `None` stands for the default place.
    pub fn open(root: Option<PathBuf>, scratch: Option<PathBuf>) -> Result<Self> {
        let Some(root) = root.or_else(default_root) else {
            return Err(bad_input!(
                "HOME is not set; place the store with --store or PROOFBOX_STORE"
            ));
        };
        let root = std::path::absolute(root)?;
        let name = layout::unique_name();
        let store = Self {
            lease: Lease::new(root.clone(), root.join(LEASES).join(&name)),
            root,
            name,
            scratch_parent: std::path::absolute(scratch.unwrap_or_else(default_scratch_parent))?,
            scratch: Once::default(),
            packs: Mutex::default(),
            turns: Turns::default(),
            size_limit: OnceLock::new(),
            reservations: Reservations::default(),
            has_grown: AtomicBool::new(false),
        };
        store.check_format()?;
        let _ = FIRST_OPENED.set(store.root.clone());
        Ok(store)
    }

    fn check_format(&self) -> Result<()> {
        let path = self.root.join(MARKER);
        if !path.exists() {
            self.write_new(&path, &serde_json::to_vec(&Marker { format: FORMAT })?)
                .map_err(|error| bad_input!("cannot make a store: {error}; place it with --store or PROOFBOX_STORE"))?;
        }
        match serde_json::from_slice(&fs_err::read(&path)?) {
            Ok(Marker { format: FORMAT }) => Ok(()),
            Ok(Marker { format }) => Err(bad_input!(
                "{}: the store has format {format}, and this release reads {FORMAT}; upgrade proofbox or use another --store",
                path.display()
            )),
            Err(error) => Err(bad_input!(
                "{}: {error}; it should hold {{\"format\":{FORMAT}}}",
                path.display()
            )),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the store and the parent of scratch, as another process of ours should be given them.
    pub fn places(&self) -> [&Path; 2] {
        [&self.root, &self.scratch_parent]
    }

    /// Returns where the clone of `owner/name` belongs.
    pub fn mirror(&self, repo: &str) -> PathBuf {
        self.leased(self.root.join(MIRRORS).join(format!("{repo}.git")))
    }

    /// Adds `path` to our lease, so that no collection removes it, and returns it.
    pub(super) fn leased(&self, path: PathBuf) -> PathBuf {
        self.lease.add(&path);
        path
    }

    pub(super) fn note_growth(&self) {
        self.has_grown.store(true, Ordering::Relaxed);
    }

    /// Returns whether this process has written anything to the store.
    pub(super) fn has_grown(&self) -> bool {
        self.has_grown.load(Ordering::Relaxed)
    }

    /// Returns a directory on the store's file system, from which finished things can be renamed into place.
    pub fn staging(&self) -> io::Result<PathBuf> {
        let dir = self.root.join(STAGING);
        fs_err::create_dir_all(&dir)?;
        self.lease.add(&dir.join(&self.name));
        self.note_growth();
        // A killed writer may have been on another node, so only age can tell what it left.
        for staged in files::list_own(&dir)? {
            if files::is_older_than(&staged, ABANDONED_AFTER) {
                let _ = tree::remove(&staged);
            }
        }
        Ok(dir)
    }

    /// Returns a new file in [`Self::staging`], which is removed when dropped.
    pub(super) fn stage(&self) -> io::Result<NamedTempFile> {
        // The umask decides who else may read, as for any file, so a group can share a store.
        tempfile::Builder::new()
            .prefix(&self.staged_prefix())
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(self.staging()?)
    }

    /// Returns a new directory in [`Self::staging`], which is removed when dropped.
    pub fn stage_directory(&self) -> io::Result<TempDir> {
        tempfile::Builder::new()
            .prefix(&self.staged_prefix())
            .tempdir_in(self.staging()?)
    }

    /// Returns how the names of our staged files begin. It tells a collection whose lease keeps them.
    pub(super) fn staged_prefix(&self) -> String {
        format!("{}+", self.name)
    }

    /// Gives a staged file its name. Losing the race to another writer counts as success.
    pub(super) fn publish(&self, staged: NamedTempFile, path: &Path) -> io::Result<()> {
        staged.as_file().sync_all()?;
        self.lease.add(path);
        fs_err::create_dir_all(path.parent().unwrap_or(&self.root))?;
        match staged.persist_noclobber(path) {
            Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
            Err(_) => {
                tree::refresh(path.parent().unwrap_or(path));
                Ok(())
            }
            Ok(_) => Ok(()),
        }
    }

    /// Publishes `bytes` at `path`, unless a file is there already.
    pub(super) fn write_new(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut staged = self.stage()?;
        staged.write_all(bytes)?;
        self.publish(staged, path)
    }

    /// Opens scratch on first use, since many commands never need it.
    pub(super) fn scratch(&self) -> Result<&Scratch> {
        self.scratch.get_or_make(|| Scratch::open(&self.scratch_parent))
    }

    /// Returns this user's whole scratch directory.
    pub fn scratch_root(&self) -> Result<&Path> {
        Ok(&self.scratch()?.root)
    }

    /// Returns where this node's workspaces listen. Asking for it makes no work directory.
    pub fn workspaces_directory(&self) -> Result<PathBuf> {
        let root = Scratch::root_in(&self.scratch_parent)?;
        let folder = root.join(WORKSPACES).join(layout::node_name());
        fs_err::create_dir_all(&folder)?;
        Ok(folder)
    }

    /// Returns where the VM backend keeps disk images of unpacked layers. All are kept while this process lives.
    pub fn images_directory(&self) -> Result<PathBuf> {
        Ok(self.scratch()?.leased_disk_images())
    }

    /// Returns this process's own part of scratch.
    pub fn work_directory(&self) -> Result<&Path> {
        Ok(self.scratch()?.work_directory())
    }

    /// Returns where sandboxes with no overlay keep their copies of layers for one another.
    pub fn spare_copies(&self) -> Result<PathBuf> {
        Ok(self.scratch()?.spare_copies())
    }

    pub fn temporary_directory(&self) -> Result<TemporaryDirectory> {
        Ok(TemporaryDirectory::new_in(self.work_directory()?)?)
    }

    /// Returns a file in scratch that has no name, and goes when it is closed.
    pub fn spool(&self) -> Result<File> {
        Ok(tempfile::tempfile_in(self.work_directory()?)?)
    }
}

fn default_root() -> Option<PathBuf> {
    let cache = match path_variable("XDG_CACHE_HOME") {
        Some(cache) => cache,
        None => path_variable("HOME")?.join(".cache"),
    };
    Some(cache.join("proofbox"))
}

/// Returns the first of the usual places for temporary files in which programs may run. Hardened hosts forbid that in some.
fn default_scratch_parent() -> PathBuf {
    let mut places = Vec::from_iter(["SLURM_TMPDIR", "TMPDIR"].into_iter().filter_map(path_variable));
    places.extend(["/var/tmp", "/tmp"].map(PathBuf::from));
    if let Some(cache) = default_root() {
        places.push(cache.with_file_name("proofbox-scratch"));
    }
    let usable = places.iter().find(|place| !super::scratch::forbids_programs(place));
    usable.unwrap_or(&places[0]).clone()
}

/// Reads an environment variable. An empty one counts as unset.
fn path_variable(name: &str) -> Option<PathBuf> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.into())
}
