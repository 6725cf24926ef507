//! Noting in an extended attribute which tree a file is a packed copy of.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::XattrFlags;

const SOURCE_ATTRIBUTE: &str = "user.proofbox.source";

/// Notes on `file` which tree it is a packed copy of, where the file system allows.
pub fn note_source(file: impl AsFd, tree: &Path) {
    let _ = rustix::fs::fsetxattr(file, SOURCE_ATTRIBUTE, tree.as_os_str().as_bytes(), XattrFlags::empty());
}

/// Returns what [`note_source`] noted on `file`.
pub fn source_of(file: &Path) -> Option<PathBuf> {
    let mut value = [0; libc::PATH_MAX as usize];
    let length = rustix::fs::getxattr(file, SOURCE_ATTRIBUTE, &mut value[..]).ok()?;
    Some(OsStr::from_bytes(&value[..length]).into())
}
