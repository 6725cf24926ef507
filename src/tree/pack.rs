//! Packing a tree as a tar stream that depends on nothing but names, modes and contents.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use serde::{Deserialize, Serialize};
use tar::{Builder, EntryType, Header};

use super::directory::{confined, descend, names, open_child, os_str, with_path};
use super::entry::{header, whiteout_of};
use super::limits::{check_depth, refusal};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Times {
    /// Every entry gets [`super::FIXED_MTIME`], for trees that are named by their digest.
    Fixed,
    Kept,
}

/// Packs `root/path`, naming entries from `root`. Hard links become copies; other file systems are not entered.
pub fn pack(root: impl AsFd, path: &Path, times: Times, out: impl Write) -> io::Result<()> {
    let parts = confined(path)?;
    let mut packer = Packer {
        tar: Builder::new(out),
        times,
        is_live: false,
    };
    match parts.split_last() {
        None => packer.children(root.as_fd(), &mut PathBuf::new(), 0)?,
        Some((name, parents)) => {
            let parent = descend(root, parents, false, None)?;
            packer.entry(parent.as_fd(), name, &mut parts.iter().collect(), None, 0)?;
        }
    }
    packer.tar.finish()
}

/// Packs `root/path` under the name `top`, while processes may be changing it.
///
/// What vanishes is left out, a file that shrinks is padded, and every special file is packed as a FIFO.
pub fn pack_live(root: impl AsFd, path: &Path, top: &OsStr, out: impl Write) -> io::Result<()> {
    let parts = confined(path)?;
    let (name, parents) = parts
        .split_last()
        .map_or((".".as_ref(), &[][..]), |(name, rest)| (*name, rest));
    let mut packer = Packer {
        tar: Builder::new(out),
        times: Times::Kept,
        is_live: true,
    };
    let parent = descend(root, parents, false, None)?;
    packer.entry(parent.as_fd(), name, &mut top.into(), None, 0)?;
    packer.tar.finish()
}

/// Writes an archive of one executable file.
pub fn one_file(out: impl Write, name: &str, content: &[u8]) -> io::Result<()> {
    let mut archive = Builder::new(out);
    archive.append_data(
        &mut header(EntryType::Regular, 0o755, content.len() as u64),
        name,
        content,
    )?;
    archive.finish()
}

/// Writes a layer that only takes `paths` away from those below it.
pub fn whiteouts(out: impl Write, paths: &[&Path]) -> io::Result<()> {
    let mut archive = Builder::new(out);
    for path in paths {
        let marker = whiteout_of(&PathBuf::from_iter(confined(path)?));
        archive.append_data(&mut header(EntryType::Regular, 0o644, 0), marker, io::empty())?;
    }
    archive.finish()
}

struct Packer<W: Write> {
    tar: Builder<W>,
    times: Times,
    is_live: bool,
}

impl<W: Write> Packer<W> {
    fn children(&mut self, dir: BorrowedFd, path: &mut PathBuf, depth: usize) -> io::Result<()> {
        check_depth(path, depth)?;
        let device = rustix::fs::fstat(dir)?.st_dev;
        for name in names(dir)? {
            path.push(os_str(&name));
            match self.entry(dir, os_str(&name), path, Some(device), depth) {
                Err(error) if self.is_live && error.kind() == io::ErrorKind::NotFound => {}
                other => other?,
            }
            path.pop();
        }
        Ok(())
    }

    /// Packs `name` in `dir` as `path`. A directory that is not on `device` is packed as an empty one.
    fn entry(
        &mut self,
        dir: BorrowedFd,
        name: &OsStr,
        path: &mut PathBuf,
        device: Option<u64>,
        depth: usize,
    ) -> io::Result<()> {
        let stat = rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).map_err(|error| with_path(path, error))?;
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => {
                self.tar
                    .append_data(&mut self.header(EntryType::Directory, &stat, 0), &path, io::empty())?;
                if device.is_none_or(|device| device == stat.st_dev) {
                    let child = open_child(dir, name).map_err(|error| with_path(path, error))?;
                    self.children(child.as_fd(), path, depth + 1)?;
                }
                Ok(())
            }
            FileType::RegularFile => {
                let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let file =
                    File::from(rustix::fs::openat(dir, name, flags, Mode::empty()).map_err(|e| with_path(path, e))?);
                let size = stat.st_size as u64;
                let padding = io::repeat(0).take(if self.is_live { size } else { 0 });
                let mut content = file.chain(padding).take(size);
                self.tar
                    .append_data(&mut self.header(EntryType::Regular, &stat, size), &path, &mut content)?;
                if content.limit() > 0 {
                    Err(refusal(path, "shrank while it was read"))
                } else {
                    Ok(())
                }
            }
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(dir, name, Vec::new())?;
                let mut header = self.header(EntryType::Symlink, &stat, 0);
                self.tar
                    .append_link(&mut header, &path, OsStr::from_bytes(target.as_bytes()))
            }
            _ if self.is_live => {
                let mut header = self.header(EntryType::Fifo, &stat, 0);
                self.tar.append_data(&mut header, &path, io::empty())
            }
            _ => Err(refusal(path, "is a FIFO, socket or device, not a file")),
        }
    }

    fn header(&self, kind: EntryType, stat: &Stat, size: u64) -> Header {
        let mut header = header(kind, stat.st_mode, size);
        if let Times::Kept = self.times {
            header.set_mtime(stat.st_mtime.max(0) as u64);
        }
        header
    }
}
