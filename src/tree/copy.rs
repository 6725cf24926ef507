//! Copying a layer onto a directory, where no overlay can stack them.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use super::directory::with_path;
use super::limits::check_depth;
use super::remove::remove;
use crate::base::cancel;

/// Lays `from` over `to` as overlayfs would show it, keeping modes and times and leaving out the paths in `except`.
/// Files share their blocks where the file system can reflink; they are never hard-linked to `from`.
pub fn copy_layer(from: &Path, to: &Path, owner: Option<u32>, except: &[PathBuf]) -> io::Result<()> {
    Copier::new(owner, except).entry(from, &fs_err::metadata(from)?, to, 0)
}

pub(super) struct Copier<'a> {
    owner: Option<u32>,
    except: &'a [PathBuf],
    /// The first copy of each file that has several names, by device and inode.
    linked: HashMap<(u64, u64), PathBuf>,
}

impl<'a> Copier<'a> {
    pub fn new(owner: Option<u32>, except: &'a [PathBuf]) -> Self {
        Self {
            owner,
            except,
            linked: HashMap::new(),
        }
    }

    pub fn entry(&mut self, from: &Path, metadata: &Metadata, to: &Path, depth: usize) -> io::Result<()> {
        cancel::check()?;
        let kind = metadata.file_type();
        match to.symlink_metadata() {
            // The directory must be writable until it is filled.
            Ok(present) if present.is_dir() && kind.is_dir() => {
                fs_err::set_permissions(to, PermissionsExt::from_mode(0o700))?
            }
            Ok(_) => remove(to)?,
            Err(_) => {}
        }
        if kind.is_dir() {
            self.directory(from, to, depth)?;
        } else if kind.is_file() {
            if self.link_to_earlier_copy(metadata, to) {
                return Ok(());
            }
            copy_file(from, to)?;
        } else if kind.is_symlink() {
            std::os::unix::fs::symlink(fs_err::read_link(from)?, to)?;
        } else {
            // A whiteout has done its work above. Sockets and FIFOs would lead to the host's processes.
            return Ok(());
        }
        self.copy_attributes(metadata, to)
    }

    fn directory(&mut self, from: &Path, to: &Path, depth: usize) -> io::Result<()> {
        check_depth(from, depth)?;
        fs_err::create_dir_all(to)?;
        for child in fs_err::read_dir(from)? {
            let child = child?;
            if !self.except.contains(&child.path()) {
                let target = to.join(child.file_name());
                self.entry(&child.path(), &child.metadata()?, &target, depth + 1)?;
            }
        }
        Ok(())
    }

    /// Makes `to` a hard link if the file has been copied under another name. Returns whether it did.
    fn link_to_earlier_copy(&mut self, metadata: &Metadata, to: &Path) -> bool {
        if metadata.nlink() <= 1 {
            return false;
        }
        let inode = (metadata.dev(), metadata.ino());
        let first = self.linked.entry(inode).or_insert_with(|| to.to_owned());
        // Some file systems have no hard links; a copy will do there.
        first != to && std::fs::hard_link(first, to).is_ok()
    }

    pub fn copy_attributes(&self, metadata: &Metadata, to: &Path) -> io::Result<()> {
        if self.owner.is_some() {
            std::os::unix::fs::lchown(to, self.owner, self.owner).map_err(|error| with_path(to, error))?;
        }
        if !metadata.is_symlink() {
            fs_err::set_permissions(to, PermissionsExt::from_mode(metadata.mode() & 0o1777))?;
        }
        let time = Timespec {
            tv_sec: metadata.mtime(),
            tv_nsec: metadata.mtime_nsec(),
        };
        let times = Timestamps {
            last_access: time,
            last_modification: time,
        };
        Ok(rustix::fs::utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = File::open(from).map_err(|error| with_path(from, error))?;
    let mut copy = File::create_new(to)?;
    if rustix::fs::ioctl_ficlone(&copy, &source).is_err() {
        io::copy(&mut source, &mut copy).map_err(|error| with_path(to, error))?;
    }
    Ok(())
}
