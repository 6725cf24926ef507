//! Noting in the history what each access to a path lets a program learn, and what it changes.

mod renaming;

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::rc::Rc;

use super::calls::{Operation, PathAccess};
use super::history::{Action, History, Learnt, Snapshot, SpanId};
use super::paths::{self, Resolved};
use crate::base::digest::Digest;
use crate::reuse::file_state::{self, Entry, FileId, FileState, Listing};
use crate::reuse::hasher::{Hasher, Hints};
use crate::reuse::invocation::{Generator, Invocation, is_source_or_header};
use crate::reuse::program::Program;
use crate::reuse::request::Scope;
use crate::reuse::trace::{Change, Product, Run};

/// The kernel opens this for every dynamic program, without a system call.
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
const MAX_SHEBANG_LENGTH: u64 = 256;

pub struct Tracker {
    pub history: History,
    pub hasher: Hasher,
    caches: HashMap<SpanId, SpanCache>,
    /// The last snapshot of each path, which most later actions can share.
    latest: HashMap<Rc<str>, Rc<Snapshot>>,
    /// This rises whenever a path may have come to lead elsewhere, as when a directory or a link is removed.
    generation: u64,
    /// Between the two halves of a directory's renaming, what to append to its name for each entry. Parents come first.
    moving: Option<Vec<String>>,
    /// The paths that were made where nothing was, as by mkdir.
    created: HashSet<String>,
}

/// What one span has inspected so far, so that each path is noted once.
#[derive(Default)]
struct SpanCache {
    learnt: HashMap<Rc<str>, Learnt>,
    /// Each directory as the program spelt it, and resolved.
    directories: HashMap<String, String>,
    /// The tracker's generation for which the two maps above hold.
    generation: u64,
    /// The first file that it read with each content that has `#pragma once`.
    included_once: HashMap<Digest, FileId>,
    /// As a shell, it has read a script that may compare file times.
    compares_times: bool,
    /// As a generator, it has read a script that may ask for a file's size or time.
    measures_files: bool,
}

/// How an operation changes a path.
struct Write {
    /// What the result depends on.
    learnt: Learnt,
    removes: bool,
}

impl Write {
    const CREATION: Self = Self {
        learnt: Learnt::empty(),
        removes: false,
    };
    const REMOVAL: Self = Self {
        learnt: Learnt::empty(),
        removes: true,
    };
}

impl Tracker {
    pub fn new() -> Self {
        Self {
            history: History::default(),
            hasher: Hasher::with_hints(),
            caches: HashMap::new(),
            latest: HashMap::new(),
            generation: 0,
            moving: None,
            created: HashSet::new(),
        }
    }

    pub fn end_span(&mut self, span: SpanId) {
        self.caches.remove(&span);
    }

    /// Notes what the kernel has read to load a program, and what its arguments hint at.
    pub fn note_loading(&mut self, span: SpanId, invocation: &Invocation) {
        let hints = Hints::of(invocation.arguments.join(" ").as_bytes());
        self.caches.entry(span).or_default().compares_times = hints.compares_times;
        let history = &mut self.history;
        if !invocation.is_plain_compiler() {
            history.add(span, Action::RanNonCompiler);
        }
        if invocation.may_ask_about_the_host() {
            history.add(span, Action::AskedAboutTheHost);
        }
        if hints.reads_the_clock && invocation.is_compiler() {
            history.mark_unrecordable(span, "a compiler's arguments mention the clock");
        }
        if invocation.executable == "/usr/bin/git" && history.spans[span].probe.is_none() {
            history.mark_unrecordable(span, "it runs git, whose index knows files by their inodes");
        }
        self.note_implied_access(span, "/", &invocation.directory, Operation::Check);
        self.note_implied_access(span, "/", &invocation.executable, Operation::Execute);
        self.note_implied_access(span, "/", LOADER, Operation::Execute);
    }

    pub fn note_access(&mut self, span: SpanId, access: &PathAccess) {
        // Most of a compiler's calls check the same few directories, on the way to each system header.
        if access.operation == Operation::Check && !access.follows_link && self.has_inspected(span, &access.path) {
            return;
        }
        if access.operation == Operation::RenameFrom {
            self.moving = None;
        }
        let moves_or_lists = matches!(
            access.operation,
            Operation::RenameFrom | Operation::RenameTo | Operation::List
        );
        match self.resolve(span, access) {
            Resolved::At(path, state) => self.note_operation(span, access, &path, state),
            Resolved::Nowhere => {}
            Resolved::Harmless if !moves_or_lists => {}
            Resolved::AboutTheHost if !moves_or_lists => self.history.add(span, Action::AskedAboutTheHost),
            Resolved::Harmless | Resolved::AboutTheHost | Resolved::Unpredictable => {
                let why = format!("it uses {}, which may differ each time", access.path);
                self.history.mark_unrecordable(span, why);
            }
        }
    }

