//! The files of an image on disk, by name, whether they lie in a folder or in a tar archive.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tar::EntryType;

use crate::store::Store;
use crate::tree::{self, Allowance};

const MOST_LINKS: usize = 8;

pub enum Files {
    Folder(PathBuf),
    Archive {
        whole: Slice,
        members: HashMap<PathBuf, Member>,
    },
}

pub enum Member {
    File(Slice),
    /// `docker save` writes a layer that occurs twice as a link.
    Link(PathBuf),
}

/// A stretch of an open file.
#[derive(Clone)]
pub struct Slice {
    file: Arc<File>,
    offset: u64,
    pub size: u64,
}

impl Read for Slice {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = self.size.min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..most], self.offset)?;
        (self.offset, self.size) = (self.offset + count as u64, self.size - count as u64);
        Ok(count)
    }
}

impl Slice {
    pub fn of(file: File) -> io::Result<Self> {
        Ok(Self {
            size: file.metadata()?.len(),
            file: Arc::new(file),
            offset: 0,
        })
    }

    /// All of a file. What comes through a pipe is first copied to scratch.
    pub fn open(path: &Path, store: &Store) -> Result<Self> {
        let file = fs_err::File::open(path)?.into_file();
        if file.metadata()?.is_file() {
            return Ok(Self::of(file)?);
        }
        Self::copy_of(file, Allowance::for_packed(u64::MAX)?, store)
    }

    fn copy_of(stream: impl Read, allowance: Allowance, store: &Store) -> Result<Self> {
        let mut copy = io::BufWriter::with_capacity(1 << 18, store.spool()?);
        allowance.copy(stream, &mut copy)?;
        Ok(Self::of(copy.into_inner()?)?)
    }
}

/// Without `.` and `..`, which stop at the top.
fn tidied(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, component| {
        match component {
            Component::Normal(name) => tidy.push(name),
            Component::ParentDir => drop(tidy.pop()),
            _ => {}
        }
        tidy
    })
}

impl Files {
    pub fn open(path: &Path, store: &Store) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Folder(path.to_owned()));
        }
        let (whole, mut start) = (Slice::open(path, store)?, Vec::new());
        whole.clone().take(8).read_to_end(&mut start)?;
        let plain = match tree::is_compressed(&start) {
            true => Slice::copy_of(
                tree::decompressed(whole.clone())?,
                Allowance::for_packed(whole.size)?,
                store,
            )?,
            false => whole.clone(),
        };
        let members = Self::list(&plain).context("it is not a whole tar archive")?;
        Ok(Self::Archive { whole, members })
    }

    fn list(plain: &Slice) -> Result<HashMap<PathBuf, Member>> {
        let (mut members, mut file) = (HashMap::new(), &*plain.file);
        file.rewind()?;
        for entry in tar::Archive::new(file).entries_with_seek()? {
            let entry = entry?;
            let (name, offset, size) = (tidied(&entry.path()?), entry.raw_file_position(), entry.size());
            let member = match (entry.header().entry_type(), entry.link_name()?) {
                (EntryType::Regular, _) => {
                    ensure!(
                        offset.saturating_add(size) <= plain.size,
                        "{} is truncated",
                        name.display()
                    );
                    Member::File(Slice {
                        file: plain.file.clone(),
                        offset,
                        size,
                    })
                }
                (EntryType::Symlink, Some(target)) => Member::Link(tidied(&name.with_file_name("").join(target))),
                (EntryType::Link, Some(target)) => Member::Link(tidied(&target)),
                _ => continue,
            };
            members.insert(name, member);
            ensure!(
                members.len() as u64 <= tree::MOST_ENTRIES,
                "it has more than 2,000,000 entries"
            );
        }
        Ok(members)
    }

    pub fn get(&self, name: &str) -> Result<Slice> {
        let mut path = tidied(Path::new(name));
        match self {
            Self::Folder(folder) => {
                let path = folder.join(path);
                // Opening a FIFO would wait for ever.
                ensure!(path.is_file(), "it has no file {name}");
                return Ok(Slice::of(fs_err::File::open(path)?.into_file())?);
            }
            Self::Archive { members, .. } => {
                for _ in 0..MOST_LINKS {
                    match members.get(&path) {
                        Some(Member::File(slice)) => return Ok(slice.clone()),
                        Some(Member::Link(target)) => path.clone_from(target),
                        None => break,
                    }
                }
            }
        }
        anyhow::bail!("it has no file {name}")
    }

    pub fn read(&self, name: &str, limit: u64) -> Result<Vec<u8>> {
        let (mut slice, mut bytes) = (self.get(name)?, Vec::new());
        ensure!(slice.size <= limit, "{name} is over 8M, the limit for an image's JSON");
        slice.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}
