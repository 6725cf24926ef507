//! Watching a base build, and recording each command whose every input and output was seen.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::MetadataExt;

use super::calls::{self, Access};
use super::facts::{Depth, Entry, Identity, Seen};
use super::history::{Deed, History, Span, SpanId, Start};
use super::invocation::{Context, Invocation};
use super::program::Program;
use super::record::{Extent, Product, Record, Run, Writer};
use super::{DONOR_DIRECTORY, Findings, Scope, clock, descriptors, distil, replay};
use crate::base::digest::Digest;
use crate::sandbox::Status;
use crate::sandbox::trace::{self, Event, Tracer};

/// CPU seconds below which a command is as quickly run as replayed. Compilers are recorded whatever they cost.
const WORTH_RECORDING: f64 = 0.015;
/// All that is printed stays in memory until the build ends.
const MOST_PRINTED: u64 = 256 << 20;

struct Process {
    span: SpanId,
    /// The programs that it has loaded itself, which end with it.
    loaded: Vec<SpanId>,
}

/// A write whose length is not known until it returns.
struct Printing {
    to: Identity,
    fd: i32,
    bytes: Vec<u8>,
    /// Of a regular file.
    size: Option<u64>,
}

/// A recorded run that no recorded command holds yet.
struct Loose {
    span: SpanId,
    key: Digest,
    extent: Extent,
    compiler_runs: u64,
}

struct Recorder {
    scope: Scope,
    history: History,
    processes: HashMap<i32, Process>,
    printing: HashMap<i32, Printing>,
    /// The deeds of calls that change files, which stand only if the call succeeds.
    changing: HashMap<i32, std::ops::Range<usize>>,
    printed: u64,
    loose: Vec<Loose>,
    writer: Writer,
    donor: Option<Record>,
    findings: Findings,
}

pub fn run(tracer: &mut Tracer, scope: Scope) -> io::Result<Findings> {
    let (processes, printing, changing, loose, findings) = Default::default();
    let (history, writer, donor) = (History::new(), Writer::open()?, Record::open(DONOR_DIRECTORY).ok());
    let mut recorder = Recorder {
        scope,
        history,
        processes,
        printing,
        changing,
        printed: 0,
        loose,
        writer,
        donor,
        findings,
    };
    while let Some(event) = tracer.next()? {
        match event {
            Event::Forked { parent, child } => recorder.forked(parent, child),
            Event::Executed(pid) => recorder.executed(pid, tracer)?,
            Event::Calling { pid, number, arguments } => {
                recorder.calling(pid, number, arguments);
                if recorder.printing.contains_key(&pid) || recorder.changing.contains_key(&pid) {
                    tracer.resume_until_return(pid)?
                } else {
                    tracer.resume(pid)?
                }
            }
            Event::Returned { pid, value } => {
                recorder.returned(pid, value);
                tracer.resume(pid)?;
            }
            Event::Ended {
                pid,
                status,
                cpu_seconds,
            } => recorder.ended(pid, status, cpu_seconds)?,
        }
    }
    recorder.writer.save()?;
    Ok(recorder.findings)
}

impl Recorder {
    fn span_of(&self, pid: i32) -> Option<SpanId> {
        self.processes.get(&pid).map(|process| process.span)
    }

    fn forked(&mut self, parent: i32, child: i32) {
        self.processes.extend(self.span_of(parent).map(|span| {
            (
                child,
                Process {
                    span,
                    loaded: Vec::new(),
                },
            )
        }));
    }

    fn executed(&mut self, pid: i32, tracer: &mut Tracer) -> io::Result<()> {
        let (parent, span, position) = (self.span_of(pid), self.history.spans.len(), self.history.deeds.len());
        let invocation = Invocation::of(pid).ok();
        let program = invocation.as_ref().map_or(Program::Other, |new| new.program);
        let above = parent.map(|parent| &self.history.spans[parent]);
        let probe = above
            .and_then(|above| above.probe)
            .or((program == Program::Probe).then_some(span));
        // The first program is the step itself, which always runs.
        let is_reached = above.is_some_and(|above| above.is_followed);

        self.history.spans.push(Span {
            parent,
            probe,
            program,
            is_followed: (is_reached || parent.is_none()) && invocation.as_ref().is_some_and(Invocation::is_followed),
            may_sleep: above.is_some_and(|above| above.may_sleep)
                || invocation.as_ref().is_some_and(Invocation::sleeps_for_old_file_systems),
            start: None,
        });
        let process = self.processes.entry(pid).or_insert(Process {
            span,
            loaded: Vec::new(),
        });
        process.span = span;
        process.loaded.push(span);
        let Some(invocation) = invocation else {
            self.history.spoil(span, "a program's name or arguments are not text");
            return tracer.resume(pid);
        };
        if let Some(parent) = parent.filter(|_| probe == Some(span)) {
            self.history.deeds.push((parent, Deed::LeftTheToolchain));
        }
        self.history.loaded(span, &invocation);
        let is_wanted = is_reached && (self.scope > Scope::Compilers || program.is_toolchain());
        if is_wanted && probe.is_none() && self.draw_on_donor((pid, &invocation), span, tracer)? {
            return Ok(());
        }
        if is_wanted || probe == Some(span) {
            let start = Start {
                invocation,
                context: Context::of(pid),
                position,
                time: clock::coarse_now(),
            };
            self.history.spans[span].start = Some(start.into());
        }
        tracer.resume(pid)
    }

