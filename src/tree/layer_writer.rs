//! Writing a layer from the files of other trees, and merging several layers into one.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use tar::{Builder, EntryType, Header};

use super::directory::with_path;
use super::entry::{append_symlink, header, is_whiteout_name, whiteout_of};
use super::limits::{check_depth, refusal};
use super::overlay::Node;
use crate::base::cancel;

/// Writes a layer's tar stream. A folder must be added before what is in it.
pub struct LayerWriter<W: Write> {
    tar: Builder<W>,
    /// The first name of each file that has several, by device and inode.
    linked: HashMap<(u64, u64), PathBuf>,
}

impl<W: Write> LayerWriter<W> {
    pub fn new(out: W) -> Self {
        Self {
            tar: Builder::new(out),
            linked: HashMap::new(),
        }
    }

    /// Adds `node` with its time and this `mode`.
    pub fn add(&mut self, path: &Path, node: &Node, mode: u32) -> io::Result<()> {
        check_name(path)?;
        let seconds = node.stat.st_mtime.max(0) as u64;
        // Without the fraction, make would miss an edit in the same second as the last build.
        if node.stat.st_mtime_nsec != 0 {
            let time = format!("{seconds}.{:09}", node.stat.st_mtime_nsec);
            self.tar.append_pax_extensions([("mtime", time.as_bytes())])?;
        }
        let dated = |mut header: Header| {
            header.set_mtime(seconds);
            header
        };
        match node.kind() {
            FileType::Directory => self.tar.append_data(&mut dated(folder_header(mode)), path, io::empty()),
            FileType::Symlink => {
                let header = dated(header(EntryType::Symlink, 0o777, 0));
                append_symlink(&mut self.tar, header, path, &node.link_target()?)
            }
            FileType::RegularFile => {
                if let Some(first) = self.earlier_name(path, node) {
                    return self
                        .tar
                        .append_link(&mut dated(header(EntryType::Link, mode, 0)), path, first);
                }
                let size = node.stat.st_size as u64;
                let mut content = node.open().map_err(|error| with_path(path, error))?.take(size);
                self.tar
                    .append_data(&mut dated(file_header(mode, size)), path, &mut content)?;
                match content.limit() {
                    0 => Ok(()),
                    _ => Err(refusal(path, "shrank while it was read")),
                }
            }
            _ => Err(refusal(path, "is a FIFO, socket or device, not a file")),
        }
    }

    fn earlier_name(&mut self, path: &Path, node: &Node) -> Option<PathBuf> {
        if node.stat.st_nlink <= 1 {
            return None;
        }
        let inode = (node.stat.st_dev, node.stat.st_ino);
        let first = self.linked.entry(inode).or_insert_with(|| path.to_owned());
        (first != path).then(|| first.clone())
    }

    pub fn add_new_folder(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        check_name(path)?;
        self.tar.append_data(&mut folder_header(mode), path, io::empty())
    }

    pub fn add_new_file(&mut self, path: &Path, mode: u32, content: &[u8]) -> io::Result<()> {
        check_name(path)?;
        let mut header = file_header(mode, content.len() as u64);
        self.tar.append_data(&mut header, path, content)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.tar.finish()
    }

    /// Adds what the folder `upper` at `path` changes of the folder `lower`.
    fn add_changes(&mut self, path: &Path, upper: &Node, lower: Option<&Node>) -> io::Result<()> {
        let mut names = upper.names()?;
        if let Some(lower) = lower.filter(|_| upper.hides_lower()) {
            names.extend(lower.names()?);
        }
        for name in names {
            let path = path.join(&name);
            let below = lower.map(|lower| lower.child(&name)).transpose()?.flatten();
            if let Some(node) = upper.child(&name)? {
                self.add(&path, &node, node.stat.st_mode)?;
                if node.is_folder() {
                    self.add_changes(&path, &node, below.as_ref())?;
                }
            } else if below.is_some() {
                let mut header = header(EntryType::Regular, 0, 0);
                self.tar.append_data(&mut header, whiteout_of(&path), io::empty())?;
            }
        }
        Ok(())
    }
}

/// Writes one layer that does to the unpacked layers `lower` what all of `upper` do. The lowest of each comes first.
pub fn merge_layers(lower: &[PathBuf], upper: &[PathBuf], out: impl Write) -> io::Result<()> {
    let mut writer = LayerWriter::new(out);
    writer.add_changes(Path::new(""), &Node::root(upper)?, Some(&Node::root(lower)?))?;
    writer.finish()
}

// One user owns every file of a layer, and must be able to copy it.
fn folder_header(mode: u32) -> Header {
    header(EntryType::Directory, mode | 0o500, 0)
}

fn file_header(mode: u32, size: u64) -> Header {
    header(EntryType::Regular, mode | 0o400, size)
}

fn check_name(path: &Path) -> io::Result<()> {
    cancel::check()?;
    if is_whiteout_name(path) {
        return Err(refusal(path, "begins with .wh., which in a layer marks a removed file"));
    }
    check_depth(Path::new(path.iter().next().unwrap_or_default()), path.iter().count())
}
