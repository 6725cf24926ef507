//! Removing a tree whatever its modes and however deep it goes.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;

use super::directory::{names, open_child, open_root, with_path};

/// Below this depth a subtree is moved to the top instead of entered, which bounds stack and descriptors.
const HOIST_DEPTH: usize = 32;

/// Removes a file or tree that nothing is writing to any more. A missing one is no error.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(metadata) if !metadata.is_dir() => return fs_err::remove_file(path),
        _ => {}
    }
    rustix::fs::chmod(path, Mode::RWXU).map_err(|error| with_path(path, error))?;
    let top = open_root(path)?;
    let mut hoisted = 0;
    // Each pass empties the subtrees that the one before it moved to the top.
    loop {
        let before = hoisted;
        empty(top.as_fd(), top.as_fd(), 0, &mut hoisted).map_err(|error| with_path(path, error))?;
        if hoisted == before {
            return fs_err::remove_dir(path);
        }
    }
}

/// Removes everything in `dir`, but for the subtrees that it moves into `top` and counts in `hoisted`.
fn empty(top: BorrowedFd, dir: BorrowedFd, depth: usize, hoisted: &mut u64) -> io::Result<()> {
    for name in names(dir)? {
        match rustix::fs::unlinkat(dir, &name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => continue,
            Err(Errno::ISDIR) => {}
            Err(error) => return Err(error.into()),
        }
        if rustix::fs::unlinkat(dir, &name, AtFlags::REMOVEDIR).is_ok() {
            continue;
        }
        rustix::fs::chmodat(dir, &name, Mode::RWXU, AtFlags::empty())?;
        if depth >= HOIST_DEPTH {
            hoist(top, dir, &name, hoisted)?;
        } else {
            empty(top, open_child(dir, &name)?.as_fd(), depth + 1, hoisted)?;
            rustix::fs::unlinkat(dir, &name, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(())
}

/// Moves `name` from `dir` into `top`, under the first name that is free.
fn hoist(top: BorrowedFd, dir: BorrowedFd, name: &CStr, hoisted: &mut u64) -> io::Result<()> {
    loop {
        *hoisted += 1;
        match rustix::fs::renameat(dir, name, top, format!("hoisted-{hoisted}")) {
            Err(Errno::NOTEMPTY | Errno::EXIST | Errno::NOTDIR) => {}
            other => return Ok(other?),
        }
    }
}