    /// Replays the program from another build's record, if that has it, and makes the run a part of this record.
    fn draw_on_donor(&mut self, process: (i32, &Invocation), span: SpanId, tracer: &mut Tracer) -> io::Result<bool> {
        let Some(donor) = &mut self.donor else { return Ok(false) };
        let hit = match replay::find(donor, process, self.scope, &mut self.history.hasher, tracer)? {
            Ok(hit) => hit,
            Err(miss) => {
                miss.into_iter().for_each(|why| self.findings.miss(process.1, why));
                return Ok(false);
            }
        };
        relive(&mut self.history, span, process.1, &hit.run);
        hit.stand_in(donor, process, tracer)?;
        self.findings.hit(&hit.run);
        let key = process.1.key();
        let extent = self.writer.adopt(donor, key, &hit.run)?;
        self.loose.push(Loose {
            span,
            key,
            extent,
            compiler_runs: hit.run.compiler_runs,
        });
        Ok(true)
    }

    fn calling(&mut self, pid: i32, number: i64, arguments: [u64; 6]) {
        let Some(span) = self.span_of(pid) else { return };
        let Some(accesses) = calls::decode(pid, number, arguments) else {
            return self.history.spoil(
                span,
                format!("it makes system call {number} in a way that is not understood"),
            );
        };
        let first = self.history.deeds.len();
        for access in accesses {
            match access {
                Access::Path {
                    directory,
                    path,
                    follows,
                    purpose,
                } => self.history.access(span, &directory, &path, follows, purpose),
                Access::Print { fd, buffers } => self.print(pid, span, fd, &buffers),
                Access::Alter(fd) => {
                    let file = descriptors::metadata(pid, fd).map(|file| descriptors::identity(&file));
                    self.history.deeds.extend(file.map(|file| (span, Deed::Altered(file))));
                }
                Access::Sleep if self.history.spans[span].may_sleep => {}
                Access::Sleep => self.history.spoil(span, "it sleeps, perhaps to keep file times apart"),
            }
        }
        if self.history.deeds[first..]
            .iter()
            .any(|(_, deed)| matches!(deed, Deed::Wrote { .. }))
        {
            self.changing.insert(pid, first..self.history.deeds.len());
        }
    }

    fn print(&mut self, pid: i32, span: SpanId, fd: i32, buffers: &[(u64, u64)]) {
        let Some(file) = descriptors::metadata(pid, fd) else {
            return;
        };
        let to = descriptors::identity(&file);
        let listens = |span: SpanId| {
            let Span { start, probe, .. } = &self.history.spans[span];
            let given = start
                .as_ref()
                .and_then(|start| start.context.as_ref().ok())
                .map(|context| &context.descriptors);
            given.is_some_and(|given| {
                if probe.is_some() {
                    given.find(to, fd)
                } else {
                    given.output(to, fd)
                }
                .is_some()
            })
        };
        if !self.history.lineage(span).any(listens) {
            // A compiler writes its own file a page at a time, and one mention is enough.
            if !matches!(self.history.deeds.last(), Some((last, Deed::Altered(file))) if (*last, *file) == (span, to)) {
                self.history.deeds.push((span, Deed::Altered(to)));
            }
            return;
        }
        self.printed = buffers
            .iter()
            .fold(self.printed, |sum, (_, length)| sum.saturating_add(*length));
        let read = |&(address, length): &(u64, u64)| trace::read_memory(pid, address, length as usize).ok();
        match (self.printed <= MOST_PRINTED)
            .then(|| buffers.iter().map(read).collect::<Option<Vec<_>>>())
            .flatten()
        {
            Some(parts) => {
                let size = file.is_file().then_some(file.len());
                self.printing.insert(
                    pid,
                    Printing {
                        to,
                        fd,
                        bytes: parts.concat(),
                        size,
                    },
                );
            }
            None => self.history.deeds.push((span, Deed::Altered(to))),
        }
    }

    fn returned(&mut self, pid: i32, value: i64) {
        if let Some(call) = self.changing.remove(&pid).filter(|_| value < 0) {
            self.history.retract(call);
        }
        let Some((Printing { to, fd, bytes, size }, span)) = self.printing.remove(&pid).zip(self.span_of(pid)) else {
            return;
        };
        let file = size.and_then(|_| descriptors::metadata(pid, fd));
        let has_grown_by = |count: usize| file.as_ref().map(|file| file.len()) == size.map(|size| size + count as u64);
        let time = file
            .as_ref()
            .map(|file| clock::nanoseconds(file.mtime(), file.mtime_nsec()));
        // Whatever did not simply add to the end cannot be done again by printing.
        let deed = match usize::try_from(value)
            .ok()
            .filter(|&count| has_grown_by(count))
            .and_then(|count| bytes.get(..count))
        {
            Some(written) => Deed::Printed {
                to,
                fd,
                bytes: written.into(),
                time,
            },
            None => Deed::Altered(to),
        };
        self.history.deeds.push((span, deed));
    }

