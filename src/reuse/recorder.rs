//! Watching a build, and recording each compiler run whose every input and output was seen.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;

use super::calls::{self, Access};
use super::facts::{Answer, Asker, Fact, Question};
use super::invocation::{Invocation, Program};
use super::record::{Change, Run, Writer};
use crate::base::digest::Digest;
use crate::sandbox::Status;
use crate::sandbox::trace::{Event, Tracer};

/// The kernel opens it for every dynamic program, without a system call.
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

/// The device and inode behind a descriptor.
type Identity = Option<(u64, u64)>;

/// A run in progress: one program and all that it starts.
struct Watched {
    invocation: Invocation,
    key: Digest,
    living: usize,
    streams: [Identity; 3],
    facts: Vec<Fact>,
    asked: HashSet<(Question, String)>,
    /// In order, each with whether it was unlinked.
    written: Vec<(String, bool)>,
    printed: Vec<(i32, Vec<u8>)>,
}

struct Recorder {
    /// By the pid of the run's first process. A run that does anything unforeseen is simply removed.
    runs: HashMap<i32, Watched>,
    /// The runs that each process is part of, outermost first.
    membership: HashMap<i32, Vec<i32>>,
    /// Writes whose length is not known until they return.
    printing: HashMap<i32, (Vec<i32>, i32, Vec<u8>)>,
    asker: Asker,
    writer: Writer,
    recorded: u64,
}

pub fn run(tracer: &mut Tracer) -> io::Result<u64> {
    let (runs, membership, printing) = Default::default();
    let mut recorder =
        Recorder { runs, membership, printing, asker: Asker::with_hints(), writer: Writer::open()?, recorded: 0 };
    while let Some(event) = tracer.next()? {
        match event {
            Event::Forked { parent, child } => recorder.forked(parent, child),
            Event::Executed(pid) => {
                recorder.executed(pid);
                tracer.resume(pid)?;
            }
            Event::Calling { pid, number, arguments } => {
                recorder.calling(pid, number, arguments);
                if recorder.printing.contains_key(&pid) {
                    tracer.resume_until_return(pid)?
                } else {
                    tracer.resume(pid)?
                }
            }
            Event::Returned { pid, value } => {
                recorder.returned(pid, value);
                tracer.resume(pid)?;
            }
            Event::Ended { pid, status } => recorder.ended(pid, status)?,
        }
    }
    recorder.writer.save()?;
    Ok(recorder.recorded)
}

