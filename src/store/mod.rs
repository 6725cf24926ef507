//! Blobs, layers and results by digest, and the scratch space in which layers are unpacked. Owns every path.
//!
//! Nothing here relies on a lock. Files are staged, flushed and then published by rename or link; whatever is
//! missing or damaged when read is a cache miss. The layout is described in docs/store.md.

mod bundle;
mod collect;
mod downloads;
mod layers;
mod leases;
mod merge;
mod pack;
mod references;
mod results;
mod room;
mod runs;
mod scratch;
mod survey;
mod turns;
mod unbundle;
mod verify;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
pub use bundle::Bundle;
pub use collect::{GRACE, Policy};
pub use downloads::Partial;
pub use layers::{again_if_vanished, has_vanished};
use leases::Lease;
pub use references::{Kind, is_in_open_store};
use regex::Regex;
pub use room::{Hold, for_good, is_patient};
pub use scratch::TemporaryDirectory;
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;
pub use survey::{Share, Size, Usage};
use tempfile::{NamedTempFile, TempDir};
pub use unbundle::Loaded;

use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::parallel::Once;

const FORMAT: u32 = 1;
const ABANDONED_AFTER: std::time::Duration = std::time::Duration::from_secs(24 * 3600);
const MARKER: &str = "proofbox-store.json";
const BLOBS: &str = "blobs";
const BUNDLES: &str = "bundles";
const LAYERS: &str = "layers";
const LEASES: &str = "leases";
const MIRRORS: &str = "mirrors";
const REFERENCES: &str = "refs";
const RESULTS: &str = "results";
const STAGING: &str = "staging";

#[derive(Serialize, Deserialize)]
struct Marker {
    format: u32,
}

pub struct Store {
    root: PathBuf,
    scratch_parent: PathBuf,
    scratch: Once<scratch::Scratch>,
    results: results::Results,
    turns: turns::Turns,
    room: room::Room,
    /// Names our lease, and begins the names of what we stage.
    name: String,
    /// After `results`, so that our pack is finished while it is held.
    lease: Lease,
    has_grown: AtomicBool,
}

