//! Unpacking a tar stream from anyone, without writing outside the destination.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;
use tar::EntryType;

use super::{MOST_BYTES, MOST_ENTRIES, WHITEOUT, at, confined, descend, refusal};
use crate::base::cancel;

pub struct Unpack {
    /// The user and group to give every file, when root unpacks for an unprivileged sandbox.
    pub owner: Option<u32>,
    /// Turn `.wh.NAME` entries into overlayfs whiteouts.
    pub whiteouts: bool,
    pub most_bytes: u64,
}

impl Default for Unpack {
    fn default() -> Self {
        Self {
            owner: None,
            whiteouts: false,
            most_bytes: MOST_BYTES,
        }
    }
}

/// Refuses `..`, paths through links, and special files. Set-id bits and extended attributes are dropped.
pub fn unpack(archive: impl Read, root: impl AsFd, options: &Unpack) -> io::Result<()> {
    let mut unpacker = Unpacker {
        root: root.as_fd(),
        options,
        parent: None,
        directories: Vec::new(),
        bytes: 0,
    };
    let mut archive = tar::Archive::new(archive);
    for (count, entry) in (1..).zip(archive.entries()?) {
        cancel::check()?;
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if count > MOST_ENTRIES {
            return Err(refusal(&path, "is past the limit of 2,000,000 entries in an archive"));
        }
        unpacker
            .entry(&path, &mut entry)
            .map_err(|e| if e.raw_os_error().is_some() { at(&path, e) } else { e })?;
    }
    // Last, and deepest first: a directory may be read-only, and filling it changes its time.
    unpacker.directories.sort_by(|a, b| b.0.cmp(&a.0));
    for (path, mode, times) in &unpacker.directories {
        let dir = descend(unpacker.root, &confined(path)?, false, None)?;
        rustix::fs::futimens(&dir, times)?;
        rustix::fs::fchmod(&dir, *mode)?;
    }
    Ok(())
}

struct Unpacker<'a> {
    root: BorrowedFd<'a>,
    options: &'a Unpack,
    /// The last entry's directory, which is usually the next one's too.
    parent: Option<(PathBuf, OwnedFd)>,
    directories: Vec<(PathBuf, Mode, Timestamps)>,
    bytes: u64,
}

impl Unpacker<'_> {
    fn entry(&mut self, path: &Path, entry: &mut tar::Entry<impl Read>) -> io::Result<()> {
        let kind = entry.header().entry_type();
        let parts = confined(path)?;
        let Some((&name, parents)) = parts.split_last().filter(|_| kind != EntryType::XGlobalHeader) else {
            return Ok(());
        };
        let parent_path: PathBuf = parents.iter().collect();
        let parent = match self.parent.take() {
            Some((known, dir)) if known == parent_path => dir,
            _ => descend(self.root, parents, true, self.options.owner)?,
        };
        let mode = Mode::from_raw_mode(entry.header().mode()? & 0o1777);
        let time = Timespec {
            tv_sec: entry.header().mtime()?.min(i64::MAX as u64) as i64,
            tv_nsec: 0,
        };
        let times = Timestamps {
            last_access: time,
            last_modification: time,
        };
        let whiteout = name
            .as_bytes()
            .strip_prefix(WHITEOUT)
            .filter(|_| self.options.whiteouts);
        let name = whiteout.map_or(name, OsStr::from_bytes);
        let link_target = || {
            entry
                .link_name()?
                .map(|t| t.into_owned())
                .ok_or_else(|| refusal(path, "links to nothing"))
        };
        match kind {
            _ if whiteout.is_some() => {
                if matches!(name.as_bytes(), b"" | b"." | b"..") || name.as_bytes().starts_with(WHITEOUT) {
                    return Err(refusal(path, "is not a whiteout that proofbox knows"));
                }
                replacing(&parent, name, || {
                    rustix::fs::mknodat(&parent, name, FileType::CharacterDevice, Mode::empty(), 0)
                })?;
            }
            EntryType::Directory => {
                if super::open_child(&parent, name).is_err() {
                    replacing(&parent, name, || rustix::fs::mkdirat(&parent, name, Mode::RWXU))?;
                }
                self.directories.push((parts.iter().collect(), mode, times));
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.bytes = self.bytes.saturating_add(entry.size());
                if self.bytes > self.options.most_bytes {
                    return Err(refusal(
                        path,
                        &format!("takes the archive past {} bytes", self.options.most_bytes),
                    ));
                }
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = File::from(replacing(&parent, name, || {
                    rustix::fs::openat(&parent, name, flags, Mode::RUSR)
                })?);
                let mut buffered = io::BufWriter::with_capacity(entry.size().clamp(1, 1 << 18) as usize, &file);
                if io::copy(entry, &mut buffered)? != entry.size() {
                    return Err(refusal(path, "is cut short"));
                }
                io::Write::flush(&mut buffered)?;
                rustix::fs::fchmod(&file, mode)?;
                rustix::fs::futimens(&file, &times)?;
            }
            EntryType::Symlink => {
                let target = link_target()?;
                replacing(&parent, name, || rustix::fs::symlinkat(&target, &parent, name))?;
                rustix::fs::utimensat(&parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
            }
            EntryType::Link => {
                let target = link_target()?;
                let target_parts = confined(&target)?;
                let (&target_name, target_parents) = target_parts
                    .split_last()
                    .ok_or_else(|| refusal(path, "links to the root"))?;
                let source = descend(self.root, target_parents, false, None)?;
                replacing(&parent, name, || {
                    rustix::fs::linkat(&source, target_name, &parent, name, AtFlags::empty())
                })?;
            }
            _ => return Err(refusal(path, "is a FIFO or a device, which an archive may not hold")),
        }
        if let Some(owner) = self.options.owner {
            let (user, group) = (Some(Uid::from_raw(owner)), Some(Gid::from_raw(owner)));
            rustix::fs::chownat(&parent, name, user, group, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        self.parent = Some((parent_path, parent));
        Ok(())
    }
}

/// Unlinks what is in the way instead of opening it, since it may be a link to anywhere.
fn replacing<T>(parent: &OwnedFd, name: &OsStr, create: impl Fn() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
    match create() {
        Err(Errno::EXIST) => rustix::fs::unlinkat(parent, name, AtFlags::empty()).and_then(|()| create()),
        other => other,
    }
}
