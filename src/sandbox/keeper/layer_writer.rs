//! The tar stream of a layer that is made of a sandbox's files.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};
use tar::{Builder, EntryType, Header};

use super::diff::Entry;
use crate::base::units::show_size;
use crate::tree::{self, Times};

pub struct LayerWriter<'a, W: Write> {
    tar: Builder<W>,
    times: Times,
    /// Whether the owner may read every file and enter every folder, as one who copies the layer on the host must.
    pub is_readable: bool,
    /// The folders that have been entered and are not in the stream yet, outermost first.
    pending_folders: Vec<(PathBuf, Stat)>,
    /// The first name of each file that has several, by device and inode.
    linked: HashMap<(u64, u64), PathBuf>,
    bytes: u64,
    most_bytes: u64,
    tick: &'a mut dyn FnMut() -> io::Result<()>,
}

impl<'a, W: Write> LayerWriter<'a, W> {
    pub fn new(out: W, times: Times, most_bytes: u64, tick: &'a mut dyn FnMut() -> io::Result<()>) -> Self {
        Self {
            tar: Builder::new(out),
            times,
            is_readable: false,
            pending_folders: Vec::new(),
            linked: HashMap::new(),
            bytes: 0,
            most_bytes,
            tick,
        }
    }

    pub fn tick(&mut self) -> io::Result<()> {
        (self.tick)()
    }

    /// Notes a folder, which is written as soon as anything beneath it is.
    pub fn enter(&mut self, path: &Path, stat: &Stat) {
        self.pending_folders.push((path.to_owned(), *stat));
    }

    /// Leaves the folder that was entered last. If it `has_changed` itself, it is written even with nothing in it.
    pub fn leave(&mut self, has_changed: bool) -> io::Result<()> {
        if has_changed {
            self.write_pending_folders()?;
        }
        self.pending_folders.pop();
        Ok(())
    }

    fn write_pending_folders(&mut self) -> io::Result<()> {
        for (path, stat) in std::mem::take(&mut self.pending_folders) {
            let mut header = self.begin_entry(EntryType::Directory, &stat, 0)?;
            self.tar.append_data(&mut header, name_in_layer(&path)?, io::empty())?;
        }
        Ok(())
    }

    pub fn whiteout(&mut self, path: &Path) -> io::Result<()> {
        self.write_pending_folders()?;
        let marker = tree::whiteout_of(name_in_layer(path)?);
        let mut header = tree::header(EntryType::Regular, 0o644, 0);
        self.tar.append_data(&mut header, marker, io::empty())
    }

    /// Writes a regular file or a link. One that a running process has just taken away is written as removed.
    pub fn file(&mut self, path: &Path, entry: Entry) -> io::Result<()> {
        self.write_pending_folders()?;
        let name = name_in_layer(path)?;
        let stat = &entry.stat;
        if entry.file_type() == FileType::Symlink {
            let Some(target) = entry.link_target()? else {
                return self.whiteout(path);
            };
            let header = self.begin_entry(EntryType::Symlink, stat, 0)?;
            return tree::append_symlink(&mut self.tar, header, name, OsStr::from_bytes(&target).as_ref());
        }
        let inode = (stat.st_dev, stat.st_ino);
        if stat.st_nlink > 1
            && let Some(first) = self.linked.get(&inode).cloned()
        {
            let mut header = self.begin_entry(EntryType::Link, stat, 0)?;
            return self.tar.append_link(&mut header, name, first);
        }
        let Some(file) = entry.open()? else {
            return self.whiteout(path);
        };
        if stat.st_nlink > 1 {
            self.linked.insert(inode, name.to_owned());
        }
        let size = stat.st_size as u64;
        self.count(path, size)?;
        let mut header = self.begin_entry(EntryType::Regular, stat, size)?;
        // The header has promised this size, and a running process may shorten the file.
        let content = Ticking {
            reader: file.chain(io::repeat(0)).take(size),
            tick: self.tick,
        };
        self.tar.append_data(&mut header, name, content)
    }

    /// The holes of a sparse file pass the disk limit, and take room in a layer.
    fn count(&mut self, path: &Path, size: u64) -> io::Result<()> {
        self.bytes = self.bytes.saturating_add(size);
        if self.bytes > self.most_bytes {
            return Err(io::Error::other(format!(
                "{}: takes the changes past {} (--disk), with the holes of sparse files counted",
                path.display(),
                show_size(self.most_bytes)
            )));
        }
        Ok(())
    }

    /// Writes the part of an entry's time that its header has no room for, and returns that header.
    fn begin_entry(&mut self, kind: EntryType, stat: &Stat, size: u64) -> io::Result<Header> {
        let added_rights = match kind {
            _ if !self.is_readable => 0,
            EntryType::Directory => 0o500,
            _ => 0o400,
        };
        let mut header = tree::header(kind, stat.st_mode | added_rights, size);
        header.set_uid(stat.st_uid.into());
        header.set_gid(stat.st_gid.into());
        if let Times::Kept = self.times {
            let seconds = stat.st_mtime.max(0) as u64;
            header.set_mtime(seconds);
            // Without the fraction, make would miss an edit in the same second as the last build.
            if stat.st_mtime_nsec != 0 {
                let time = format!("{seconds}.{:09}", stat.st_mtime_nsec);
                self.tar.append_pax_extensions([("mtime", time.as_bytes())])?;
            }
        }
        Ok(header)
    }

    pub fn finish(self) -> io::Result<()> {
        self.tar.into_inner()?.flush()
    }
}

fn name_in_layer(path: &Path) -> io::Result<&Path> {
    if tree::is_whiteout_name(path) {
        let why = "a layer cannot hold a name that begins with .wh.; rename it";
        return Err(io::Error::other(format!("{}: {why}", path.display())));
    }
    Ok(path.strip_prefix("/").unwrap_or(path))
}

struct Ticking<'a, R> {
    reader: R,
    tick: &'a mut dyn FnMut() -> io::Result<()>,
}

impl<R: Read> Read for Ticking<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.tick)()?;
        self.reader.read(buffer)
    }
}
