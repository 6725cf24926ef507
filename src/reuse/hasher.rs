//! Hashing files once each, and scanning them for dependencies that no system call shows.

use std::collections::HashMap;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::clock;
use super::file_state::{FileId, FileState, MAX_FILE_SIZE};
use crate::base::digest::Digest;

/// A file that changed more recently than this could change again without its times showing it.
const SETTLING_TIME: i64 = clock::SECOND / 40;
const SETTLING_TIME_ON_ANY_FILE_SYSTEM: i64 = 2 * clock::SECOND;
const CLOCK_WORDS: [&str; 4] = ["__DATE__", "__TIME__", "__TIMESTAMP__", "GCC dependency"];
const TIME_OPERATORS: [&str; 4] = ["-nt", "-ot", "[ -N", "test -N"];
/// The ways in which a script of CMake or Meson asks for a folder's time or a source's size, or hides what it asks for.
static MEASURES_FILES: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?-u)IS_NEWER_THAN|\b(?i:file)\s*\(\s*(TIMESTAMP|["$\[#])|CALL\s+(?i:file)|\.size\s*\(\s*[^)\s]"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// What a text may make its reader depend on, although no system call shows it.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    /// It mentions `__DATE__`, `__TIME__` or `__TIMESTAMP__`, or has the compiler compare file times.
    pub reads_the_clock: bool,
    /// It may hold `#pragma once`, which takes two files for one if their contents and times are equal.
    pub is_included_once: bool,
    /// As a shell script, it may compare file times.
    pub compares_times: bool,
    /// As a script of CMake or Meson, it may ask for a file's size or time.
    pub measures_files: bool,
}

impl Hints {
    pub fn of(content: &[u8]) -> Self {
        // The compiler's own executable holds all of these words.
        if content.starts_with(b"\x7fELF") || content.starts_with(b"!<arch>") {
            return Self::default();
        }
        let has = |word: &str| memchr::memmem::find(content, word.as_bytes()).is_some();
        let has_operator = |operator: &str| {
            memchr::memmem::find_iter(content, operator.as_bytes())
                .any(|at| !content.get(at + operator.len()).is_some_and(u8::is_ascii_alphanumeric))
        };
        Self {
            reads_the_clock: CLOCK_WORDS.into_iter().any(has),
            is_included_once: (has("ragma") && has("once")) || has("#import"),
            compares_times: TIME_OPERATORS.into_iter().any(has_operator),
            measures_files: MEASURES_FILES.is_match(content),
        }
    }
}

/// One version of a file. No process of a sandbox can set a change time.
#[derive(PartialEq, Eq, Hash)]
struct Version {
    id: FileId,
    size: u64,
    changed: i64,
}

#[derive(Default)]
pub struct Hasher {
    digests: HashMap<Version, Digest>,
    /// Hints are collected only while recording.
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
        let found = self.hints.as_ref().and_then(|hints| hints.get(&content));
        found.copied().unwrap_or_default()
    }

    /// Returns the digest of the file at `path`, whose `state` has just been read.
    pub fn digest(&mut self, path: &str, state: &FileState) -> Option<Digest> {
        let version = Version {
            id: state.id,
            size: state.size,
            changed: state.changed,
        };
        if let Some(&digest) = self.digests.get(&version) {
            return Some(digest);
        }
        let settling_time = if clock::files_keep_our_time() {
            SETTLING_TIME
        } else {
            SETTLING_TIME_ON_ANY_FILE_SYSTEM
        };
        let is_settled = clock::now() - state.changed > settling_time;
        let digest = self.read(path, state.size).ok()?;
        if is_settled {
            self.digests.insert(version, digest);
        }
        Some(digest)
    }

    fn read(&mut self, path: &str, size: u64) -> std::io::Result<Digest> {
        let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
        let file = std::fs::File::options().read(true).custom_flags(flags).open(path)?;
        let mut file = file.take(MAX_FILE_SIZE);
        let Some(hints) = &mut self.hints else {
            return Digest::of_reader(file);
        };
        let mut content = Vec::with_capacity(size as usize);
        file.read_to_end(&mut content)?;
        let digest = Digest::of(&content);
        hints.entry(digest).or_insert_with(|| Hints::of(&content));
        Ok(digest)
    }
}