    fn ended(&mut self, pid: i32, status: Status, cpu_seconds: f64) -> io::Result<()> {
        // A call that it died in may have taken effect.
        self.changing.remove(&pid);
        self.returned(pid, -1);
        let Some(process) = self.processes.remove(&pid) else {
            return Ok(());
        };
        if matches!(status, Status::Signalled(signal) if signal != libc::SIGPIPE) {
            self.history.spoil(process.span, "one of its processes was killed");
        }
        for span in process.loaded.into_iter().rev() {
            self.history.forget(span);
            let Some(start) = self.history.spans[span].start.take() else {
                continue;
            };
            let lingers = self
                .processes
                .values()
                .any(|other| self.history.is_within(other.span, span));
            let Span {
                parent, probe, program, ..
            } = self.history.spans[span];
            if let Some(parent) = parent.filter(|_| probe.is_some()) {
                match distil::probe(&self.history, (span, &start), status) {
                    Ok(_) if lingers => self.history.spoil(parent, "git leaves a process running"),
                    Ok(probe) => self.history.deeds.push((parent, Deed::Probed(probe.into()))),
                    Err(why) => self.history.spoil(parent, why),
                }
            } else if program.is_toolchain() || cpu_seconds >= WORTH_RECORDING {
                // A failure may be the host's doing, such as a refused fork. A stage starts nothing, and 1 is its verdict on a file.
                let is_rejection = program == Program::Stage && status == Status::Exited(1);
                let run = match (status.success() || is_rejection, lingers) {
                    (false, _) => Err("it failed".into()),
                    (_, true) => Err("it leaves a process running".into()),
                    _ => distil::run(&mut self.history, (span, &start), self.scope, &mut self.writer)?,
                };
                match run {
                    Ok(run) => self.save(
                        span,
                        start.invocation.key(),
                        Run {
                            exit_code: status.code(),
                            ..run
                        },
                    )?,
                    Err(_) if program == Program::Plain => {}
                    Err(why) => self.writer.refuse(start.invocation.key(), why),
                }
            }
        }
        Ok(())
    }

    fn save(&mut self, span: SpanId, key: Digest, mut run: Run) -> io::Result<()> {
        let inner: Vec<Loose> = self
            .loose
            .extract_if(.., |loose| self.history.is_within(loose.span, span))
            .collect();
        run.compiler_runs = if run.scope == Scope::Compilers {
            1
        } else {
            inner.iter().map(|loose| loose.compiler_runs).sum()
        };
        run.inner = inner.into_iter().map(|loose| (loose.key, loose.extent)).collect();
        let extent = self.writer.add(key, &run)?;
        self.loose.push(Loose {
            span,
            key,
            extent,
            compiler_runs: run.compiler_runs,
        });
        Ok(())
    }
}

/// Notes what a run that is about to be replayed would have done, for the commands that it is part of.
fn relive(history: &mut History, span: SpanId, invocation: &Invocation, run: &Run) {
    let ordered: std::collections::HashSet<usize> = run.order.iter().flatten().copied().collect();
    for (at, fact) in run.facts.iter().enumerate() {
        let path = invocation.specialise(&fact.path);
        let parts = [
            (fact.size.is_some(), Depth::SIZE),
            (fact.content.is_some(), Depth::CONTENT),
            (fact.age.is_some(), Depth::AGE),
            (ordered.contains(&at), Depth::ORDER),
        ];
        let depth = parts
            .into_iter()
            .filter(|(is_known, _)| *is_known)
            .fold(Depth::ENTRY, |sum, (_, part)| sum | part);
        history.recall(span, path, depth);
        if fact.content.is_some() && fact.entry.is_directory() {
            history.list(span, path);
        }
    }
    for change in &run.changes {
        let path = invocation.specialise(&change.path);
        let before = Seen::at(path).entry;
        history.recall(span, path, Depth::ENTRY);
        match change.product {
            Some((Product::Directory { mode }, _)) if before == (Entry::Directory { mode }) => {
                history.stirred(span, path)
            }
            _ => history.wrote(span, path, change.removes, change.removes || before == Entry::Absent),
        }
    }
    if run.scope > Scope::Compilers {
        history.deeds.push((span, Deed::LeftTheToolchain));
    }
    // What they looked at is not known, so nothing around them may be taken for independent of them.
    if !run.probes.is_empty() {
        history.spoil(
            span,
            "a part that asks git or the host was replayed from another instance's build",
        );
    }
    history.rearranged();
}
