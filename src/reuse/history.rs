//! Everything that a build's programs did to files, in order. A command's part of it is one stretch.

use std::collections::HashMap;
use std::io::Read;
use std::rc::Rc;

use super::calls::Use;
use super::facts::{self, Depth, Entry, Hasher, Hints, Identity, Names, Seen};
use super::invocation::{Context, Invocation};
use super::paths::{self, Resolved};
use super::program::Program;
use super::record::Probe;
use crate::base::digest::Digest;

/// The kernel opens it for every dynamic program, without a system call.
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
const LONGEST_SHEBANG: u64 = 256;

pub type SpanId = usize;

pub enum Deed {
    Looked {
        path: Rc<str>,
        depth: Depth,
        seen: Rc<(Seen, Option<Digest>)>,
    },
    Listed {
        path: Rc<str>,
        names: Box<Names>,
    },
    /// Changes what is at `path`, which has been looked at just before.
    Wrote {
        path: Rc<str>,
        removes: bool,
        creates: bool,
    },
    /// A change whose call then failed.
    Failed,
    /// Adds or removes an entry of this directory, which changes its time.
    Stirred(Rc<str>),
    /// `time` is the new time of modification, for a regular file.
    Printed {
        to: Identity,
        fd: i32,
        bytes: Box<[u8]>,
        time: Option<i64>,
    },
    /// Changed an open file in a way that printing to it does not reproduce.
    Altered(Identity),
    Probed(Box<Probe>),
    /// Started a program that is not a plain compiler.
    LeftTheToolchain,
    /// Why no command that this is part of can be recorded.
    Spoilt(Box<str>),
}

/// One program, from its loading to the end of its process, with all that it starts.
pub struct Span {
    pub parent: Option<SpanId>,
    /// The probe that it is, or is part of.
    pub probe: Option<SpanId>,
    pub program: Program,
    /// Its children may be recorded by themselves.
    pub is_followed: bool,
    /// A replay takes no time, so a sleep keeps most commands out of the record.
    pub may_sleep: bool,
    /// Until it ends, if it may be recorded or is a probe.
    pub start: Option<Box<Start>>,
}

pub struct Start {
    pub invocation: Invocation,
    pub context: Result<Context, &'static str>,
    /// The place of its first deed.
    pub position: usize,
    pub time: i64,
}

/// What one span has looked at, so that it is noted once.
#[derive(Default)]
struct Memory {
    depths: HashMap<Rc<str>, Depth>,
    /// Directories as it spelt them, resolved.
    directories: HashMap<String, String>,
    /// The value of [`History::rearrangements`] for which those two hold.
    as_of: u64,
    included_once: HashMap<Digest, Identity>,
    compares_times: bool,
}

impl Memory {
    /// Whether `path` is the resolved name of something that has been looked at, with the directories above it.
    fn has_passed(&self, path: &str, rearrangements: u64) -> bool {
        self.as_of == rearrangements && self.depths.contains_key(path)
    }
}

pub struct History {
    pub deeds: Vec<(SpanId, Deed)>,
    pub spans: Vec<Span>,
    pub hasher: Hasher,
    memories: HashMap<SpanId, Memory>,
    /// Each path with its last sighting, which most later ones can share.
    latest: HashMap<Rc<str>, Rc<(Seen, Option<Digest>)>>,
    /// How often a directory or a link has been removed.
    rearrangements: u64,
}

impl History {
    pub fn new() -> Self {
        let (deeds, spans, memories, latest) = Default::default();
        Self {
            deeds,
            spans,
            hasher: Hasher::with_hints(),
            memories,
            latest,
            rearrangements: 0,
        }
    }

    /// `span` and those that it is part of, innermost first.
    pub fn lineage(&self, span: SpanId) -> impl Iterator<Item = SpanId> {
        std::iter::successors(Some(span), |&span| self.spans[span].parent)
    }

    pub fn is_within(&self, span: SpanId, outer: SpanId) -> bool {
        self.lineage(span).find(|&span| span <= outer) == Some(outer)
    }

    pub fn spoil(&mut self, span: SpanId, why: impl Into<Box<str>>) {
        self.deeds.push((span, Deed::Spoilt(why.into())));
    }

    pub fn forget(&mut self, span: SpanId) {
        self.memories.remove(&span);
    }