    /// Notes what a run that is about to be replayed would have done, for the commands that it is part of.
    pub fn note_replay(&mut self, span: SpanId, invocation: &Invocation, run: &Run) {
        let ordered: HashSet<usize> = run.order.iter().flatten().copied().collect();
        for (place, input) in run.inputs.iter().enumerate() {
            let path = &invocation.actual_path(&input.path);
            let mut learnt = Learnt::empty();
            learnt.set(Learnt::SIZE, input.size.is_some());
            learnt.set(Learnt::CONTENT, input.content.is_some());
            learnt.set(Learnt::AGE, input.age.is_some());
            if ordered.contains(&place) {
                learnt |= Learnt::ORDER;
            }
            // Its hints were heeded when it was recorded.
            self.inspect_without_hints(span, path, FileState::at(path), learnt);
            if input.content.is_some() && input.entry.is_directory() {
                self.list(span, path);
            }
        }
        for change in &run.changes {
            self.note_replayed_change(span, &invocation.actual_path(&change.path), change);
        }
        if run.scope > Scope::Compilers {
            self.history.add(span, Action::RanNonCompiler);
        }
        if run.host.is_some() {
            self.history.add(span, Action::AskedAboutTheHost);
        }
        // What its probes inspected is not known, so nothing around it can be shown to be independent of them.
        if !run.probes.is_empty() {
            let why = "a part that asks git or the host was replayed from another instance's build";
            self.history.mark_unrecordable(span, why);
        }
        // The replay may remove anything.
        self.generation += 1;
    }

    fn note_replayed_change(&mut self, span: SpanId, path: &str, change: &Change) {
        let before = FileState::at(path);
        self.inspect(span, path, before.clone(), Learnt::empty());
        match change.product {
            Some(Product::Directory { mode }) if before.entry == (Entry::Directory { mode }) => {
                self.note_changed_entries(span, path);
            }
            _ => {
                let wrote = Action::Wrote {
                    path: path.into(),
                    removes: change.removes,
                    creates: change.removes || before.entry.is_absent(),
                };
                self.history.add(span, wrote);
            }
        }
    }

    /// Notes an access that the kernel makes by itself.
    fn note_implied_access(&mut self, span: SpanId, directory: &str, path: &str, operation: Operation) {
        let access = PathAccess {
            directory: directory.into(),
            path: path.into(),
            follows_link: true,
            operation,
        };
        self.note_access(span, &access);
    }

    /// Returns whether `path` is the resolved name of something that the span has inspected, with all above it.
    fn has_inspected(&self, span: SpanId, path: &str) -> bool {
        let cache = self.caches.get(&span);
        cache.is_some_and(|cache| cache.generation == self.generation && cache.learnt.contains_key(path))
    }

    fn resolve(&mut self, span: SpanId, access: &PathAccess) -> Resolved {
        let whole = if access.path.starts_with('/') {
            access.path.clone()
        } else {
            format!("{}/{}", access.directory, access.path)
        };
        let last_slash = whole.trim_end_matches('/').rfind('/');
        let (directory, name) = whole.split_at(last_slash.map_or(0, |slash| slash + 1));
        let cache = self.caches.entry(span).or_default();
        if cache.generation != self.generation {
            cache.generation = self.generation;
            cache.directories.clear();
            cache.learnt.clear();
        }
        if let Some(start) = cache.directories.get(directory).cloned() {
            return self.walk(span, &start, name, access.follows_link);
        }
        match self.walk(span, "/", &format!("{directory}."), true) {
            Resolved::At(start, _) => {
                let found = self.walk(span, &start, name, access.follows_link);
                let cache = self.caches.entry(span).or_default();
                cache.directories.insert(directory.to_owned(), start);
                found
            }
            Resolved::Nowhere => Resolved::Nowhere,
            Resolved::Harmless | Resolved::AboutTheHost | Resolved::Unpredictable => {
                self.walk(span, "/", &whole, access.follows_link)
            }
        }
    }

