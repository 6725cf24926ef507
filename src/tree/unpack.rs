//! Unpacking a tar stream from anyone, without writing outside the destination.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;
use tar::EntryType;

use super::directory::{confined, descend, open_child, with_path};
use super::entry::WHITEOUT;
use super::limits::{MAX_BYTES, check_entry_count, refusal};
use crate::base::cancel;

pub struct Unpack {
    /// The user and group to give every file, when root unpacks for an unprivileged sandbox.
    pub owner: Option<u32>,
    /// Whether each file gets the user and group that the archive names, and not `owner`.
    pub keeps_owners: bool,
    /// Whether `.wh.NAME` entries become overlayfs whiteouts.
    pub whiteouts: bool,
    pub most_bytes: u64,
}

impl Default for Unpack {
    fn default() -> Self {
        Self {
            owner: None,
            keeps_owners: false,
            whiteouts: false,
            most_bytes: MAX_BYTES,
        }
    }
}

/// Unpacks `archive` into `root`.
///
/// It refuses `..`, paths through links, and special files. Set-id bits and extended attributes are dropped.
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
        check_entry_count(&path, count)?;
        match unpacker.entry(&path, &mut entry) {
            Err(error) if error.raw_os_error().is_some() => return Err(with_path(&path, error)),
            other => other?,
        }
    }
    unpacker.finish_directories()
}

struct Unpacker<'a> {
    root: BorrowedFd<'a>,
    options: &'a Unpack,
    /// The last entry's directory, which is usually the next one's too.
    parent: Option<(PathBuf, OwnedFd)>,
    directories: Vec<(PathBuf, Attributes)>,
    bytes: u64,
}

struct Attributes {
    mode: Mode,
    times: Timestamps,
}

impl Attributes {
    fn of(entry: &mut tar::Entry<impl Read>) -> io::Result<Self> {
        let nanoseconds = nanoseconds_of(entry)?;
        let header = entry.header();
        let mode = Mode::from_raw_mode(header.mode()? & 0o1777);
        let time = Timespec {
            tv_sec: header.mtime()?.min(i64::MAX as u64) as i64,
            tv_nsec: nanoseconds.unwrap_or(0).into(),
        };
        let times = Timestamps {
            last_access: time,
            last_modification: time,
        };
        Ok(Self { mode, times })
    }

    fn apply(&self, file: impl AsFd) -> io::Result<()> {
        rustix::fs::futimens(&file, &self.times)?;
        Ok(rustix::fs::fchmod(&file, self.mode)?)
    }
}

/// Returns the fraction of a second in an entry's time, if a PAX header gives one.
fn nanoseconds_of(entry: &mut tar::Entry<impl Read>) -> io::Result<Option<u32>> {
    let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
    let time = extensions.find(|extension| extension.key() == Ok("mtime"));
    let fraction = time.and_then(|time| Some(time.value().ok()?.split_once('.')?.1));
    Ok(fraction.and_then(|digits| format!("{digits:0<9.9}").parse().ok()))
}

/// Where an entry is to be made.
#[derive(Clone, Copy)]
struct Target<'a> {
    parent: &'a OwnedFd,
    name: &'a OsStr,
    /// The path as the archive gives it, for messages.
    shown: &'a Path,
}

