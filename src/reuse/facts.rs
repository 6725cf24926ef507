//! What a program can learn about a path. Recorder and replayer look in the very same way, and never follow a link.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use serde::{Deserialize, Serialize};

use super::clock;
use crate::base::digest::Digest;
use crate::tree::FIXED_MTIME;

/// A file changed more recently than this could change again without its times showing it.
const SETTLED: i64 = clock::SECOND / 40;
const SETTLED_ON_ANY_FILE_SYSTEM: i64 = 2 * clock::SECOND;
const LARGEST_FILE: u64 = 512 << 20;

/// A device and an inode.
pub type Identity = (u64, u64);
/// A directory's entries, each with [`Entry::letter`].
pub type Names = BTreeMap<String, char>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    Absent,
    Directory {
        mode: u32,
    },
    File {
        mode: u32,
        is_empty: bool,
        has_other_names: bool,
    },
    Link(String),
    /// A device, a FIFO or the like, which may answer differently each time.
    Unpredictable,
}

impl Entry {
    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory { .. })
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File { .. })
    }

    pub fn letter(&self) -> Option<char> {
        match self {
            Self::Absent => None,
            Self::Directory { .. } => Some('d'),
            Self::Link(_) => Some('l'),
            Self::File { .. } | Self::Unpredictable => Some('f'),
        }
    }
}

/// How much was learnt of a path, beyond its [`Entry`].
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Depth(u8);

impl Depth {
    pub const ENTRY: Self = Self(0);
    pub const SIZE: Self = Self(1);
    pub const CONTENT: Self = Self(2);

    pub const AGE: Self = Self(4);
    /// Its age, and whether it is older or newer than other such paths.
    pub const ORDER: Self = Self(4 | 8);

    pub fn has(self, part: Self) -> bool {
        self.0 & part.0 == part.0
    }

    pub fn without(self, part: Self) -> Self {
        Self(self.0 & !part.0)
    }
}

impl std::ops::BitOr for Depth {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Age {
    /// The time that layers are unpacked with, or an earlier one.
    Old(i64),
    /// Written since the sandbox was made.
    Fresh,
}

impl Age {
    /// `None` for a time in the future.
    pub fn of(modified: i64) -> Option<Self> {
        if modified <= FIXED_MTIME as i64 * clock::SECOND {
            return Some(Self::Old(modified));
        }
        (modified <= clock::now()).then_some(Self::Fresh)
    }
}

/// One input of a run, as it was when the run began. What the run did not learn is left out.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fact {
    pub path: String,
    pub entry: Entry,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// Of a file's bytes, or a directory's [`Names`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub age: Option<Age>,
}

/// A path at one moment.
#[derive(Clone, PartialEq)]
pub struct Seen {
    pub entry: Entry,
    pub size: u64,
    pub modified: i64,
    changed: i64,
    pub identity: Identity,
}

impl Seen {
    pub fn at(path: &str) -> Self {
        Self::try_at(path).unwrap_or_else(|error| {
            let is_absent = matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR));
            let entry = if is_absent { Entry::Absent } else { Entry::Unpredictable };
            Self {
                entry,
                size: 0,
                modified: 0,
                changed: 0,
                identity: (0, 0),
            }
        })
    }

    fn try_at(path: &str) -> io::Result<Self> {
        let metadata = std::fs::symlink_metadata(path)?;
        let (mode, size) = (metadata.mode() & 0o7777, metadata.len());
        let entry = if metadata.is_dir() {
            Entry::Directory { mode }
        } else if metadata.is_symlink() {
            std::fs::read_link(path)?
                .into_os_string()
                .into_string()
                .map_or(Entry::Unpredictable, Entry::Link)
        } else if metadata.is_file() && size <= LARGEST_FILE {
            Entry::File {
                mode,
                is_empty: size == 0,
                has_other_names: metadata.nlink() > 1,
            }
        } else {
            Entry::Unpredictable
        };
        Ok(Self {
            entry,
            size,
            modified: clock::nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
            changed: clock::nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
            identity: (metadata.dev(), metadata.ino()),
        })
    }

    /// A directory's times and size follow its entries, which are judged by themselves.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.entry == other.entry
            && (!self.entry.is_file() || (self.size, self.modified) == (other.size, other.modified))
    }
}

