//! The ptrace loop: from the stops of traced threads to events, and back to running threads.

use std::collections::{HashMap, HashSet};
use std::ffi::CString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Output, Stdio};
use std::sync::Arc;

use nix::sys::ptrace;
use nix::sys::wait::WaitPidFlag;
use nix::unistd::Pid;

use super::breakpoint::Breakpoint;
use super::inspect::read_proc_text;
use super::kernel::{self, Change, NO_SIGNAL, unless_gone};
use super::signal::{self, Cause, Sender};
use super::stand_in::StandIn;
use super::untraced::Untraced;
use crate::sandbox::init::trampoline::Trampoline;
use crate::sandbox::{Status, sys};

/// With `PTRACE_O_TRACESYSGOOD`, the return of a system call is reported as this signal.
const CALL_RETURNED: i32 = libc::SIGTRAP | 0x80;

/// Something that a traced thread did.
///
/// After `Executed`, `Reached`, `Calling` and `Returned`, the thread stays stopped until the observer says how it goes
/// on. After `Signalled` and `ChildEnded`, it gets its signal when the observer asks for the next event.
pub enum Event {
    /// A new process or thread was made.
    Forked {
        parent: Pid,
        child: Pid,
    },
    /// A new program is loaded and has not run yet.
    Executed(Pid),
    /// The process is at its breakpoint, which is now removed.
    Reached {
        pid: Pid,
        first_argument: u64,
    },
    Calling {
        pid: Pid,
        number: i64,
        arguments: [u64; 6],
    },
    Returned {
        pid: Pid,
        value: i64,
    },
    Signalled {
        pid: Pid,
        signal: i32,
        sender: Sender,
    },
    /// The thread gets SIGCHLD. One such signal may stand for several children, and then names only the first.
    ChildEnded {
        pid: Pid,
        child: Pid,
        status: Status,
    },
    Ended {
        pid: Pid,
        status: Status,
        /// Its own time and that of all the children that it waited for.
        cpu_seconds: f64,
    },
}

pub struct Tracer {
    /// The command's own process.
    root: Pid,
    root_has_ended: bool,
    /// A handle on the root, once it has been released.
    untraced_root: Option<Untraced>,
    /// The root's first program is the trampoline, which is of no interest.
    is_before_trampoline: bool,
    threads: HashMap<Pid, Thread>,
    /// New threads that stopped before their parent's fork was reported.
    unannounced: HashSet<Pid>,
    /// Stopped threads that are to be released, each after all other threads of these processes.
    held: HashMap<Pid, Vec<Pid>>,
    /// The thread and the signal of the last event, if it was about a signal.
    undelivered: Option<(Pid, i32)>,
    trampoline: Arc<Trampoline>,
}

struct Thread {
    process: Pid,
    breakpoint: Option<Breakpoint>,
    stand_in: Option<StandIn>,
    /// It is detached at its next stop.
    is_leaving: bool,
}

impl Thread {
    fn first_of(process: Pid) -> Self {
        Self {
            process,
            breakpoint: None,
            stand_in: None,
            is_leaving: false,
        }
    }

    fn ask_to_leave(&mut self, pid: Pid) {
        if !self.is_leaving && ptrace::interrupt(pid).is_err() {
            // It was killed before its parent's fork was reported, so no stop will come.
            self.breakpoint = None;
        }
        self.is_leaving = true;
    }

    /// Returns whether its code holds a trap of ours, which would kill it if nobody traced it.
    fn needs_a_tracer(&self) -> bool {
        self.breakpoint.is_some() || self.stand_in.is_some()
    }
}

impl Tracer {
    pub(super) fn new(root: Pid, trampoline: Arc<Trampoline>) -> Self {
        Self {
            root,
            root_has_ended: false,
            untraced_root: None,
            is_before_trampoline: true,
            threads: HashMap::from([(root, Thread::first_of(root))]),
            unannounced: HashSet::new(),
            held: HashMap::new(),
            undelivered: None,
            trampoline,
        }
    }

    /// Returns the command's own process.
    pub fn root(&self) -> Pid {
        self.root
    }

    /// Returns the process that a traced thread belongs to.
    pub fn process_of(&self, thread: Pid) -> Option<Pid> {
        self.threads.get(&thread).map(|thread| thread.process)
    }

    /// Returns the next event, or `None` once the command has ended. The kernel detaches what is left when we exit.
    pub fn next(&mut self) -> io::Result<Option<Event>> {
        if let Some((pid, signal)) = self.undelivered.take() {
            self.resume_with(pid, signal)?;
        }
        loop {
            self.release_held()?;
            let event = match self.wait()? {
                None => return Ok(None),
                Some((pid, Change::Stopped { signal, event })) => unless_gone(self.on_stop(pid, signal, event))?,
                Some((pid, Change::Ended { status, cpu_seconds })) => {
                    self.on_end(pid)?;
                    Some(Event::Ended {
                        pid,
                        status,
                        cpu_seconds,
                    })
                }
            };
            if event.is_some() {
                return Ok(event);
            }
        }
    }

