//! Following a base build, and recording each command whose every input and output was seen.

use std::collections::HashMap;
use std::io;
use std::ops::Range;

use super::calls::{self, Effect};
use super::dry_run::DryRun;
use super::history::{Action, Refusal, Span, SpanId, Start};
use super::printing::Printing;
use super::probe;
use super::run::Draft;
use super::tracker::Tracker;
use crate::base::digest::Digest;
use crate::reuse::context::Context;
use crate::reuse::file_state::FileId;
use crate::reuse::findings::Findings;
use crate::reuse::invocation::Invocation;
use crate::reuse::misses::Misses;
use crate::reuse::program::{Program, is_system_program};
use crate::reuse::replay::{self, Lookup};
use crate::reuse::request::{Request, Scope, TESTS_BEGIN};
use crate::reuse::trace::{Extent, Run, SIMILAR_TRACE_DIRECTORY, Trace, Writer};
use crate::reuse::watch::{Debuggers, Launch, is_build_script};
use crate::reuse::{clock, descriptors};
use crate::sandbox::Status;
use crate::sandbox::observer::{Event, Pid, Tracer};

/// A command that takes fewer CPU seconds is as quickly run as replayed. Compilers are recorded whatever they cost.
///
/// It is below the time that CMake takes to start, since CMake's Makefiles call it several times for each target.
const WORTH_RECORDING: f64 = 0.006;

/// Adds a command's runs to the trace, and returns what was replayed from a similar trace meanwhile.
pub fn run(tracer: &mut Tracer, request: &Request) -> io::Result<Findings> {
    let mut recorder = Recorder {
        scope: request.scope,
        scope_in_tests: request.in_tests,
        dry_run: request.is_dry_run.then(|| DryRun::begin(tracer.root())).transpose()?,
        debuggers: Debuggers::default(),
        tracker: Tracker::new(),
        threads: HashMap::new(),
        printing: Printing::default(),
        pending_changes: HashMap::new(),
        outermost_runs: Vec::new(),
        writer: Writer::open()?,
        similar_trace: Trace::open(SIMILAR_TRACE_DIRECTORY).ok(),
        misses: Misses::default(),
        findings: Findings::default(),
    };
    while let Some(event) = tracer.next()? {
        recorder.on_event(event, tracer)?;
    }
    drop(recorder.dry_run);
    recorder.writer.save()?;
    recorder.findings.misses = recorder.misses.finish();
    Ok(recorder.findings)
}

struct Recorder {
    scope: Scope,
    scope_in_tests: Scope,
    dry_run: Option<DryRun>,
    debuggers: Debuggers,
    tracker: Tracker,
    threads: HashMap<Pid, Thread>,
    printing: Printing,
    /// The actions of each thread's current call, if that changes files. They stand only if the call succeeds.
    pending_changes: HashMap<Pid, Range<usize>>,
    /// The recorded runs that are not part of another recorded run yet.
    outermost_runs: Vec<RecordedRun>,
    writer: Writer,
    similar_trace: Option<Trace>,
    misses: Misses,
    findings: Findings,
}

struct Thread {
    span: SpanId,
    /// The spans of the programs that it has loaded itself, which end with it.
    loaded: Vec<SpanId>,
}

impl Thread {
    fn within(span: SpanId) -> Self {
        let loaded = Vec::new();
        Self { span, loaded }
    }
}

struct RecordedRun {
    span: SpanId,
    key: Digest,
    extent: Extent,
    compiler_runs: u64,
    /// The CPU time of the parts of it that were replayed, and so took none.
    replayed_seconds: f64,
}

impl Recorder {
    fn on_event(&mut self, event: Event, tracer: &mut Tracer) -> io::Result<()> {
        self.misses.on_event(&event);
        match event {
            Event::Forked { parent, child } => {
                if let Some(span) = self.span_of(parent) {
                    self.threads.insert(child, Thread::within(span));
                }
                Ok(())
            }
            Event::Executed(pid) => self.on_exec(pid, tracer),
            Event::Calling { pid, number, arguments } => {
                self.on_call(pid, number, arguments);
                if self.printing.is_pending(pid) || self.pending_changes.contains_key(&pid) {
                    tracer.resume_until_return(pid)
                } else {
                    tracer.resume(pid)
                }
            }
            Event::Returned { pid, value } => {
                self.on_return(pid, value);
                tracer.resume(pid)
            }
            Event::Ended {
                pid,
                status,
                cpu_seconds,
            } => self.on_end(pid, status, cpu_seconds),
            Event::Reached { .. } | Event::Signalled { .. } | Event::ChildEnded { .. } => Ok(()),
        }
    }

