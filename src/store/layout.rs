//! The names of the folders in the store and in scratch, and of the files that each process writes there.

use std::path::Path;
use std::sync::{LazyLock, OnceLock};

use regex::Regex;

use crate::base::text;

pub const MARKER: &str = "proofbox-store.json";
pub const ANNOUNCEMENTS: &str = "collecting";
pub const BLOBS: &str = "blobs";
pub const BUNDLES: &str = "bundles";
pub const LEASES: &str = "leases";
pub const MIRRORS: &str = "mirrors";
pub const REFERENCES: &str = "refs";
pub const RESULTS: &str = "results";
pub const STAGING: &str = "staging";

/// Holds packed layers in the store, and unpacked ones in scratch.
pub const LAYERS: &str = "layers";
pub const LAYER_SUFFIX: &str = ".tar.zst";

// These are only in scratch.
pub const DISK_IMAGES: &str = "images";
pub const RUNS: &str = "runs";
pub const SPARE_COPIES: &str = "copies";
pub const WORKSPACES: &str = "workspaces";

/// Returns `path` relative to `root`, which is how leases and bundles name a file.
pub fn relative_name(root: &Path, path: &Path) -> String {
    path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned()
}

/// Returns whether proofbox could have given `path` its last component.
pub fn is_own_name(path: &Path) -> bool {
    static OWN_NAME: LazyLock<Regex> = LazyLock::new(|| {
        let digest = "[0-9a-f]{16}";
        let unique = r"[0-9]{10,}\.[0-9]{3}-";
        let temporary = r"\.tmp[0-9A-Za-z]{6}$";
        let pack = r"[0-9.]+-.*\.pack$";
        Regex::new(&format!("^({digest}|{unique}|{temporary}|{pack})")).unwrap()
    });
    OWN_NAME.is_match(&path.file_name().unwrap_or_default().to_string_lossy())
}

/// Returns a name for this process that no other writer has, on any node or at any time.
pub fn writer_name() -> &'static str {
    static NAME: OnceLock<String> = OnceLock::new();
    NAME.get_or_init(unique_name)
}

/// Returns a new name each time. Names sort by the time of their making.
pub fn unique_name() -> String {
    let mut random = [0; 4];
    let _ = rustix::rand::getrandom(&mut random[..], rustix::rand::GetRandomFlags::empty());
    let random = hex::encode(random);
    let seconds = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    format!("{seconds:.3}-{}-{}-{random}", node_name(), std::process::id())
}

/// Returns the host name, made safe for a file name.
pub fn node_name() -> String {
    text::file_name(&rustix::system::uname().nodename().to_string_lossy())
}

/// Returns the kernel's name for the present boot.
pub fn boot_id() -> Option<&'static str> {
    static ID: LazyLock<Option<String>> =
        LazyLock::new(|| std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok());
    ID.as_deref()
}