    pub fn resume(&mut self, pid: Pid) -> io::Result<()> {
        self.resume_with(pid, NO_SIGNAL)
    }

    /// Resumes a thread after `Calling`, and reports `Returned` when the call is over.
    pub fn resume_until_return(&self, pid: Pid) -> io::Result<()> {
        unless_gone(ptrace::syscall(pid, None).map_err(io::Error::from))
    }

    /// Sets a stopped process's one breakpoint, which its forks inherit. `Reached` reports when it gets there.
    pub fn set_breakpoint(&mut self, pid: Pid, address: u64) -> io::Result<()> {
        let thread = self.threads.get_mut(&pid).ok_or(io::ErrorKind::NotFound)?;
        thread.breakpoint = Some(Breakpoint::insert(pid, address)?);
        Ok(())
    }

    /// Stops tracing a stopped process and all that it will start. The running processes `others` are released too,
    /// before it goes on.
    ///
    /// A command that stops at system calls cannot be released, since those calls would then fail.
    pub fn release(&mut self, pid: Pid, others: &[Pid]) {
        let processes = [&[pid], others].concat();
        if processes.contains(&self.root) {
            self.untraced_root = Some(Untraced::new(self.root));
        }
        for (&other, thread) in &mut self.threads {
            if other != pid && processes.contains(&thread.process) {
                thread.ask_to_leave(other);
            }
        }
        self.held.insert(pid, processes);
    }

    /// Makes a process after `Executed` write these texts to its descriptors and exit, instead of running its program.
    pub fn stand_in(&mut self, pid: Pid, writes: Vec<(i32, Vec<u8>)>, exit_code: i32) -> io::Result<()> {
        if let Some(thread) = self.threads.get_mut(&pid) {
            thread.stand_in = unless_gone(StandIn::install(pid, writes, exit_code).map(Some))?;
        }
        self.resume(pid)
    }

    /// Runs a program of the sandbox to its end, untraced and without input.
    pub fn run_untraced(
        &self,
        program: &str,
        arguments: &[String],
        environment: &[String],
        directory: &str,
    ) -> io::Result<Output> {
        let path = CString::new(program)?;
        let arguments = c_strings(arguments)?;
        let environment = c_strings(environment)?;
        let trampoline = self.trampoline.clone();
        let exec = move || {
            sys::reset_signals();
            Err(trampoline.exec(&path, &arguments, &environment))
        };
        let mut command = std::process::Command::new(program);
        // SAFETY: the observer has one thread, so its child may do anything before it is replaced.
        unsafe { command.pre_exec(exec) };
        command.current_dir(directory).stdin(Stdio::null()).output()
    }

    /// Returns the next change of a traced thread, or `None` if the command has ended and no thread needs us.
    fn wait(&mut self) -> io::Result<Option<(Pid, Change)>> {
        // `wait` does not report the end of a released root.
        while let Some(root) = &self.untraced_root
            && !self.root_has_ended
        {
            if root.has_ended() {
                self.root_has_ended = true;
            } else if let Some(change) = kernel::wait(WaitPidFlag::WNOHANG) {
                return Ok(Some(change));
            } else {
                root.wait_for_news()?;
            }
        }
        if self.root_has_ended {
            for (&pid, thread) in self.threads.iter_mut().filter(|(_, thread)| thread.needs_a_tracer()) {
                thread.ask_to_leave(pid);
            }
            if !self.threads.values().any(Thread::needs_a_tracer) {
                return Ok(None);
            }
        }
        Ok(kernel::wait(WaitPidFlag::empty()))
    }

    fn on_end(&mut self, pid: Pid) -> io::Result<()> {
        self.root_has_ended |= pid == self.root;
        self.threads.remove(&pid);
        self.unannounced.remove(&pid);
        self.held.remove(&pid);
        self.resume_orphans()
    }

