//! What a program can learn about a path. Recording and replaying look in the same way, and never follow a link.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use super::clock;
use crate::tree::FIXED_MTIME;

/// A larger file is never an input or a product.
pub const MAX_FILE_SIZE: u64 = 512 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of(file: &Metadata) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
        }
    }
}

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    Absent,
    Directory {
        mode: u32,
    },
    File {
        mode: u32,
        is_empty: bool,
        has_hard_links: bool,
    },
    Link(String),
    /// A device, a FIFO or the like, which may answer differently each time.
    Unpredictable,
}

impl Entry {
    pub fn is_absent(&self) -> bool {
        *self == Self::Absent
    }

    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory { .. })
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File { .. })
    }

    pub fn has_hard_links(&self) -> bool {
        matches!(self, Self::File { has_hard_links, .. } if *has_hard_links)
    }

    /// Returns what a listing of its directory shows of it.
    pub fn kind(&self) -> Option<Kind> {
        match self {
            Self::Absent => None,
            Self::Directory { .. } => Some(Kind::Directory),
            Self::Link(_) => Some(Kind::Link),
            Self::File { .. } | Self::Unpredictable => Some(Kind::Other),
        }
    }
}

#[derive(Clone, Copy, Serialize)]
pub enum Kind {
    Directory,
    Link,
    Other,
}

/// A directory's entries, by name.
pub type Listing = BTreeMap<String, Kind>;

/// Returns `None` if the directory cannot be read, or a name in it is not text.
pub fn list(directory: &str) -> Option<Listing> {
    let mut listing = Listing::new();
    for entry in std::fs::read_dir(directory).ok()? {
        let entry = entry.ok()?;
        let kind = match entry.file_type().ok()? {
            kind if kind.is_dir() => Kind::Directory,
            kind if kind.is_symlink() => Kind::Link,
            _ => Kind::Other,
        };
        listing.insert(entry.file_name().into_string().ok()?, kind);
    }
    Some(listing)
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Age {
    /// It has the time that layers are unpacked with, or an earlier one.
    Old(i64),
    /// It was written since the sandbox was made.
    Fresh,
}

impl Age {
    /// Returns `None` for a time in the future.
    pub fn of(modified: i64) -> Option<Self> {
        if modified <= FIXED_MTIME as i64 * clock::SECOND {
            Some(Self::Old(modified))
        } else if modified <= clock::now() {
            Some(Self::Fresh)
        } else {
            None
        }
    }
}

/// A path at one moment.
#[derive(Clone, PartialEq)]
pub struct FileState {
    pub entry: Entry,
    pub size: u64,
    pub modified: i64,
    pub changed: i64,
    pub id: FileId,
}

impl FileState {
    pub fn at(path: &str) -> Self {
        Self::try_at(path).unwrap_or_else(|error| {
            let is_absent = matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR));
            Self {
                entry: if is_absent { Entry::Absent } else { Entry::Unpredictable },
                size: 0,
                modified: 0,
                changed: 0,
                id: FileId::default(),
            }
        })
    }

    fn try_at(path: &str) -> io::Result<Self> {
        let metadata = std::fs::symlink_metadata(path)?;
        let mode = metadata.mode() & 0o7777;
        let size = metadata.len();
        let entry = if metadata.is_dir() {
            Entry::Directory { mode }
        } else if metadata.is_symlink() {
            let target = std::fs::read_link(path)?.into_os_string();
            target.into_string().map_or(Entry::Unpredictable, Entry::Link)
        } else if metadata.is_file() && size <= MAX_FILE_SIZE {
            Entry::File {
                mode,
                is_empty: size == 0,
                has_hard_links: metadata.nlink() > 1,
            }
        } else {
            Entry::Unpredictable
        };
        Ok(Self {
            entry,
            size,
            modified: clock::modified(&metadata),
            changed: clock::nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
            id: FileId::of(&metadata),
        })
    }

    /// Compares two states of a path. A directory's time and size follow its entries, which are compared by themselves.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let has_same_size_and_time = self.size == other.size && self.modified == other.modified;
        self.entry == other.entry && (has_same_size_and_time || !self.entry.is_file())
    }
}