    /// Notes what the kernel has read to load a program, and what its arguments hint at.
    pub fn loaded(&mut self, span: SpanId, invocation: &Invocation) {
        let hints = Hints::of(invocation.arguments.join(" ").as_bytes());
        self.memories.entry(span).or_default().compares_times = hints.compares_times;
        if !invocation.is_plain_compiler() {
            self.deeds.push((span, Deed::LeftTheToolchain));
        }
        if hints.reads_the_clock && invocation.program.is_toolchain() {
            self.spoil(span, "a compiler's arguments mention the clock");
        }
        if invocation.executable == "/usr/bin/git" && self.spans[span].probe.is_none() {
            self.spoil(span, "it runs git, whose index knows files by their inodes");
        }
        self.access(span, "/", &invocation.directory, true, Use::Check);
        for path in [&invocation.executable, LOADER] {
            self.access(span, "/", path, true, Use::Execute);
        }
    }

    pub fn access(&mut self, span: SpanId, directory: &str, path: &str, follows: bool, purpose: Use) {
        // Most of a compiler's calls check the same few directories, on the way to each system header.
        if purpose == Use::Check
            && !follows
            && self
                .memories
                .get(&span)
                .is_some_and(|memory| memory.has_passed(path, self.rearrangements))
        {
            return;
        }
        match self.resolve(span, directory, path, follows) {
            Resolved::At(found, seen) => self.touch(span, directory, &found, seen, purpose),
            Resolved::Nowhere => {}
            Resolved::Harmless if !matches!(purpose, Use::MoveAway | Use::MoveOnto | Use::List) => {}
            _ => self.spoil(span, format!("it uses {path}, which may differ each time")),
        }
    }

    fn resolve(&mut self, span: SpanId, directory: &str, path: &str, follows: bool) -> Resolved {
        let whole = if path.starts_with('/') {
            path.to_owned()
        } else {
            format!("{directory}/{path}")
        };
        let (folder, name) = whole.split_at(whole.trim_end_matches('/').rfind('/').map_or(0, |slash| slash + 1));
        let memory = self.memories.entry(span).or_default();
        if std::mem::replace(&mut memory.as_of, self.rearrangements) != self.rearrangements {
            memory.directories.clear();
            memory.depths.clear();
        }
        let known = memory.directories.get(folder).cloned();
        let mut walk = |start: &str, path: &str, follows| {
            paths::resolve(start, path, follows, |path, seen| {
                self.look(span, path, seen.clone(), Depth::ENTRY)
            })
        };
        if let Some(start) = known {
            return walk(&start, name, follows);
        }
        match walk("/", &format!("{folder}."), true) {
            Resolved::At(start, _) => {
                let found = walk(&start, name, follows);
                self.memories
                    .entry(span)
                    .or_default()
                    .directories
                    .insert(folder.to_owned(), start);
                found
            }
            Resolved::Nowhere => Resolved::Nowhere,
            _ => walk("/", &whole, follows),
        }
    }

    fn touch(&mut self, span: SpanId, directory: &str, path: &str, seen: Seen, purpose: Use) {
        let (is_absent, is_directory) = (seen.entry == Entry::Absent, seen.entry.is_directory());
        // A file that is changed in part, or moved, takes its content and time along.
        let whole = if is_directory {
            Depth::ENTRY
        } else {
            Depth::CONTENT | Depth::ORDER
        };
        let (depth, removes) = match purpose {
            Use::Create | Use::MoveOnto | Use::Write { creates: true, .. } if is_absent => (Depth::ENTRY, false),
            Use::Stat | Use::Read => return self.look(span, path, seen.clone(), self.sight(span, &seen, purpose)),
            Use::Execute => {
                self.look(span, path, seen, Depth::CONTENT);
                return interpreter(path)
                    .iter()
                    .for_each(|named| self.access(span, directory, named, true, Use::Read));
            }
            Use::List | Use::RemoveDirectory if is_directory => {
                self.look(span, path, seen.clone(), Depth::ENTRY);
                if !self.list(span, path) || purpose == Use::List {
                    return;
                }
                (Depth::ENTRY, true)
            }
            Use::MoveAway if is_directory => return self.spoil(span, format!("it renames the directory {path}")),
            Use::Amend if !is_absent => (whole, false),
            _ if is_absent || is_directory => return self.look(span, path, seen, Depth::ENTRY),
            Use::Write { truncates, .. } => (if truncates { Depth::ENTRY } else { whole }, false),
            Use::Unlink | Use::MoveOnto => (Depth::ENTRY, true),
            Use::MoveAway => (whole, true),
            _ => return self.look(span, path, seen, Depth::ENTRY),
        };
        self.rearrangements += u64::from(removes && !seen.entry.is_file());
        self.look(span, path, seen, depth);
        self.wrote(span, path, removes, is_absent || purpose == Use::MoveOnto);
        if removes || is_absent {
            self.stirred(span, paths::parent(path));
        }
    }