fn identity(pid: i32, fd: i32) -> Identity {
    std::fs::metadata(format!("/proc/{pid}/fd/{fd}")).ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

impl Recorder {
    fn runs_of(&self, pid: i32) -> Vec<i32> {
        self.membership.get(&pid).into_iter().flatten().copied().filter(|root| self.runs.contains_key(root)).collect()
    }

    /// Applies `step` to each run of `pid`, and gives up on those for which it returns `None`.
    fn update(&mut self, pid: i32, mut step: impl FnMut(i32, &mut Watched, &mut Asker) -> Option<()>) {
        for root in self.runs_of(pid) {
            if self.runs.get_mut(&root).and_then(|run| step(root, run, &mut self.asker)).is_none() {
                self.runs.remove(&root);
            }
        }
    }

    fn forked(&mut self, parent: i32, child: i32) {
        self.membership.insert(child, self.runs_of(parent));
        self.update(child, |_, run, _| {
            run.living += 1;
            Some(())
        });
    }

    fn executed(&mut self, pid: i32) {
        let invocation = Invocation::of(pid).ok();
        // A link with LTO starts other programs, whose dependence on variables is not known.
        let executable = invocation
            .as_ref()
            .filter(|new| matches!(new.program, Program::Stage | Program::Linker))
            .map(|new| &new.executable);
        self.update(pid, |root, run, asker| run.loaded(executable.filter(|_| root != pid)?, asker));
        let is_covered = self.runs_of(pid).iter().any(|root| !self.runs[root].invocation.has_several_products());
        let Some((key, invocation)) = invocation.filter(|_| !is_covered).and_then(|new| Some((new.key(pid)?, new)))
        else {
            return;
        };
        let executable = invocation.executable.clone();
        let (facts, asked, written, printed) = Default::default();
        let mut run = Watched {
            invocation,
            key,
            living: 1,
            streams: [0, 1, 2].map(|fd| identity(pid, fd)),
            facts,
            asked,
            written,
            printed,
        };
        if run.loaded(&executable, &mut self.asker).is_some() {
            self.runs.insert(pid, run);
            let roots = self.membership.entry(pid).or_default();
            roots.retain(|&root| root != pid);
            roots.push(pid);
        }
    }

    fn calling(&mut self, pid: i32, number: i64, arguments: [u64; 6]) {
        let Some(innermost) = self.runs_of(pid).pop() else { return };
        // No run survives a chdir, so its processes all share its directory.
        let access = calls::decode(pid, number, arguments, &self.runs[&innermost].invocation.directory);
        let stream = match access {
            Some(Access::ReadInput) => identity(pid, 0),
            Some(Access::Print { fd, .. }) => identity(pid, fd),
            _ => None,
        };
        let mut listeners = Vec::new();
        self.update(pid, |root, run, asker| match access.as_ref()? {
            Access::Ask(question, path) => run.ask(*question, path, asker).map(drop),
            Access::Write { path, keeps_content } => run.write(path, *keeps_content, false, asker),
            Access::Unlink(path) => run.write(path, false, true, asker),
            Access::Print { fd, .. } if stream.is_some() && run.streams.get(*fd as usize) == Some(&stream) => {
                listeners.push(root);
                Some(())
            }
            // A pipe between two of its own processes, or a file that it opened by name.
            Access::ReadInput | Access::Print { .. } => {
                (stream.is_some() && !run.streams.contains(&stream)).then_some(())
            }
            Access::Harmless => Some(()),
        });
        if let Some(Access::Print { fd, bytes }) = access.filter(|_| !listeners.is_empty()) {
            self.printing.insert(pid, (listeners, fd, bytes));
        }
    }

    fn returned(&mut self, pid: i32, value: i64) {
        let Some((listeners, fd, bytes)) = self.printing.remove(&pid) else { return };
        self.update(pid, |root, run, _| {
            if listeners.contains(&root) {
                let written = bytes.get(..usize::try_from(value).ok()?)?;
                match run.printed.last_mut() {
                    Some((last, text)) if *last == fd => text.extend(written),
                    _ => run.printed.push((fd, written.to_vec())),
                }
            }
            Some(())
        });
    }

    fn ended(&mut self, pid: i32, status: Status) -> io::Result<()> {
        // A failure may be the host's doing, such as a full disk, so only success is recorded.
        self.update(pid, |_, run, _| {
            run.living -= 1;
            status.success().then_some(())
        });
        self.membership.remove(&pid);
        self.printing.remove(&pid);
        if let Some(run) = self.runs.remove(&pid).filter(|run| run.living == 0 && run.is_repeatable(&mut self.asker)) {
            self.recorded += u64::from(run.save(&mut self.writer, &mut self.asker)?);
        }
        Ok(())
    }
}

impl Watched {
    fn loaded(&mut self, executable: &str, asker: &mut Asker) -> Option<()> {
        [executable, LOADER].into_iter().try_for_each(|path| self.ask(Question::Content, path, asker))
    }

    fn has_written(&self, path: &str) -> bool {
        self.written.iter().any(|(written, _)| written == path)
    }

    /// Notes the first answer to each question. What the run has written itself is no input.
    fn ask(&mut self, question: Question, path: &str, asker: &mut Asker) -> Option<()> {
        if !self.has_written(path) && self.asked.insert((question, path.to_owned())) {
            let answer = Some(asker.ask(question, path)).filter(|answer| *answer != Answer::Unpredictable)?;
            self.facts.push(Fact { question, path: path.to_owned(), answer });
        }
        Some(())
    }

    fn write(&mut self, path: &str, keeps_content: bool, unlinks: bool, asker: &mut Asker) -> Option<()> {
        if let Some((_, unlinked)) = self.written.iter_mut().find(|(written, _)| written == path) {
            *unlinked |= unlinks;
            return Some(());
        }
        if !matches!(asker.ask(Question::Entry, path), Answer::File { .. } | Answer::Errno(libc::ENOENT)) {
            return None;
        }
        self.ask(Question::Content, &path[..=path.rfind('/')?], asker)?;
        self.ask(Question::Entry, path, asker)?;
        if keeps_content {
            self.ask(Question::Content, path, asker)?;
        }
        self.written.push((path.to_owned(), unlinks));
        Some(())
    }

    /// No input changed while it ran, as one can under `make -j`, and none depends on time.
    fn is_repeatable(&self, asker: &mut Asker) -> bool {
        if !self
            .facts
            .iter()
            .all(|fact| self.has_written(&fact.path) || asker.ask(fact.question, &fact.path) == fact.answer)
        {
            return false;
        }
        let mut included_once = HashMap::new();
        self.facts.iter().all(|fact| {
            let Answer::File { content: Some(digest), .. } = fact.answer else { return true };
            let hints = asker.hints.as_ref().and_then(|hints| hints.get(&digest)).copied().unwrap_or_default();
            let inode = || std::fs::metadata(&fact.path).map(|metadata| metadata.ino()).ok();
            !hints.reads_the_clock
                && (!hints.is_included_once || *included_once.entry(digest).or_insert_with(inode) == inode())
        })
    }

    /// False if it left something that is not a plain file.
    fn save(mut self, writer: &mut Writer, asker: &mut Asker) -> io::Result<bool> {
        let mut changes = Vec::new();
        for (path, unlinked) in &self.written {
            let was_absent =
                self.facts.iter().any(|fact| fact.path == *path && fact.answer == Answer::Errno(libc::ENOENT));
            let file = match asker.ask(Question::Entry, path) {
                Answer::Errno(libc::ENOENT) if was_absent && *unlinked && path.starts_with("/tmp/cc") => {
                    // One of the driver's temporary files, under a name that the next run will not use.
                    self.facts.retain(|fact| fact.path != *path);
                    continue;
                }
                Answer::Errno(libc::ENOENT) if *unlinked => None,
                Answer::File { mode, .. } => match std::fs::read(path) {
                    Ok(content) => Some((mode, writer.keep(&content)?)),
                    Err(_) => return Ok(false),
                },
                _ => return Ok(false),
            };
            changes.push(Change { path: self.invocation.generalise(path), unlinked: *unlinked, file });
        }
        // The project's own files first: they are what differs, so a miss is found at once.
        self.facts.sort_by_key(|fact| ["/usr", "/lib", "/etc"].iter().any(|dir| fact.path.starts_with(dir)));
        let facts = self
            .facts
            .into_iter()
            .map(|fact| writer.number(Fact { path: self.invocation.generalise(&fact.path), ..fact }))
            .collect();
        let printed = self.printed.iter().map(|(fd, text)| Ok((*fd, writer.keep(text)?))).collect::<io::Result<_>>()?;
        writer.add(self.key, Run { facts, changes, printed });
        Ok(true)
    }
}