impl Store {
    pub fn open(root: Option<PathBuf>, scratch: Option<PathBuf>) -> Result<Self> {
        let variable = |name| {
            std::env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let cache = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let root = root.or_else(|| Some(cache()?.join("proofbox")));
        let root = root.ok_or_else(|| bad_input!("HOME is not set; place the store with --store or PROOFBOX_STORE"))?;
        let scratch = scratch
            .or_else(|| variable("SLURM_TMPDIR"))
            .or_else(|| variable("TMPDIR"));
        let (root, name) = (std::path::absolute(root)?, fresh_name());
        let store = Self {
            lease: Lease::new(root.clone(), root.join(LEASES).join(&name)),
            root,
            name,
            scratch_parent: std::path::absolute(scratch.unwrap_or_else(|| "/var/tmp".into()))?,
            scratch: Once::default(),
            results: Default::default(),
            turns: Default::default(),
            room: Default::default(),
            has_grown: AtomicBool::new(false),
        };
        store.check_format()?;
        references::note_opened(&store.root);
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

    /// Where the clone of `owner/name` belongs.
    pub fn mirror(&self, repo: &str) -> PathBuf {
        self.held(self.root.join(MIRRORS).join(format!("{repo}.git")))
    }

    /// `path`, which no collection takes for as long as this process lives.
    fn held(&self, path: PathBuf) -> PathBuf {
        self.lease.hold(&path);
        path
    }

    fn note_growth(&self) {
        self.has_grown.store(true, Ordering::Relaxed);
    }

    /// A directory on the store's file system, from which finished things can be renamed into place.
    pub fn staging(&self) -> io::Result<PathBuf> {
        let dir = self.root.join(STAGING);
        fs_err::create_dir_all(&dir)?;
        self.lease.hold(&dir.join(&self.name));
        self.note_growth();
        // What a killed writer left. It may be on another node, so only age can tell.
        for staged in own_entries(&dir)? {
            if leases::age(&staged, std::time::SystemTime::now()) > Some(ABANDONED_AFTER) {
                let _ = crate::tree::remove(&staged);
            }
        }
        Ok(dir)
    }

    fn stage(&self) -> io::Result<NamedTempFile> {
        use std::os::unix::fs::PermissionsExt;
        // The umask decides who else may read, as for any file: a group can share a store.
        let mode = PermissionsExt::from_mode(0o666);
        tempfile::Builder::new()
            .prefix(&self.staged_prefix())
            .permissions(mode)
            .tempfile_in(self.staging()?)
    }

    /// A directory in [`Self::staging`], removed when dropped.
    pub fn stage_directory(&self) -> io::Result<TempDir> {
        tempfile::Builder::new()
            .prefix(&self.staged_prefix())
            .tempdir_in(self.staging()?)
    }

    /// By which a collection tells whose lease to look for.
    fn staged_prefix(&self) -> String {
        format!("{}+", self.name)
    }

    /// A file in scratch that has no name, and goes when it is closed.
    pub fn spool(&self) -> Result<std::fs::File> {
        Ok(tempfile::tempfile_in(self.work_directory()?)?)
    }

    /// Gives a staged file its name. Losing the race to another writer counts as success.
    fn publish(&self, staged: NamedTempFile, path: &Path) -> io::Result<()> {
        staged.as_file().sync_all()?;
        self.lease.hold(path);
        fs_err::create_dir_all(path.parent().unwrap_or(&self.root))?;
        match staged.persist_noclobber(path) {
            Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
            _ => Ok(()),
        }
    }

    fn write_new(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut staged = self.stage()?;
        staged.write_all(bytes)?;
        self.publish(staged, path)
    }

    /// A downloaded file. One that is missing or damaged is fetched again; `fetch` must verify what it returns.
    pub fn blob(&self, digest: Digest, fetch: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let path = self.blob_path(digest);
        match std::fs::read(&path) {
            Ok(bytes) if Digest::of(&bytes) == digest => return Ok(bytes),
            Ok(_) => drop(std::fs::remove_file(&path)),
            Err(_) => {}
        }
        let bytes = fetch()?;
        self.write_new(&path, &bytes)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(bytes)
    }

    pub fn has_blob(&self, digest: Digest) -> bool {
        self.blob_path(digest).exists()
    }

    pub fn blob_path(&self, digest: Digest) -> PathBuf {
        self.held(self.root.join(BLOBS).join(digest.hex()))
    }
}

/// In order; none if the folder cannot be read.
fn entries(folder: &Path) -> Vec<PathBuf> {
    all_entries(folder).unwrap_or_default()
}

/// Those that a store could have made, in order: the user's own files may lie in a folder that became one.
/// A folder that cannot be read is an error, since what it holds may be all that keeps something from removal.
fn own_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    static OWN_NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([0-9a-f]{16}|[0-9]{10,}\.[0-9]{3}-|\.tmp[0-9A-Za-z]{6}$|[0-9.]+-.*\.pack$)").unwrap()
    });
    let mut paths = all_entries(folder)?;
    paths.retain(|path| OWN_NAME.is_match(&path.file_name().unwrap_or_default().to_string_lossy()));
    Ok(paths)
}

fn all_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let listed = fs_err::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listed {
        Err(error) if is_gone(&error) || error.kind() == io::ErrorKind::NotADirectory => Vec::new(),
        other => other?,
    };
    paths.sort();
    Ok(paths)
}

/// NFS has a word of its own for a file that another node has removed.
fn is_gone(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle
    )
}

/// A name for this process that no other writer has, on any node or at any time.
pub fn writer_name() -> &'static str {
    static NAME: OnceLock<String> = OnceLock::new();
    NAME.get_or_init(fresh_name)
}

fn fresh_name() -> String {
    let mut random = [0; 4];
    let _ = rustix::rand::getrandom(&mut random[..], rustix::rand::GetRandomFlags::empty());
    let seconds = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    format!(
        "{seconds:.3}-{}-{}-{}",
        node_name(),
        std::process::id(),
        hex::encode(random)
    )
}

fn node_name() -> String {
    crate::base::text::file_name(&rustix::system::uname().nodename().to_string_lossy())
}

#[cfg(test)]
mod tests;
