//! Two digests of a directory tree: a thorough one of what it holds, and a quick one that changes at every write.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};

use crate::base::cancel;
use crate::base::digest::{Digest, Hashing};
use crate::tree;

pub struct Fingerprint {
    /// Covers names, modes, link targets, and files' times and bytes. It is the same for every unpacking of a layer.
    pub contents: Digest,
    /// What [`of_inodes`] would have returned for the files as they were read.
    pub inodes: Digest,
}

/// Returns a digest of the name, inode number and change time of everything below `root`. It reads no file.
///
/// The kernel sets the change time at every write, and unlike the modification time it cannot be set back.
pub fn of_inodes(root: &Path) -> io::Result<Digest> {
    let mut inodes = Hashing::new(io::sink());
    walk(tree::open_root(root)?.as_fd(), 0, &mut |entry| {
        entry.write_inode(&mut inodes)
    })?;
    Ok(inodes.finish().1)
}

/// Reads everything below `root`.
pub fn of_contents(root: &Path) -> io::Result<Fingerprint> {
    let mut inodes = Hashing::new(io::sink());
    let mut contents = Hashing::new(io::sink());
    let mut buffer = vec![0; 1 << 17];
    walk(tree::open_root(root)?.as_fd(), 0, &mut |entry| {
        cancel::check()?;
        entry.write_inode(&mut inodes)?;
        entry.write_contents(&mut contents, &mut buffer)
    })?;
    Ok(Fingerprint {
        contents: contents.finish().1,
        inodes: inodes.finish().1,
    })
}

struct Entry<'a> {
    parent: BorrowedFd<'a>,
    name: &'a CStr,
    depth: usize,
    stat: Stat,
}

/// Visits everything below `dir`, sorted by name and each directory before its entries.
fn walk(dir: BorrowedFd, depth: usize, visit: &mut dyn FnMut(&Entry) -> io::Result<()>) -> io::Result<()> {
    if depth > tree::MAX_DEPTH {
        return Err(io::Error::other("directories are nested deeper than in any layer"));
    }
    for name in tree::names(dir)? {
        let entry = Entry {
            parent: dir,
            name: &name,
            depth,
            stat: rustix::fs::statat(dir, &name, AtFlags::SYMLINK_NOFOLLOW)?,
        };
        visit(&entry)?;
        if entry.kind() == FileType::Directory && entry.owner_may(Mode::RUSR | Mode::XUSR) {
            walk(tree::open_child(dir, &name)?.as_fd(), depth + 1, visit)?;
        }
    }
    Ok(())
}

impl Entry<'_> {
    fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    /// Returns whether the owner has `access`. What a layer hides even from its owner is known only by its inode.
    fn owner_may(&self, access: Mode) -> bool {
        Mode::from_raw_mode(self.stat.st_mode).contains(access)
    }

    /// Writes the name and the depth, which in the order of the walk tell the whole path.
    fn write_place(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&self.depth.to_le_bytes())?;
        out.write_all(self.name.to_bytes_with_nul())
    }

    fn write_inode(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_place(out)?;
        out.write_all(&self.stat.st_ino.to_le_bytes())?;
        out.write_all(&self.stat.st_size.to_le_bytes())?;
        out.write_all(&self.stat.st_ctime.to_le_bytes())?;
        out.write_all(&self.stat.st_ctime_nsec.to_le_bytes())
    }

    fn write_contents(&self, out: &mut impl Write, buffer: &mut [u8]) -> io::Result<()> {
        self.write_place(out)?;
        out.write_all(&self.stat.st_mode.to_le_bytes())?;
        match self.kind() {
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(self.parent, self.name, Vec::new())?;
                out.write_all(target.as_bytes_with_nul())
            }
            FileType::RegularFile => {
                // The time counts because make decides by it.
                out.write_all(&self.stat.st_mtime.to_le_bytes())?;
                out.write_all(&self.stat.st_size.to_le_bytes())?;
                if self.owner_may(Mode::RUSR) {
                    out.write_all(&self.checksum(buffer)?.to_le_bytes())?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Returns the file's CRC-32. Only its user can reach scratch, so this must find accidents, not forgeries.
    fn checksum(&self, buffer: &mut [u8]) -> io::Result<u32> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(self.parent, self.name, flags, Mode::empty())?);
        let mut checksum = crc32fast::Hasher::new();
        loop {
            match file.read(buffer) {
                Ok(0) => return Ok(checksum.finalize()),
                Ok(count) => checksum.update(&buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}