    fn on_stop(&mut self, pid: Pid, signal: i32, event: i32) -> io::Result<Option<Event>> {
        match event {
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                self.on_fork(pid, event).map(Some)
            }
            libc::PTRACE_EVENT_EXEC => self.on_exec(pid),
            libc::PTRACE_EVENT_SECCOMP => {
                let call = ptrace::getregs(pid)?;
                Ok(Some(Event::Calling {
                    pid,
                    number: call.orig_rax as i64,
                    arguments: [call.rdi, call.rsi, call.rdx, call.r10, call.r8, call.r9],
                }))
            }
            libc::PTRACE_EVENT_STOP => self.on_pause(pid, signal).map(|()| None),
            _ if signal == CALL_RETURNED => {
                let value = ptrace::getregs(pid)?.rax as i64;
                Ok(Some(Event::Returned { pid, value }))
            }
            _ => self.on_signal(pid, signal),
        }
    }

    fn on_fork(&mut self, parent: Pid, event: i32) -> io::Result<Event> {
        let child = Pid::from_raw(ptrace::getevent(parent)? as i32);
        let is_thread =
            event == libc::PTRACE_EVENT_CLONE && Path::new(&format!("/proc/{parent}/task/{child}")).exists();
        let mut new = Thread::first_of(child);
        match self.threads.get(&parent) {
            Some(parent) if is_thread => {
                new.process = parent.process;
                new.is_leaving = parent.is_leaving || self.held.contains_key(&parent.process);
            }
            Some(parent) => new.breakpoint = parent.breakpoint,
            None => {}
        }
        self.threads.insert(child, new);
        if self.unannounced.remove(&child) {
            self.resume(child)?;
        }
        self.resume(parent)?;
        Ok(Event::Forked { parent, child })
    }

    fn on_exec(&mut self, pid: Pid) -> io::Result<Option<Event>> {
        // Whichever thread calls execve takes the pid of its process, and the old code is gone with any breakpoint.
        let caller = Pid::from_raw(ptrace::getevent(pid)? as i32);
        let is_leaving = self.threads.remove(&caller).is_some_and(|thread| thread.is_leaving);
        let mut thread = Thread::first_of(pid);
        thread.is_leaving = is_leaving;
        self.threads.insert(pid, thread);
        self.held.remove(&pid);
        if std::mem::take(&mut self.is_before_trampoline) {
            self.resume(pid)?;
            return Ok(None);
        }
        Ok(Some(Event::Executed(pid)))
    }

    /// Handles a new thread's first stop, a stop that we asked for, and a stop by job control.
    fn on_pause(&mut self, pid: Pid, signal: i32) -> io::Result<()> {
        let Some(thread) = self.threads.get(&pid) else {
            self.unannounced.insert(pid);
            return self.resume_orphans();
        };
        let is_job_control = signal != libc::SIGTRAP;
        if is_job_control && !thread.is_leaving {
            kernel::listen(pid)
        } else {
            self.resume(pid)
        }
    }

    fn on_signal(&mut self, pid: Pid, signal: i32) -> io::Result<Option<Event>> {
        if signal == libc::SIGTRAP
            && let Some(thread) = self.threads.get_mut(&pid)
        {
            if let Some(stand_in) = &mut thread.stand_in {
                stand_in.advance(pid)?;
                self.resume(pid)?;
                return Ok(None);
            }
            if let Some(breakpoint) = thread.breakpoint
                && breakpoint.is_hit(pid)?
            {
                thread.breakpoint = None;
                breakpoint.rewind(pid)?;
                let first_argument = ptrace::getregs(pid)?.rdi;
                return Ok(Some(Event::Reached { pid, first_argument }));
            }
        }
        self.undelivered = Some((pid, signal));
        Ok(Some(match signal::cause(pid, signal)? {
            Cause::ChildEnded { child, status } => Event::ChildEnded { pid, child, status },
            Cause::Sent(sender) => Event::Signalled { pid, signal, sender },
        }))
    }

    /// Lets a stopped thread go on, untraced if it is leaving.
    fn resume_with(&mut self, pid: Pid, signal: i32) -> io::Result<()> {
        let leaving = self
            .threads
            .get(&pid)
            .filter(|thread| thread.is_leaving && thread.stand_in.is_none());
        let Some(thread) = leaving else {
            return kernel::resume(pid, signal);
        };
        if let Some(breakpoint) = thread.breakpoint {
            if unless_gone(breakpoint.is_hit(pid))? {
                // Its SIGTRAP is still to come, and only we can discard it.
                return kernel::resume(pid, signal);
            }
            unless_gone(breakpoint.remove(pid))?;
        }
        self.threads.remove(&pid);
        kernel::detach(pid, signal)
    }

    /// Releases each held thread that has no other left to wait for.
    fn release_held(&mut self) -> io::Result<()> {
        let is_awaited = |processes: &[Pid]| {
            let mut running = self.threads.iter().filter(|(pid, _)| !self.held.contains_key(pid));
            running.any(|(_, thread)| processes.contains(&thread.process))
        };
        let ready = self.held.iter().filter(|(_, processes)| !is_awaited(processes));
        for pid in ready.map(|(&pid, _)| pid).collect::<Vec<_>>() {
            self.held.remove(&pid);
            self.threads.remove(&pid);
            kernel::detach(pid, NO_SIGNAL)?;
        }
        Ok(())
    }

    /// Resumes the children of processes that were killed as they forked. Nothing else would ever announce them.
    fn resume_orphans(&mut self) -> io::Result<()> {
        let is_orphan = |pid: &Pid| {
            let status = read_proc_text(*pid, "status").unwrap_or_default();
            let field = |name| sys::field(&status, name).map(|number| Pid::from_raw(number as i32));
            let has_traced_parent = field("PPid:").is_some_and(|parent| self.threads.contains_key(&parent));
            field("Tgid:") == Some(*pid) && !has_traced_parent
        };
        for pid in self.unannounced.extract_if(is_orphan).collect::<Vec<_>>() {
            self.threads.insert(pid, Thread::first_of(pid));
            self.resume(pid)?;
        }
        Ok(())
    }
}

fn c_strings(words: &[String]) -> io::Result<Vec<CString>> {
    words.iter().map(|word| Ok(CString::new(word.as_str())?)).collect()
}
