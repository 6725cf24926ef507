//! Opening and listing directories by descriptor, without following links.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::limits::{check_depth, refusal};

/// Opens a directory of our own choosing, following links on the way.
pub fn open_root(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty()).map_err(|error| with_path(path, error))
}

/// Opens the directory `name` in `parent`, and fails if it is a link.
pub fn open_child(parent: impl AsFd, name: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(parent, name, flags, Mode::empty())
}

/// Returns the names in a directory, sorted by their bytes.
pub fn names(dir: impl AsFd) -> io::Result<Vec<CString>> {
    let mut names = Vec::new();
    for entry in rustix::fs::Dir::read_from(dir)? {
        let entry = entry?;
        if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
            names.push(entry.file_name().to_owned());
        }
    }
    names.sort();
    Ok(names)
}

/// Returns the parts of a path that must stay below its root. A leading slash is dropped, as tar drops it.
pub fn confined(path: &Path) -> io::Result<Vec<&OsStr>> {
    let mut parts = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(part) => parts.push(part),
            Component::ParentDir => return Err(refusal(path, "leads out of its directory through `..`")),
            _ => {}
        }
    }
    if let Some(first) = parts.first() {
        check_depth(Path::new(first), parts.len())?;
    }
    Ok(parts)
}

/// Walks down from `root`, refusing links. With `create`, missing directories are made and given to `owner`.
pub fn descend(root: impl AsFd, parts: &[&OsStr], create: bool, owner: Option<u32>) -> io::Result<OwnedFd> {
    let mut dir = open_child(root, ".")?;
    for (depth, &part) in parts.iter().enumerate() {
        let shown = || parts[..=depth].iter().collect::<PathBuf>();
        let made = create && rustix::fs::mkdirat(&dir, part, Mode::from_raw_mode(0o755)).is_ok();
        dir = open_child(&dir, part).map_err(|error| match error {
            Errno::NOTDIR | Errno::LOOP => refusal(&shown(), "is a link or a file, not a directory"),
            other => with_path(&shown(), other),
        })?;
        if made && let Some(owner) = owner {
            std::os::unix::fs::fchown(&dir, Some(owner), Some(owner))?;
        }
    }
    Ok(dir)
}

pub(super) fn os_str(name: &CString) -> &OsStr {
    OsStr::from_bytes(name.as_bytes())
}

/// Returns `error` with `path` before its message.
pub fn with_path(path: &Path, error: impl Into<io::Error>) -> io::Error {
    let error = error.into();
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