    fn span_of(&self, pid: Pid) -> Option<SpanId> {
        self.threads.get(&pid).map(|thread| thread.span)
    }

    fn on_exec(&mut self, pid: Pid, tracer: &mut Tracer) -> io::Result<()> {
        let first_action = self.tracker.history.actions.len();
        let invocation = Invocation::of(pid).ok();
        let span = self.begin_span(pid, invocation.as_ref());
        let history = &mut self.tracker.history;
        let Some(invocation) = invocation else {
            history.mark_unrecordable(span, "a program's name or arguments are not text");
            return tracer.resume(pid);
        };
        let Span { parent, probe, .. } = history.spans[span];
        let is_probe = probe == Some(span);
        if is_probe && let Some(parent) = parent {
            history.add(parent, Action::RanNonCompiler);
        }
        if self.handle_possible_test(span, &invocation, tracer)? {
            return Ok(());
        }
        let history = &self.tracker.history;
        // The first program has no parent. It is the step itself, which always runs.
        let is_wanted = parent.is_some_and(|parent| history.spans[parent].is_followed)
            && (self.scope > Scope::Compilers || invocation.program.is_toolchain());
        self.tracker.note_loading(span, &invocation);
        if is_wanted && probe.is_none() && self.replay_from_similar_trace(span, &invocation, tracer)? {
            return Ok(());
        }
        if is_wanted || is_probe {
            let start = Start {
                span,
                invocation,
                context: Context::of(pid),
                first_action,
                time: clock::coarse_now(),
            };
            self.tracker.history.spans[span].start = Some(start.into());
        }
        tracer.resume(pid)
    }

    /// Keeps a program that may be a test out of the test step's trace. Returns whether a dry run has skipped it.
    fn handle_possible_test(&mut self, span: SpanId, invocation: &Invocation, tracer: &mut Tracer) -> io::Result<bool> {
        let pid = invocation.pid;
        if invocation.arguments.last().is_some_and(|last| last == TESTS_BEGIN) && self.dry_run.is_none() {
            self.scope = self.scope_in_tests;
            self.dry_run = Some(DryRun::begin(tracer.root())?);
        }
        let is_the_projects = !is_system_program(&invocation.executable);
        // Watching must see the same programs and scripts of the project in a test step, whatever is replayed there.
        if self.scope == Scope::TestBuild && (is_the_projects || runs_a_script_of_the_project(pid)) {
            let why = "it runs a program of the project in the test step";
            self.tracker.history.mark_unrecordable(span, why);
        }
        match &mut self.dry_run {
            Some(_) if is_the_projects => return tracer.stand_in(pid, Vec::new(), 0).map(|()| true),
            Some(dry_run) if invocation.is_compiler() => dry_run.on_compiler(pid),
            None if invocation.program == Program::Other
                && Launch::of(pid).is_ok_and(|launch| self.debuggers.needs_ptrace(&launch)) =>
            {
                self.findings.tracing_program = Some(invocation.describe());
            }
            _ => {}
        }
        Ok(false)
    }

    fn begin_span(&mut self, pid: Pid, invocation: Option<&Invocation>) -> SpanId {
        let parent = self.span_of(pid);
        let spans = &mut self.tracker.history.spans;
        let id = spans.len();
        let mut span = Span {
            parent,
            probe: None,
            program: invocation.map_or(Program::Other, |invocation| invocation.program),
            is_compiler: invocation.is_some_and(Invocation::is_compiler),
            is_followed: invocation.is_some_and(Invocation::is_followed),
            generator: invocation.and_then(Invocation::generator),
            may_sleep: invocation.is_some_and(Invocation::sleeps_for_old_file_systems),
            start: None,
        };
        if let Some(outer) = parent.map(|parent| &spans[parent]) {
            span.probe = outer.probe;
            span.is_followed &= outer.is_followed;
            span.may_sleep |= outer.may_sleep;
        }
        if span.program == Program::Probe {
            span.probe.get_or_insert(id);
        }
        spans.push(span);
        let thread = self.threads.entry(pid).or_insert(Thread::within(id));
        thread.span = id;
        thread.loaded.push(id);
        id
    }

