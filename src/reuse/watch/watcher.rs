//! Turning a command's events into evidence, and deciding how long each process stays traced.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP};
use libc::{SIGTTIN, SIGTTOU, SIGURG, SIGUSR1, SIGUSR2, SIGWINCH};
use serde::{Deserialize, Serialize};

use super::debuggers::{self, Debuggers};
use super::launch::Launch;
use super::main_function::{self, Waypoint};
use super::processes::Processes;
use super::tree::{Run, Tree};
use crate::reuse::file_state::FileId;
use crate::sandbox::Status;
use crate::sandbox::observer::{Event, Pid, Sender, Tracer, Untraced};

/// The signals with which people and schedulers end a process.
const KILLS: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGKILL];
/// The signals of job control, and those that are ignored by default.
const HARMLESS: [i32; 8] = [SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGCHLD, SIGURG, SIGWINCH];
/// After this many releases, every untraced process is checked for its end. No SIGCHLD tells of an orphan's.
const RELEASES_PER_SWEEP: u64 = 128;

#[derive(Clone, Serialize, Deserialize)]
pub struct WatchOptions {
    pub checkout: PathBuf,
    /// If this is false, the tests begin at the program that announces them, or never.
    pub starts_in_tests: bool,
}

pub struct Watcher {
    checkout: PathBuf,
    is_in_tests: bool,
    sandbox_created: SystemTime,
    /// The command's own standard output.
    log: Option<FileId>,
    tree: Tree,
    debuggers: Debuggers,
    releases: u64,
    evidence: Processes,
}

impl Watcher {
    pub fn new(options: WatchOptions) -> io::Result<Self> {
        Ok(Self {
            checkout: options.checkout.canonicalize().unwrap_or(options.checkout),
            is_in_tests: options.starts_in_tests,
            // Init mounts /proc after the layers and before any command, and no command can change its times.
            sandbox_created: changed(&std::fs::metadata("/proc")?),
            log: None,
            tree: Tree::default(),
            debuggers: Debuggers::default(),
            releases: 0,
            evidence: Processes::default(),
        })
    }

    pub fn begin_tests(&mut self) {
        self.is_in_tests = true;
    }

    /// Notes any event but `Executed`, for which there is [`Self::on_exec`].
    pub fn on_event(&mut self, event: Event, tracer: &mut Tracer) -> io::Result<()> {
        let process_of = |thread| tracer.process_of(thread).unwrap_or(thread);
        match event {
            Event::Forked { parent, child } if tracer.process_of(child) == Some(child) => {
                self.on_fork(process_of(parent), child);
            }
            Event::Reached { pid, first_argument } => return self.on_breakpoint(pid, first_argument, tracer),
            Event::Signalled { pid, signal, sender } => self.on_signal(process_of(pid), signal, sender),
            Event::ChildEnded { pid, child, status } => self.on_child_end(process_of(pid), child, status),
            Event::Ended { pid, status, .. } => self.on_end(pid, Some(status)),
            Event::Forked { .. } | Event::Executed(_) | Event::Calling { .. } | Event::Returned { .. } => {}
        }
        Ok(())
    }

    /// Notes a new program. Unless it is then replayed, [`Self::start`] must follow.
    pub fn on_exec(&mut self, launch: &Launch) {
        if self.log.is_none() {
            self.log = launch.output_id();
        }
        let name = self.project_name(launch);
        let process = self.tree.alive(launch.pid);
        process.executable = Some(launch.executable.to_string_lossy().into());
        process.is_project |= name.is_some();
        // Some sanitizers execute their own program again, to change its address space.
        if let Some(earlier) = process.run.take().filter(|run| run.executable != launch.file_id()) {
            if earlier.waypoint.is_some() {
                self.evidence.add_early_exit(&earlier.name);
            }
            self.count(&earlier.name, None);
        }
        if !self.is_in_tests {
            return;
        }
        for path in launch.paths() {
            self.evidence.add_program(&path.to_string_lossy());
        }
        let Some(name) = name else {
            return self.note_script(launch);
        };
        self.evidence.add_command_line(&name, &launch.command_line());
        if let Some(runs) = self.evidence.runs_of(&name) {
            runs.outputs.insert(launch.output(self.log));
        }
        self.tree.alive(launch.pid).run = Some(Run {
            name,
            executable: launch.file_id(),
            waypoint: None,
        });
    }

