//! What the host and the guest agree on: the names of devices and folders, and the messages that start a sandbox.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::sandbox::{Isolation, Spec};

/// The argument that makes this program the guest's pid 1.
pub const GUEST_ARGUMENT: &str = "--vm-guest";

pub const KEEPER_PORT: &str = "keeper";
pub const INIT_PORT: &str = "init";
/// The supervisor writes to this port for as long as it is not stopped.
pub const HEARTBEAT_PORT: &str = "heartbeat";

pub const WRITABLE_DISK: &str = "writable";
/// Where the guest mounts the writable disk.
pub const SCRATCH: &str = "/scratch";
/// The one entry of each read-only disk: a directory, or a single file.
pub const TREE: &str = "tree";
/// The folder of kernel modules, both beside the kernel and in the guest.
pub const MODULES: &str = "modules";

pub const BOOT_TIMEOUT: Duration = Duration::from_secs(180);

pub fn disk_name(number: usize) -> String {
    format!("disk{number}")
}

/// Returns the guest's path for the content of a read-only disk.
pub fn tree_of_disk(number: usize) -> PathBuf {
    Path::new("/").join(disk_name(number)).join(TREE)
}

#[derive(Serialize, Deserialize)]
pub struct ToGuest {
    /// Its paths are the guest's.
    pub spec: Spec,
    pub disks: usize,
    pub now: SystemTime,
}

#[derive(Serialize, Deserialize)]
pub enum FromGuest {
    Hello,
    Started(Result<Box<Isolation>, String>),
}
