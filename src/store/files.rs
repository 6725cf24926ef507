//! Listing and dating files that other processes, on other nodes too, may remove at any moment.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

use super::layout;

/// What has not been touched for this long was left by a process that is dead.
pub const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

/// Returns the sorted entries of `folder`, or none if it is missing.
///
/// A folder that cannot be read is an error, since what it holds may be all that keeps something from removal.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let listed = fs_err::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listed {
        Err(error) if is_gone(&error) || error.kind() == io::ErrorKind::NotADirectory => Vec::new(),
        other => other?,
    };
    paths.sort();
    Ok(paths)
}

/// Returns the sorted entries of `folder`, or none if it cannot be read.
pub fn list_or_empty(folder: &Path) -> Vec<PathBuf> {
    list(folder).unwrap_or_default()
}

/// Lists only what proofbox could have made, since a folder that became a store may hold the user's own files.
pub fn list_own(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = list(folder)?;
    paths.retain(|path| layout::is_own_name(path));
    Ok(paths)
}

/// Returns whether `error` says that a file does not exist. NFS has its own error for one that another node removed.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle
    )
}

/// Sets a file's time by its file system's clock, which all nodes share.
pub fn touch(path: &Path) -> io::Result<()> {
    let now = Timespec {
        tv_sec: 0,
        tv_nsec: UTIME_NOW,
    };
    let times = Timestamps {
        last_access: now,
        last_modification: now,
    };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())?)
}

/// Returns how long before `now` a file was written or touched.
pub fn age(path: &Path, now: SystemTime) -> Option<Duration> {
    let modified = path.symlink_metadata().ok()?.modified().ok()?;
    Some(now.duration_since(modified).unwrap_or_default())
}

/// Returns whether a file exists and was last written or touched more than `limit` ago.
pub fn is_older_than(path: &Path, limit: Duration) -> bool {
    age(path, SystemTime::now()).is_some_and(|age| age > limit)
}