    /// Resolves a path, and notes every directory and link on the way.
    fn walk(&mut self, span: SpanId, start: &str, path: &str, follows_link: bool) -> Resolved {
        paths::resolve(start, path, follows_link, |passed, state| {
            self.inspect(span, passed, state.clone(), Learnt::empty());
        })
    }

    /// Notes an operation on the resolved `path`, before it takes effect.
    fn note_operation(&mut self, span: SpanId, access: &PathAccess, path: &str, state: FileState) {
        let operation = access.operation;
        let is_directory = state.entry.is_directory();
        match operation {
            Operation::Stat if self.only_looks_for(span, path, &state.entry) => {
                self.inspect(span, path, state, Learnt::empty())
            }
            Operation::Stat | Operation::Read => {
                let learnt = self.learnt_by(span, operation, &state.entry);
                self.inspect(span, path, state, learnt);
            }
            Operation::Execute => {
                self.inspect(span, path, state, Learnt::CONTENT);
                if let Some(interpreter) = interpreter(path) {
                    self.note_implied_access(span, &access.directory, &interpreter, Operation::Read);
                }
            }
            Operation::List | Operation::RemoveDirectory if is_directory => {
                self.inspect(span, path, state.clone(), Learnt::empty());
                let is_empty = self.list(span, path).is_some_and(|listing| listing.is_empty());
                if is_empty && operation == Operation::RemoveDirectory {
                    self.note_write(span, path, state, operation, Write::REMOVAL);
                }
            }
            Operation::RenameFrom if is_directory => self.note_directory_leaving(span, path, state),
            Operation::RenameTo if self.moving.is_some() => self.note_directory_arriving(span, path, state),
            _ => match write_by(operation, &state.entry) {
                Some(write) => self.note_write(span, path, state, operation, write),
                None => self.inspect(span, path, state, Learnt::empty()),
            },
        }
    }

    /// Returns whether the span is a generator that only wants to know that this folder or source file is there.
    fn only_looks_for(&self, span: SpanId, path: &str, entry: &Entry) -> bool {
        if self.caches.get(&span).is_some_and(|cache| cache.measures_files) {
            return false;
        }
        match self.history.spans[span].generator {
            // It looks for a source with `access`, so a `stat` of a file is for its size or time.
            Some(Generator::CMake) => entry.is_directory(),
            Some(Generator::Meson) => entry.is_directory() || is_source_or_header(path),
            None => false,
        }
    }

    fn note_write(&mut self, span: SpanId, path: &str, state: FileState, operation: Operation, write: Write) {
        let is_new = state.entry.is_absent();
        if is_new && operation == Operation::Create {
            self.created.insert(path.to_owned());
        }
        if write.removes && !state.entry.is_file() {
            self.generation += 1;
        }
        self.inspect(span, path, state, write.learnt);
        let wrote = Action::Wrote {
            path: path.into(),
            removes: write.removes,
            creates: is_new || operation == Operation::RenameTo,
        };
        self.history.add(span, wrote);
        if write.removes || is_new {
            self.note_changed_entries(span, paths::parent(path));
        }
    }

    fn note_changed_entries(&mut self, span: SpanId, directory: &str) {
        self.inspect(span, directory, FileState::at(directory), Learnt::empty());
        self.history.add(span, Action::ChangedEntries(directory.into()));
    }

    /// Returns how much the span's program learns by a `Stat` or a `Read` of a path.
    fn learnt_by(&self, span: SpanId, operation: Operation, entry: &Entry) -> Learnt {
        let is_stat = operation == Operation::Stat;
        let without_time = if is_stat { Learnt::SIZE } else { Learnt::CONTENT };
        let with_time = without_time | if is_stat { Learnt::ORDER } else { Learnt::AGE };
        match self.history.spans[span].program {
            Program::Shell if self.caches.get(&span).is_some_and(|cache| cache.compares_times) => with_time,
            Program::Shell => without_time - Learnt::SIZE,
            Program::FileTool if entry.is_directory() => without_time,
            Program::Driver | Program::Stage | Program::Linker | Program::Plain => without_time,
            Program::FileTool | Program::BuildTool | Program::Probe => with_time,
            // It may ask an open file for its time, and that call is not traced.
            Program::Other => with_time | Learnt::ORDER,
        }
    }