    /// Replays a program from the similar trace and copies its run into the new one. Returns whether it could.
    fn replay_from_similar_trace(
        &mut self,
        span: SpanId,
        invocation: &Invocation,
        tracer: &mut Tracer,
    ) -> io::Result<bool> {
        let Some(similar) = &mut self.similar_trace else {
            return Ok(false);
        };
        let hit = match replay::look_up(similar, invocation, self.scope, &mut self.tracker.hasher, tracer)? {
            Lookup::Hit(hit) => hit,
            Lookup::Miss(why) => {
                self.misses.add(invocation, why, self.scope);
                return Ok(false);
            }
            Lookup::Unrecorded => return Ok(false),
        };
        self.tracker.note_replay(span, invocation, &hit.run);
        hit.replay(similar, invocation, tracer)?;
        self.findings.count_hit(&hit.run);
        let key = invocation.key();
        self.outermost_runs.push(RecordedRun {
            span,
            key,
            extent: self.writer.copy_run(similar, key, Run::clone(&hit.run))?,
            compiler_runs: hit.run.compiler_runs,
            replayed_seconds: hit.run.cpu_seconds,
        });
        Ok(true)
    }

    fn on_call(&mut self, pid: Pid, number: i64, arguments: [u64; 6]) {
        let Some(span) = self.span_of(pid) else { return };
        let Some(effects) = calls::decode(pid, number, arguments) else {
            let why = format!("it makes system call {number} in a way that is not understood");
            return self.tracker.history.mark_unrecordable(span, why);
        };
        let first = self.tracker.history.actions.len();
        for effect in effects {
            self.note_effect(pid, span, effect);
        }
        let actions = &self.tracker.history.actions;
        if actions[first..]
            .iter()
            .any(|(_, action)| matches!(action, Action::Wrote { .. }))
        {
            self.pending_changes.insert(pid, first..actions.len());
        }
    }

    fn note_effect(&mut self, pid: Pid, span: SpanId, effect: Effect) {
        let history = &mut self.tracker.history;
        match effect {
            Effect::Path(access) => self.tracker.note_access(span, &access),
            Effect::Print { fd, buffers } => self.printing.begin(history, span, pid, fd, &buffers),
            Effect::ModifyOpenFile(fd) => {
                if let Some(file) = descriptors::metadata(pid, fd) {
                    history.add(span, Action::ModifiedOpenFile(FileId::of(&file)));
                }
            }
            Effect::Sleep if history.spans[span].may_sleep => {}
            Effect::Sleep => history.mark_unrecordable(span, "it sleeps, perhaps to keep file times apart"),
        }
    }

    fn on_return(&mut self, pid: Pid, value: i64) {
        if let Some(call) = self.pending_changes.remove(&pid)
            && value < 0
        {
            self.tracker.history.retract(call);
        }
        self.printing.end(&mut self.tracker.history, pid, value);
    }

    fn on_end(&mut self, pid: Pid, status: Status, cpu_seconds: f64) -> io::Result<()> {
        self.dry_run.iter_mut().for_each(|dry_run| dry_run.on_end(pid));
        // A call that it died in may have taken effect, in whole or in part.
        self.pending_changes.remove(&pid);
        self.printing.end(&mut self.tracker.history, pid, -1);
        let Some(thread) = self.threads.remove(&pid) else {
            return Ok(());
        };
        if matches!(status, Status::Signalled(signal) if signal != libc::SIGPIPE) {
            let why = "one of its processes was killed";
            self.tracker.history.mark_unrecordable(thread.span, why);
        }
        for span in thread.loaded.into_iter().rev() {
            self.tracker.end_span(span);
            let span = &mut self.tracker.history.spans[span];
            let Some(start) = span.start.take() else { continue };
            if span.probe.is_some()
                && let Some(parent) = span.parent
            {
                self.end_probe(&start, parent, status);
            } else if start.invocation.is_compiler() || cpu_seconds >= WORTH_RECORDING {
                self.end_command(&start, status, cpu_seconds)?;
            }
        }
        Ok(())
    }