pub fn names(directory: &str) -> Option<Names> {
    let name_and_letter = |entry: io::Result<std::fs::DirEntry>| {
        let (name, kind) = entry
            .and_then(|entry| Ok((entry.file_name(), entry.file_type()?)))
            .ok()?;
        Some((
            name.into_string().ok()?,
            [(kind.is_dir(), 'd'), (kind.is_symlink(), 'l')]
                .iter()
                .find(|(is, _)| *is)
                .map_or('f', |found| found.1),
        ))
    };
    std::fs::read_dir(directory).ok()?.map(name_and_letter).collect()
}

/// What a text may make its reader depend on that no system call shows.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    /// It mentions `__DATE__`, `__TIME__` or `__TIMESTAMP__`, or has the compiler compare file times.
    pub reads_the_clock: bool,
    /// `#pragma once` takes two files for one if their contents and times are equal.
    pub is_included_once: bool,
    /// As a shell script, it may compare file times.
    pub compares_times: bool,
}

impl Hints {
    pub fn of(content: &[u8]) -> Self {
        // The compiler itself holds all of these words.
        if content.starts_with(b"\x7fELF") || content.starts_with(b"!<arch>") {
            return Self::default();
        }
        let has = |word: &str| memchr::memmem::find(content, word.as_bytes()).is_some();
        let has_operator = |operator: &str| {
            memchr::memmem::find_iter(content, operator.as_bytes())
                .any(|at| !content.get(at + operator.len()).is_some_and(u8::is_ascii_alphanumeric))
        };
        Self {
            reads_the_clock: ["__DATE__", "__TIME__", "__TIMESTAMP__", "GCC dependency"]
                .into_iter()
                .any(has),
            is_included_once: (has("ragma") && has("once")) || has("#import"),
            compares_times: ["-nt", "-ot", "[ -N", "test -N"].into_iter().any(has_operator),
        }
    }
}

#[derive(Default)]
pub struct Hasher {
    /// By identity, size and change time, which no process of a sandbox can set.
    hashed: HashMap<(Identity, u64, i64), Digest>,
    /// Collected only when recording.
    hints: Option<HashMap<Digest, Hints>>,
}

impl Hasher {
    pub fn with_hints() -> Self {
        Self {
            hints: Some(HashMap::new()),
            ..Self::default()
        }
    }

    pub fn hints(&self, content: Digest) -> Hints {
        self.hints
            .as_ref()
            .and_then(|hints| hints.get(&content))
            .copied()
            .unwrap_or_default()
    }

    /// Of the file that was just `seen` at `path`.
    pub fn content(&mut self, path: &str, seen: &Seen) -> Option<Digest> {
        let version = (seen.identity, seen.size, seen.changed);
        if let Some(&digest) = self.hashed.get(&version) {
            return Some(digest);
        }
        let settled = if clock::files_keep_our_time() {
            SETTLED
        } else {
            SETTLED_ON_ANY_FILE_SYSTEM
        };
        let is_settled = clock::now() - seen.changed > settled;
        let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
        let mut file = std::fs::File::options()
            .read(true)
            .custom_flags(flags)
            .open(path)
            .ok()?
            .take(LARGEST_FILE);
        let digest = match &mut self.hints {
            None => Digest::of_reader(file).ok()?,
            Some(hints) => {
                let mut content = Vec::with_capacity(seen.size as usize);
                file.read_to_end(&mut content).ok()?;
                let digest = Digest::of(&content);
                hints.entry(digest).or_insert_with(|| Hints::of(&content));
                digest
            }
        };
        if is_settled {
            self.hashed.insert(version, digest);
        }
        Some(digest)
    }
}