    /// How much the span's program learns from looking at a path or opening it.
    fn sight(&self, span: SpanId, seen: &Seen, purpose: Use) -> Depth {
        let (plain, timed) = match purpose {
            Use::Stat => (Depth::SIZE, Depth::SIZE | Depth::ORDER),
            _ => (Depth::CONTENT, Depth::CONTENT | Depth::AGE),
        };
        match self.spans[span].program {
            Program::Shell if self.memories.get(&span).is_some_and(|memory| memory.compares_times) => timed,
            Program::Shell => plain.without(Depth::SIZE),
            Program::FileTool if seen.entry.is_directory() => plain,
            Program::Driver | Program::Stage | Program::Linker | Program::Plain => plain,
            Program::FileTool | Program::BuildTool | Program::Probe => timed,
            // It may ask an open file for its time, which is not watched.
            Program::Other => timed | Depth::ORDER,
        }
    }

    pub fn look(&mut self, span: SpanId, path: &str, seen: Seen, depth: Depth) {
        let is_in_probe = self.spans[span].probe.is_some();
        let depth = match seen.entry {
            Entry::Absent => Depth::ENTRY,
            Entry::File { .. } if !is_in_probe => depth,
            _ => depth.without(Depth::SIZE | Depth::CONTENT),
        };
        let memory = self.memories.entry(span).or_default();
        let known = memory.depths.get(path).copied();
        if known.is_some_and(|known| known.has(depth)) {
            return;
        }
        let content = if depth.has(Depth::CONTENT) {
            self.hasher.content(path, &seen)
        } else {
            None
        };
        let hints = content.map(|content| self.hasher.hints(content)).unwrap_or_default();
        memory.compares_times |= hints.compares_times;
        let is_twin = hints.is_included_once
            && content
                .is_some_and(|content| *memory.included_once.entry(content).or_insert(seen.identity) != seen.identity);
        let is_readable = content.is_some() || !depth.has(Depth::CONTENT);
        let (path, seen) = match self.latest.get_key_value(path) {
            Some((path, last)) if last.0 == seen && (content.is_none() || last.1 == content) => {
                (path.clone(), last.clone())
            }
            _ => {
                let (path, seen) = (Rc::<str>::from(path), Rc::new((seen, content)));
                self.latest.insert(path.clone(), seen.clone());
                (path, seen)
            }
        };
        memory.depths.insert(path.clone(), known.unwrap_or_default() | depth);
        match self.spans[span].program.is_toolchain() {
            _ if !is_readable => self.spoil(span, format!("{path} cannot be read")),
            true if hints.reads_the_clock => self.spoil(span, format!("{path} mentions the clock")),
            true if is_twin => self.spoil(span, format!("{path} has `#pragma once` and a twin")),
            _ => {}
        }
        self.deeds.push((span, Deed::Looked { path, depth, seen }));
    }

    /// Like [`Self::look`], for a fact of a recorded run, whose hints have been heeded already.
    pub fn recall(&mut self, span: SpanId, path: &str, depth: Depth) {
        let program = std::mem::replace(&mut self.spans[span].program, Program::Other);
        self.look(span, path, Seen::at(path), depth);
        self.spans[span].program = program;
    }

    /// Whether the directory is empty.
    pub fn list(&mut self, span: SpanId, path: &str) -> bool {
        let Some(names) = facts::names(path) else {
            self.spoil(span, format!("{path} cannot be listed"));
            return false;
        };
        let is_empty = names.is_empty();
        self.deeds.push((
            span,
            Deed::Listed {
                path: path.into(),
                names: names.into(),
            },
        ));
        is_empty
    }

    pub fn wrote(&mut self, span: SpanId, path: &str, removes: bool, creates: bool) {
        self.deeds.push((
            span,
            Deed::Wrote {
                path: path.into(),
                removes,
                creates,
            },
        ));
    }

    /// Takes back the changes among the deeds of one call. What it looked at stays an input.
    pub fn retract(&mut self, call: std::ops::Range<usize>) {
        for (_, deed) in &mut self.deeds[call] {
            if matches!(deed, Deed::Wrote { .. } | Deed::Stirred(_)) {
                *deed = Deed::Failed;
            }
        }
    }

    pub fn stirred(&mut self, span: SpanId, directory: &str) {
        self.look(span, directory, Seen::at(directory), Depth::ENTRY);
        self.deeds.push((span, Deed::Stirred(directory.into())));
    }

    /// After a replay, which may have removed anything.
    pub fn rearranged(&mut self) {
        self.rearrangements += 1;
    }
}

/// The program that a script's first line names.
fn interpreter(path: &str) -> Option<String> {
    let mut head = Vec::new();
    std::fs::File::open(path)
        .ok()?
        .take(LONGEST_SHEBANG)
        .read_to_end(&mut head)
        .ok()?;
    let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    Some(
        String::from_utf8_lossy(line)
            .split([' ', '\t'])
            .find(|word| !word.is_empty())?
            .to_owned(),
    )
}