    /// Counts a script of the checkout like a project program, but goes on tracing it, as it is often a test runner.
    fn note_script(&mut self, launch: &Launch) {
        let Some((path, arguments)) = launch.script() else {
            return;
        };
        let Ok(name) = path.strip_prefix(&self.checkout) else {
            return;
        };
        let name = name.to_string_lossy().into_owned();
        self.evidence.add_command_line(&name, &arguments);
        if let Some(runs) = self.evidence.runs_of(&name) {
            runs.outputs.insert(launch.output(self.log));
            runs.is_script = true;
        }
        // A script that hands over to another one ends with that one's status.
        self.tree.alive(launch.pid).script.get_or_insert(name);
    }

    /// Lets a new program run: traced, traced up to its `main`, or untraced.
    pub fn start(&mut self, launch: &Launch, tracer: &mut Tracer) -> io::Result<()> {
        let pid = launch.pid;
        let mut targets = debuggers::named_pids(&launch.arguments);
        targets.retain(|&target| tracer.process_of(target) == Some(target));
        if !targets.is_empty() && self.debuggers.needs_ptrace(launch) {
            self.release(pid, &targets, tracer);
            return Ok(());
        }
        if self.tree.alive(pid).run.is_some() {
            return self.run_to(pid, main_function::first_waypoint(launch), tracer);
        }
        if self.project_name(launch).is_some() || self.debuggers.needs_ptrace(launch) {
            self.release(pid, &[], tracer);
            return Ok(());
        }
        tracer.resume(pid)
    }

    pub fn finish(mut self) -> Processes {
        self.sweep();
        for pid in self.tree.pids() {
            self.on_end(pid, None);
        }
        self.evidence
    }

    fn on_fork(&mut self, parent: Pid, child: Pid) {
        // The pid may be that of an untraced process whose end was not seen.
        self.end_untraced(child);
        self.tree.add_child(parent, child);
    }

    fn on_breakpoint(&mut self, pid: Pid, first_argument: u64, tracer: &mut Tracer) -> io::Result<()> {
        let reached = self.tree.alive(pid).run.as_mut().and_then(|run| run.waypoint.take());
        let next = match reached {
            Some(Waypoint::StartCall) => Some((Waypoint::Main, first_argument)),
            Some(Waypoint::Main) | None => None,
        };
        self.run_to(pid, next, tracer)
    }

    fn on_signal(&mut self, pid: Pid, signal: i32, sender: Sender) {
        if HARMLESS.contains(&signal) {
            return;
        }
        let may_be_from_project = match sender {
            Sender::Outside => {
                tracing::debug!(%pid, signal, "a signal came from outside the sandbox");
                self.evidence.signals_from_outside.insert(signal);
                false
            }
            Sender::Doubtful => {
                self.evidence.unexplained_kills += u64::from(KILLS.contains(&signal));
                true
            }
            Sender::Process(sender) => !self.tree.is_trusted(sender),
            Sender::Inside => true,
        };
        // This is decided now because make, for one, ends its children before it dies of the signal itself.
        if may_be_from_project && self.tree.has_project_beneath(pid) {
            let suspects = &mut self.tree.alive(pid).suspect_signals;
            if !suspects.contains(&signal) {
                suspects.push(signal);
            }
        }
    }

    fn on_child_end(&mut self, parent: Pid, child: Pid, status: Status) {
        if self.tree.get(child).is_some_and(|child| child.untraced.is_some()) {
            self.on_end(child, Some(status));
        }
        // One SIGCHLD may stand for several children.
        for sibling in self.tree.ended_untraced(|process| process.parent == Some(parent)) {
            self.end_untraced(sibling);
        }
        self.tree.alive(parent);
    }

