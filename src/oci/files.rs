//! The files of an image on disk, by name, whether they lie in a folder or in a tar archive.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tar::EntryType;

use super::json::MAX_DOCUMENT_SIZE;
use crate::store::Store;
use crate::tree::{self, Allowance};

const MAX_LINKS: usize = 8;

/// A range of an open file. Each clone reads it from its own position.
#[derive(Clone)]
pub struct Slice {
    file: Arc<File>,
    offset: u64,
    pub size: u64,
}

impl Slice {
    pub fn whole(file: File) -> io::Result<Self> {
        Ok(Self {
            size: file.metadata()?.len(),
            file: Arc::new(file),
            offset: 0,
        })
    }

    /// Opens all of a file. What comes through a pipe is first copied to scratch.
    pub fn open(path: &Path, store: &Store) -> Result<Self> {
        let file = fs_err::File::open(path)?.into_file();
        if file.metadata()?.is_file() {
            return Ok(Self::whole(file)?);
        }
        Self::copy_to_scratch(file, Allowance::for_packed(u64::MAX)?, store)
    }

    fn copy_to_scratch(stream: impl Read, allowance: Allowance, store: &Store) -> Result<Self> {
        let mut copy = io::BufWriter::with_capacity(1 << 18, store.spool()?);
        allowance.copy(stream, &mut copy)?;
        Ok(Self::whole(copy.into_inner()?)?)
    }

    /// Returns the same range if it is not compressed, and otherwise a decompressed copy in scratch.
    fn decompressed(&self, store: &Store) -> Result<Self> {
        let mut magic = Vec::new();
        self.clone().take(8).read_to_end(&mut magic)?;
        if !tree::is_compressed(&magic) {
            return Ok(self.clone());
        }
        let allowance = Allowance::for_packed(self.size)?;
        Self::copy_to_scratch(tree::decompressed(self.clone())?, allowance, store)
    }
}

impl Read for Slice {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size.min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        self.offset += count as u64;
        self.size -= count as u64;
        Ok(count)
    }
}

pub enum Files {
    Folder(PathBuf),
    Archive {
        /// The archive as it was given, which may be compressed.
        whole: Slice,
        members: HashMap<PathBuf, Member>,
    },
}

pub enum Member {
    File(Slice),
    /// `docker save` writes a layer that occurs twice as a link.
    Link(PathBuf),
}

impl Files {
    pub fn open(path: &Path, store: &Store) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Folder(path.to_owned()));
        }
        let whole = Slice::open(path, store)?;
        let members = list_members(&whole.decompressed(store)?).context("it is not a whole tar archive")?;
        Ok(Self::Archive { whole, members })
    }

    pub fn get(&self, name: &str) -> Result<Slice> {
        let path = normalized(Path::new(name));
        let missing = || format!("it has no file {name}");
        match self {
            Self::Folder(folder) => {
                let path = folder.join(path);
                // Opening a FIFO would wait for ever.
                ensure!(path.is_file(), missing());
                Ok(Slice::whole(fs_err::File::open(path)?.into_file())?)
            }
            Self::Archive { members, .. } => follow_links(members, &path).with_context(missing),
        }
    }

    /// Reads a file that should hold JSON.
    pub fn read_document(&self, name: &str) -> Result<Vec<u8>> {
        let mut file = self.get(name)?;
        ensure!(
            file.size <= MAX_DOCUMENT_SIZE,
            "{name} is over 8M, the limit for an image's JSON"
        );
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// Lists the files and links of an uncompressed tar archive that takes up a whole file.
fn list_members(archive: &Slice) -> Result<HashMap<PathBuf, Member>> {
    let mut members = HashMap::new();
    let mut file: &File = &archive.file;
    file.rewind()?;
    for entry in tar::Archive::new(file).entries_with_seek()? {
        let entry = entry?;
        let name = normalized(&entry.path()?);
        let member = match (entry.header().entry_type(), entry.link_name()?) {
            (EntryType::Regular, _) => {
                let content = Slice {
                    file: archive.file.clone(),
                    offset: entry.raw_file_position(),
                    size: entry.size(),
                };
                let end = content.offset.saturating_add(content.size);
                ensure!(end <= archive.size, "{} is truncated", name.display());
                Member::File(content)
            }
            (EntryType::Symlink, Some(target)) => Member::Link(normalized(&name.with_file_name("").join(target))),
            (EntryType::Link, Some(target)) => Member::Link(normalized(&target)),
            _ => continue,
        };
        members.insert(name, member);
        ensure!(
            members.len() as u64 <= tree::MAX_ENTRIES,
            "it has more than 2,000,000 entries"
        );
    }
    Ok(members)
}

fn follow_links<'a>(members: &'a HashMap<PathBuf, Member>, mut path: &'a Path) -> Option<Slice> {
    for _ in 0..MAX_LINKS {
        match members.get(path)? {
            Member::File(content) => return Some(content.clone()),
            Member::Link(target) => path = target,
        }
    }
    None
}

/// Returns `path` as a relative path without `.` and `..`. A `..` at the top is dropped.
fn normalized(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => {
                normal.pop();
            }
            _ => {}
        }
    }
    normal
}