    /// Notes that the span has learnt this much of a path, and heeds the hints in a file that it reads.
    fn inspect(&mut self, span: SpanId, path: &str, state: FileState, learnt: Learnt) {
        let file = state.id;
        let Some(content) = self.inspect_without_hints(span, path, state, learnt) else {
            return;
        };
        let hints = self.hasher.hints(content);
        let cache = self.caches.entry(span).or_default();
        cache.compares_times |= hints.compares_times;
        // Meson's own modules are no build scripts.
        cache.measures_files |= hints.measures_files && !path.ends_with(".py");
        if !self.history.spans[span].is_compiler {
            return;
        }
        if hints.reads_the_clock {
            self.history
                .mark_unrecordable(span, format!("{path} mentions the clock"));
        } else if hints.is_included_once && *cache.included_once.entry(content).or_insert(file) != file {
            let why = format!("{path} has `#pragma once` and a twin");
            self.history.mark_unrecordable(span, why);
        }
    }

    /// Notes that the span has learnt this much of a path. Returns the digest of its content, if that was read now.
    fn inspect_without_hints(&mut self, span: SpanId, path: &str, state: FileState, learnt: Learnt) -> Option<Digest> {
        let is_in_probe = self.history.spans[span].probe.is_some();
        let learnt = match state.entry {
            Entry::Absent => Learnt::empty(),
            Entry::File { .. } if !is_in_probe => learnt,
            _ => learnt - (Learnt::SIZE | Learnt::CONTENT),
        };
        let known = self.caches.entry(span).or_default().learnt.get(path).copied();
        if known.is_some_and(|known| known.contains(learnt)) {
            return None;
        }
        let mut content = None;
        if learnt.contains(Learnt::CONTENT) {
            content = self.hasher.digest(path, &state);
            if content.is_none() {
                self.history.mark_unrecordable(span, format!("{path} cannot be read"));
            }
        }
        let (path, snapshot) = self.share(path, Snapshot { state, content });
        let cache = self.caches.entry(span).or_default();
        cache.learnt.insert(path.clone(), known.unwrap_or_default() | learnt);
        self.history.add(span, Action::Inspected { path, learnt, snapshot });
        content
    }

    /// Returns the path and its snapshot as shared values. A large build inspects the same headers millions of times.
    fn share(&mut self, path: &str, new: Snapshot) -> (Rc<str>, Rc<Snapshot>) {
        if let Some((path, last)) = self.latest.get_key_value(path)
            && last.state == new.state
            && (new.content.is_none() || last.content == new.content)
        {
            return (path.clone(), last.clone());
        }
        let path = Rc::<str>::from(path);
        let snapshot = Rc::new(new);
        self.latest.insert(path.clone(), snapshot.clone());
        (path, snapshot)
    }

    /// Notes that the span has listed a directory, and returns the listing.
    fn list(&mut self, span: SpanId, path: &str) -> Option<Listing> {
        let Some(listing) = file_state::list(path) else {
            self.history.mark_unrecordable(span, format!("{path} cannot be listed"));
            return None;
        };
        let listed = Action::Listed {
            path: path.into(),
            listing: listing.clone().into(),
        };
        self.history.add(span, listed);
        Some(listing)
    }
}

/// Returns how an operation changes a path that holds `entry`, or `None` if it fails or changes nothing.
fn write_by(operation: Operation, entry: &Entry) -> Option<Write> {
    // A file that is changed in part, or moved, takes its content and its time along.
    let everything = Learnt::CONTENT | Learnt::ORDER;
    let keeps = |learnt| Some(Write { learnt, removes: false });
    let removes = |learnt| Some(Write { learnt, removes: true });
    match operation {
        Operation::Create | Operation::RenameTo | Operation::Write { creates: true, .. } if entry.is_absent() => {
            keeps(Learnt::empty())
        }
        Operation::Modify if entry.is_directory() => keeps(Learnt::empty()),
        _ if entry.is_absent() || entry.is_directory() => None,
        Operation::Write { truncates: true, .. } => keeps(Learnt::empty()),
        Operation::Write { .. } | Operation::Modify => keeps(everything),
        Operation::Unlink | Operation::RenameTo => removes(Learnt::empty()),
        Operation::RenameFrom => removes(everything),
        _ => None,
    }
}

/// Returns the program that a script's first line names.
fn interpreter(path: &str) -> Option<String> {
    let file = std::fs::File::open(path).ok()?;
    let mut head = Vec::new();
    file.take(MAX_SHEBANG_LENGTH).read_to_end(&mut head).ok()?;
    let line = String::from_utf8_lossy(head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?);
    line.split([' ', '\t']).find(|word| !word.is_empty()).map(str::to_owned)
}
