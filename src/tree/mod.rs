//! Directory trees that may be hostile: packing, unpacking, copying, measuring and removing them.
//!
//! Nothing here follows a symbolic link below the directory that it was given.

mod copy;
mod expansion;
mod pack;
mod remove;
mod stack;
mod subtract;
mod unpack;

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

pub use copy::copy_layer;
pub use expansion::{Allowance, decompressed, is_compressed};
pub use pack::{Times, header, one_file, pack, whiteouts};
pub use remove::remove;
use rustix::fs::{Mode, OFlags};
pub use stack::Stack;
pub use subtract::subtract;
pub use unpack::{Unpack, unpack};

/// The time that every file of a layer carries: 2020-01-01, older than anything a build writes.
pub const FIXED_MTIME: u64 = 1_577_836_800;

/// Directories nested deeper than this are refused.
pub const DEEPEST: usize = 256;

/// What one archive may hold.
pub const MOST_ENTRIES: u64 = 2_000_000;
pub const MOST_BYTES: u64 = 64 << 30;

/// In a layer's archive, an empty file with this prefix deletes its namesake from the layers below.
const WHITEOUT: &[u8] = b".wh.";

const SOURCE_ATTRIBUTE: &str = "user.proofbox.source";

/// Opens a directory of our own choosing, following links on the way.
pub fn open_root(path: &Path) -> io::Result<OwnedFd> {
    rustix::fs::open(
        path,
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )
    .map_err(|error| at(path, error))
}

pub fn open_child(parent: impl AsFd, name: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(parent, name, flags, Mode::empty())
}

/// The names in a directory, sorted by their bytes.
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

/// The parts of a path that must stay below its root. A leading slash is dropped, as tar drops it.
pub fn confined(path: &Path) -> io::Result<Vec<&OsStr>> {
    let mut parts = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(part) => parts.push(part),
            Component::ParentDir => return Err(refusal(path, "leads out of its directory through `..`")),
            _ => {}
        }
    }
    if parts.len() > DEEPEST {
        return Err(refusal(Path::new(parts[0]), "is nested more than 256 directories deep"));
    }
    Ok(parts)
}

/// Walks down from `root`, refusing links. With `create`, missing directories are made and given to `owner`.
pub fn descend(root: impl AsFd, parts: &[&OsStr], create: bool, owner: Option<u32>) -> io::Result<OwnedFd> {
    let mut dir = open_child(root, ".")?;
    for (depth, &part) in parts.iter().enumerate() {
        let shown = || parts[..=depth].iter().collect::<std::path::PathBuf>();
        let made = create && rustix::fs::mkdirat(&dir, part, Mode::from_raw_mode(0o755)).is_ok();
        dir = open_child(&dir, part).map_err(|error| match error {
            rustix::io::Errno::NOTDIR | rustix::io::Errno::LOOP => {
                refusal(&shown(), "is a link or a file, not a directory")
            }
            other => at(&shown(), other),
        })?;
        if made && let Some(owner) = owner {
            std::os::unix::fs::fchown(&dir, Some(owner), Some(owner))?;
        }
    }
    Ok(dir)
}

/// Notes on `file` which tree it is a packed copy of, where the file system allows.
pub fn note_source(file: impl AsFd, tree: &Path) {
    let _ = rustix::fs::fsetxattr(
        file,
        SOURCE_ATTRIBUTE,
        tree.as_os_str().as_bytes(),
        rustix::fs::XattrFlags::empty(),
    );
}

pub fn source_of(file: &Path) -> Option<std::path::PathBuf> {
    let mut value = [0; libc::PATH_MAX as usize];
    let length = rustix::fs::getxattr(file, SOURCE_ATTRIBUTE, &mut value[..]).ok()?;
    Some(OsStr::from_bytes(&value[..length]).into())
}

fn os(name: &CString) -> &OsStr {
    OsStr::from_bytes(name.as_bytes())
}

fn at(path: &Path, error: impl Into<io::Error>) -> io::Error {
    let error = error.into();
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn refusal(path: &Path, why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{} {why}", path.display()))
}

#[cfg(test)]
mod tests;