    fn leaves_a_process(&self, span: SpanId) -> bool {
        let mut threads = self.threads.values();
        threads.any(|thread| self.tracker.history.is_within(thread.span, span))
    }

    fn end_probe(&mut self, start: &Start, parent: SpanId, status: Status) {
        let action = match probe::record(&self.tracker.history, start, status) {
            Ok(_) if self.leaves_a_process(start.span) => Action::Unrecordable("git leaves a process running".into()),
            Ok(probe) => Action::Probed(probe.into()),
            Err(why) => Action::Unrecordable(why.into()),
        };
        self.tracker.history.add(parent, action);
    }

    fn end_command(&mut self, start: &Start, status: Status, cpu_seconds: f64) -> io::Result<()> {
        let ending = self.check_ending(start, status);
        // In the test step, a command that compiles nothing may be a test.
        if self.scope == Scope::TestBuild && !self.has_compiled(start) {
            return Ok(());
        }
        let Tracker { history, hasher, .. } = &mut self.tracker;
        match ending.and_then(|()| Draft::of(history, start, self.scope, hasher)) {
            Ok(draft) => {
                let run = draft.store(status.code(), hasher, &mut self.writer)?;
                self.add_run(start, run, cpu_seconds)?;
            }
            // Filters mostly read from pipes, and nobody wonders why they run.
            Err(_) if start.invocation.program == Program::Plain => {}
            Err(why) => {
                tracing::debug!("{} is not recorded: {why}", start.invocation.describe());
                self.writer.add_refusal(start.invocation.key(), why);
            }
        }
        Ok(())
    }

    fn has_compiled(&self, start: &Start) -> bool {
        let is_inner = |run: &&RecordedRun| self.tracker.history.is_within(run.span, start.span);
        let mut inner_runs = self.outermost_runs.iter().filter(is_inner);
        start.invocation.is_compiler() || inner_runs.any(|run| run.compiler_runs > 0)
    }

    fn check_ending(&self, start: &Start, status: Status) -> Result<(), Refusal> {
        // A failure may be the host's doing, such as a refused fork. But a stage of the compiler starts nothing, and
        // its status 1 is a verdict on its file.
        let rejects_its_file = start.invocation.program == Program::Stage && status == Status::Exited(1);
        if !status.success() && !rejects_its_file {
            return Err("it failed".into());
        }
        if self.leaves_a_process(start.span) {
            return Err("it leaves a process running".into());
        }
        Ok(())
    }

    fn add_run(&mut self, start: &Start, mut run: Run, cpu_seconds: f64) -> io::Result<()> {
        let mut replayed_seconds = 0.0;
        let history = &self.tracker.history;
        let is_inner = |other: &mut RecordedRun| history.is_within(other.span, start.span);
        for inner in self.outermost_runs.extract_if(.., is_inner) {
            run.inner.push((inner.key, inner.extent));
            run.compiler_runs += inner.compiler_runs;
            replayed_seconds += inner.replayed_seconds;
        }
        run.cpu_seconds = cpu_seconds + replayed_seconds;
        if run.scope == Scope::Compilers || start.invocation.is_compiler() {
            // A driver and its stages count as one.
            run.compiler_runs = 1;
        }
        let key = start.invocation.key();
        self.outermost_runs.push(RecordedRun {
            span: start.span,
            key,
            extent: self.writer.add_run(key, &run)?,
            compiler_runs: run.compiler_runs,
            replayed_seconds,
        });
        Ok(())
    }
}

fn runs_a_script_of_the_project(pid: Pid) -> bool {
    let Some((script, _)) = Launch::of(pid).ok().and_then(|launch| launch.script()) else {
        return false;
    };
    let name = script.file_name().unwrap_or_default().to_string_lossy();
    !is_build_script(&name) && !is_system_program(&script.to_string_lossy())
}
