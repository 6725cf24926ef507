//! What a program can learn by asking about a path. Recorder and replayer ask in the very same way.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;

/// A file changed more recently than this could change again without its times showing it.
const SETTLED: Duration = Duration::from_secs(2);
const LARGEST_FILE: u64 = 512 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Question {
    /// What is there, following links.
    Content,
    /// What kind of thing has this name, not following a final link.
    Entry,
    Listing,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Answer {
    Errno(i32),
    Directory,
    File {
        mode: u32,
        content: Option<Digest>,
    },
    Link(String),
    Names(Digest),
    /// A device, a FIFO or the like, which may answer differently each time.
    Unpredictable,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fact {
    pub question: Question,
    pub path: String,
    pub answer: Answer,
}

/// What a source file may depend on that no system call shows.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    /// It mentions `__DATE__`, `__TIME__` or `__TIMESTAMP__`, or has the compiler compare file times.
    pub reads_the_clock: bool,
    /// `#pragma once` takes two files for one if their contents and times are equal.
    pub is_included_once: bool,
}

#[derive(Default)]
pub struct Asker {
    /// By device, inode, size and change time, which no process of a sandbox can set.
    hashed: HashMap<(u64, u64, u64, i64, i64), Digest>,
    /// Collected only when recording.
    pub hints: Option<HashMap<Digest, Hints>>,
}

impl Asker {
    pub fn with_hints() -> Self {
        Self { hints: Some(HashMap::new()), ..Self::default() }
    }

    pub fn ask(&mut self, question: Question, path: &str) -> Answer {
        self.try_ask(question, path).unwrap_or_else(|error| match error.raw_os_error() {
            Some(errno @ (libc::ENOENT | libc::ENOTDIR | libc::ELOOP | libc::ENAMETOOLONG)) => Answer::Errno(errno),
            _ => Answer::Unpredictable,
        })
    }

    fn try_ask(&mut self, question: Question, path: &str) -> io::Result<Answer> {
        if question == Question::Listing {
            let mut names = std::fs::read_dir(path)?
                .map(|entry| entry.map(|entry| entry.file_name()))
                .collect::<io::Result<Vec<_>>>()?;
            names.sort();
            return Ok(Answer::Names(Digest::of_json(&names)));
        }
        let metadata =
            if question == Question::Entry { std::fs::symlink_metadata(path)? } else { std::fs::metadata(path)? };
        Ok(if metadata.is_dir() {
            Answer::Directory
        } else if metadata.is_symlink() {
            std::fs::read_link(path)?.into_os_string().into_string().map_or(Answer::Unpredictable, Answer::Link)
        } else if metadata.is_file() && metadata.len() <= LARGEST_FILE {
            let content = (question == Question::Content).then(|| self.hash(path, &metadata)).transpose()?;
            Answer::File { mode: metadata.mode() & 0o7777, content }
        } else {
            Answer::Unpredictable
        })
    }

    fn hash(&mut self, path: &str, metadata: &std::fs::Metadata) -> io::Result<Digest> {
        let identity = (metadata.dev(), metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
        if let Some(&digest) = self.hashed.get(&identity) {
            return Ok(digest);
        }
        let changed = UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        let is_settled = changed.elapsed().is_ok_and(|age| age > SETTLED);
        let mut file =
            std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?.take(LARGEST_FILE);
        let digest = match &mut self.hints {
            None => Digest::of_reader(file)?,
            Some(hints) => {
                let mut content = Vec::with_capacity(metadata.len() as usize);
                file.read_to_end(&mut content)?;
                let digest = Digest::of(&content);
                hints.entry(digest).or_insert_with(|| Hints::of(&content));
                digest
            }
        };
        if is_settled {
            self.hashed.insert(identity, digest);
        }
        Ok(digest)
    }
}

impl Hints {
    fn of(content: &[u8]) -> Self {
        // The compiler itself holds all of these words.
        if content.starts_with(b"\x7fELF") || content.starts_with(b"!<arch>") {
            return Self::default();
        }
        let has = |word: &str| memchr::memmem::find(content, word.as_bytes()).is_some();
        Self {
            reads_the_clock: ["__DATE__", "__TIME__", "__TIMESTAMP__", "GCC dependency"].into_iter().any(has),
            is_included_once: (has("ragma") && has("once")) || has("#import"),
        }
    }
}