impl Unpacker<'_> {
    fn entry(&mut self, path: &Path, entry: &mut tar::Entry<impl Read>) -> io::Result<()> {
        let kind = entry.header().entry_type();
        let parts = confined(path)?;
        let (&name, parents) = match parts.split_last() {
            Some(split) if kind != EntryType::XGlobalHeader => split,
            _ => return Ok(()),
        };
        let parent_path: PathBuf = parents.iter().collect();
        let parent = match self.parent.take() {
            Some((known, dir)) if known == parent_path => dir,
            _ => descend(self.root, parents, true, self.options.owner)?,
        };
        let attributes = Attributes::of(entry)?;
        let mut target = Target {
            parent: &parent,
            name,
            shown: path,
        };
        if self.options.whiteouts
            && let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT)
        {
            target.name = OsStr::from_bytes(hidden);
            make_whiteout(target)?;
        } else {
            match kind {
                EntryType::Directory => {
                    make_directory(target)?;
                    self.directories.push((parts.iter().collect(), attributes));
                }
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    self.make_file(target, entry, &attributes)?;
                }
                EntryType::Symlink => make_symlink(target, &link_name(entry, path)?, &attributes)?,
                EntryType::Link => self.make_hard_link(target, &link_name(entry, path)?)?,
                _ => return Err(refusal(path, "is a FIFO or a device, which an archive may not hold")),
            }
        }
        let ids = if self.options.keeps_owners {
            Some((entry.header().uid()? as u32, entry.header().gid()? as u32))
        } else {
            self.options.owner.map(|owner| (owner, owner))
        };
        if let Some((user, group)) = ids {
            let user = Some(Uid::from_raw(user));
            let group = Some(Gid::from_raw(group));
            rustix::fs::chownat(&parent, target.name, user, group, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        self.parent = Some((parent_path, parent));
        Ok(())
    }

    fn make_file(
        &mut self,
        Target { parent, name, shown }: Target,
        entry: &mut tar::Entry<impl Read>,
        attributes: &Attributes,
    ) -> io::Result<()> {
        let most_bytes = self.options.most_bytes;
        self.bytes = self.bytes.saturating_add(entry.size());
        if self.bytes > most_bytes {
            return Err(refusal(shown, &format!("takes the archive past {most_bytes} bytes")));
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = || rustix::fs::openat(parent, name, flags, Mode::RUSR);
        let file = File::from(replacing(parent, name, create)?);
        let mut buffered = io::BufWriter::with_capacity(entry.size().clamp(1, 1 << 18) as usize, &file);
        if io::copy(entry, &mut buffered)? != entry.size() {
            return Err(refusal(shown, "is cut short"));
        }
        buffered.flush()?;
        attributes.apply(&file)
    }

    fn make_hard_link(&self, Target { parent, name, shown }: Target, original: &Path) -> io::Result<()> {
        let parts = confined(original)?;
        let Some((&original_name, original_parents)) = parts.split_last() else {
            return Err(refusal(shown, "links to the root"));
        };
        let original_parent = descend(self.root, original_parents, false, None)?;
        let create = || rustix::fs::linkat(&original_parent, original_name, parent, name, AtFlags::empty());
        Ok(replacing(parent, name, create)?)
    }

    /// Sets directories' attributes last and deepest first, since one may be read-only and filling it changes its time.
    fn finish_directories(mut self) -> io::Result<()> {
        self.directories.sort_by(|a, b| b.0.cmp(&a.0));
        for (path, attributes) in &self.directories {
            attributes.apply(descend(self.root, &confined(path)?, false, None)?)?;
        }
        Ok(())
    }
}

fn link_name(entry: &tar::Entry<impl Read>, shown: &Path) -> io::Result<PathBuf> {
    match entry.link_name()? {
        Some(name) => Ok(name.into_owned()),
        None => Err(refusal(shown, "links to nothing")),
    }
}

/// Makes the device node by which overlayfs hides a name of the layers below.
fn make_whiteout(Target { parent, name, shown }: Target) -> io::Result<()> {
    if matches!(name.as_bytes(), b"" | b"." | b"..") || name.as_bytes().starts_with(WHITEOUT) {
        return Err(refusal(shown, "is not a whiteout that proofbox knows"));
    }
    let create = || rustix::fs::mknodat(parent, name, FileType::CharacterDevice, Mode::empty(), 0);
    Ok(replacing(parent, name, create)?)
}

fn make_directory(Target { parent, name, .. }: Target) -> io::Result<()> {
    if open_child(parent, name).is_err() {
        replacing(parent, name, || rustix::fs::mkdirat(parent, name, Mode::RWXU))?;
    }
    Ok(())
}

fn make_symlink(Target { parent, name, .. }: Target, leads_to: &Path, attributes: &Attributes) -> io::Result<()> {
    replacing(parent, name, || rustix::fs::symlinkat(leads_to, parent, name))?;
    rustix::fs::utimensat(parent, name, &attributes.times, AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(())
}

/// Runs `create`, and again after unlinking what is in its way. That is never opened, since it may link to anywhere.
fn replacing<T>(parent: &OwnedFd, name: &OsStr, create: impl Fn() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
    match create() {
        Err(Errno::EXIST) => rustix::fs::unlinkat(parent, name, AtFlags::empty()).and_then(|()| create()),
        other => other,
    }
}