    /// Notes the end of a process. The status is `None` if it is not known.
    fn on_end(&mut self, pid: Pid, status: Option<Status>) {
        if let Some(Status::Signalled(signal)) = status {
            self.on_death_by(pid, signal);
        }
        let Some(process) = self.tree.remove(pid) else { return };
        if let Some(script) = &process.script {
            self.count(script, status);
        }
        let Some(run) = process.run else { return };
        if run.waypoint.is_some() && status.is_some_and(Status::success) {
            self.evidence.add_early_exit(&run.name);
        }
        self.count(&run.name, status);
    }

    fn on_death_by(&mut self, pid: Pid, signal: i32) {
        let Some(process) = self.tree.get(pid) else { return };
        // ptrace shows every signal on its way in, but for SIGKILL.
        let was_unseen = signal == SIGKILL || process.untraced.is_some();
        if was_unseen && KILLS.contains(&signal) {
            tracing::debug!(%pid, signal, "a process was killed by an unknown sender");
            self.evidence.unexplained_kills += 1;
        }
        let is_suspect =
            process.suspect_signals.contains(&signal) || (signal == SIGKILL && self.tree.has_project_beneath(pid));
        if is_suspect
            && self.is_in_tests
            && !process.is_project
            && let Some(executable) = &process.executable
        {
            self.evidence.add_killed_runner(executable);
        }
    }

    /// Resumes a stopped project program until it reaches `next`. With no such place, it is released.
    fn run_to(&mut self, pid: Pid, next: Option<(Waypoint, u64)>, tracer: &mut Tracer) -> io::Result<()> {
        if let Some((waypoint, address)) = next
            && let Some(run) = &mut self.tree.alive(pid).run
            && tracer.set_breakpoint(pid, address).is_ok()
        {
            run.waypoint = Some(waypoint);
            return tracer.resume(pid);
        }
        self.release(pid, &[], tracer);
        Ok(())
    }

    /// Stops tracing a stopped process, and the running processes `others`.
    fn release(&mut self, pid: Pid, others: &[Pid], tracer: &mut Tracer) {
        for &released in others.iter().chain([&pid]) {
            let process = self.tree.alive(released);
            process.untraced = Some(Untraced::new(released));
            if let Some(run) = &mut process.run {
                run.waypoint = None;
            }
        }
        tracer.release(pid, others);
        self.releases += 1;
        if self.releases.is_multiple_of(RELEASES_PER_SWEEP) {
            self.sweep();
        }
    }

    fn sweep(&mut self) {
        for pid in self.tree.ended_untraced(|_| true) {
            self.end_untraced(pid);
        }
    }

    fn end_untraced(&mut self, pid: Pid) {
        if let Some(untraced) = self.tree.get(pid).and_then(|process| process.untraced.as_ref()) {
            self.on_end(pid, untraced.status());
        }
    }

    fn count(&mut self, name: &str, status: Option<Status>) {
        let Some(runs) = self.evidence.runs_of(name) else {
            return;
        };
        match status {
            Some(status) if status.success() => runs.succeeded += 1,
            Some(_) => runs.failed += 1,
            None => runs.unknown += 1,
        }
    }

    /// Returns the name of a project program, and `None` for any other.
    fn project_name(&self, launch: &Launch) -> Option<String> {
        // No process can set either time. The change time also moves when a stored file gets another link.
        let created = launch.metadata.created().unwrap_or_else(|_| changed(&launch.metadata));
        let path = match launch.executable.strip_prefix(&self.checkout) {
            Ok(relative) => relative,
            Err(_) if created > self.sandbox_created => &launch.executable,
            Err(_) => return None,
        };
        Some(path.to_string_lossy().into_owned())
    }
}

fn changed(file: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32)
}
