//! Init's work for one command: starting it, and relaying its streams, signals and status.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::PollFlags;
use rustix::fs::{Access, OFlags};
use rustix::process::DumpableBehavior;
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

use crate::sandbox::init::trampoline::Trampoline;
use crate::sandbox::observer::{self, Observer};
use crate::sandbox::sys::{self, Waited};
use crate::sandbox::wire::{self, CHUNK, FromInit, ToInit};
use crate::sandbox::{Command, Observed, Stream, Streams, init::bpf, init::seccomp};

/// The most that is read from a stream once its command has ended: a pipe at its largest.
const LAST_BYTES: usize = 1 << 20;

pub struct Launcher {
    trampoline: Arc<Trampoline>,
    observer: Observer,
    pub child_events: File,
    /// Output of processes that outlived their command. It is thrown away, so that they neither block nor die.
    pub abandoned: Vec<File>,
}

pub struct Running {
    pid: i32,
    input: Option<File>,
    outputs: Vec<(Stream, File)>,
    is_terminal: bool,
    has_checkpoints: bool,
    /// Closes when the observer is done, after carrying its result.
    observer: Option<PipeReader>,
}

impl Launcher {
    pub fn new(trampoline: Trampoline, observer: Observer) -> io::Result<Self> {
        Ok(Self {
            trampoline: trampoline.into(),
            observer,
            child_events: sys::child_events()?.into(),
            abandoned: Vec::new(),
        })
    }

    /// For a fork of init that serves `line` alone.
    pub fn close_all_but_own(&mut self, line: BorrowedFd) -> io::Result<()> {
        self.abandoned.clear();
        sys::close_all_except(&[line, self.trampoline.0.as_fd(), self.child_events.as_fd()])
    }

    /// Reaps the dead and empties abandoned pipes.
    pub fn tidy(&mut self, mut reaped: impl FnMut(Waited)) {
        let mut buffer = [0; 16384];
        let _ = self.child_events.read(&mut buffer);
        while let Some(waited) = sys::wait(-1, libc::WNOHANG | libc::WUNTRACED) {
            if waited.status().is_none() {
                // It asked its parent to trace it, and would wait for us for ever.
                observer::let_go(waited.pid);
            }
            reaped(waited);
        }
        self.abandoned
            .retain_mut(|pipe| read_available(pipe, &mut buffer).is_some());
    }

    pub fn start(&self, command: &Command, has_input: bool) -> io::Result<Running> {
        let (mut running, stdio) = open_streams(command.streams, has_input)?;
        let (gate, gate_opener) = io::pipe()?;
        let traced = command.observe.is_some();
        // A child that is not dumpable cannot be traced. Init's extra capability still shields it from the workload.
        rustix::process::set_dumpable_behavior(if traced {
            DumpableBehavior::Dumpable
        } else {
            DumpableBehavior::NotDumpable
        })?;
        let forked = sys::fork(|| {
            let (code, message) = self.exec(command, &stdio, running.is_terminal, traced.then_some(&gate));
            let _ = rustix::io::write(&stdio[2], format!("proofbox: {message}\n").as_bytes());
            code
        });
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        running.pid = forked?;
        running.has_checkpoints = command.checkpoint.is_some();
        if let Some(observe) = &command.observe {
            let (result, result_writer) = io::pipe()?;
            let observing = sys::fork(|| {
                let _ = sys::close_all_except(&[gate_opener.as_fd(), result_writer.as_fd(), self.trampoline.0.as_fd()]);
                let observed = observer::observe(running.pid, observe, &gate_opener, &self.trampoline, self.observer);
                serde_json::to_writer(&result_writer, &observed).is_err().into()
            });
            observing.inspect_err(|_| sys::kill(running.pid, libc::SIGKILL))?;
            running.observer = Some(result);
        }
        Ok(running)
    }

    /// In the child. Returns only on failure, with the status that a shell would give.
    fn exec(
        &self,
        command: &Command,
        stdio: &[OwnedFd; 3],
        is_terminal: bool,
        gate: Option<&PipeReader>,
    ) -> (i32, String) {
        let environment: BTreeMap<_, _> = command
            .environment
            .iter()
            .map(|(name, value)| (name.as_os_str(), value))
            .collect();
        let name = command.argv.first().cloned().unwrap_or_default();
        if let Err(error) = std::env::set_current_dir(&command.directory) {
            return (126, format!("cannot enter {}: {error}", command.directory.display()));
        }
        let program = match find_program(
            &name,
            environment.get(OsStr::new("PATH")).map_or(OsStr::new(""), |path| path),
        ) {
            Ok(program) => program,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return (127, format!("{}: command not found", name.display()));
            }
            Err(error) => return (126, format!("{}: {error}", name.display())),
        };
        let start = || -> io::Result<std::convert::Infallible> {
            rustix::process::setsid()?;
            rustix::stdio::dup2_stdin(&stdio[0])?;
            rustix::stdio::dup2_stdout(&stdio[1])?;
            rustix::stdio::dup2_stderr(&stdio[2])?;
            if is_terminal {
                rustix::process::ioctl_tiocsctty(&stdio[0])?;
            }
            sys::reset_signals();
            let argv = command
                .argv
                .iter()
                .map(|word| CString::new(word.as_bytes()))
                .collect::<Result<Vec<_>, _>>()?;
            let pairs = environment
                .iter()
                .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()));
            let pairs = pairs.collect::<Result<Vec<_>, _>>()?;
            if let Some(mut gate) = gate {
                let mut wants_calls = [0];
                gate.read_exact(&mut wants_calls)?;
                if wants_calls == [1] {
                    bpf::install(&seccomp::tracing_filter())?;
                }
            }
            Err(self
                .trampoline
                .exec(&CString::new(program.as_os_str().as_bytes())?, &argv, &pairs))
        };
        let Err(error) = start();
        (126, format!("{}: {error}", name.display()))
    }
}

fn find_program(name: &OsStr, search_path: &OsStr) -> io::Result<PathBuf> {
    let runnable = |path: PathBuf| {
        rustix::fs::access(&path, Access::EXEC_OK)?;
        if path.is_dir() {
            Err(io::ErrorKind::IsADirectory.into())
        } else {
            Ok(path)
        }
    };
    if name.as_bytes().contains(&b'/') {
        return runnable(name.into());
    }
    let candidates = std::env::split_paths(search_path).map(|dir| Path::new(".").join(dir).join(name));
    candidates
        .filter_map(|path| runnable(path).ok())
        .next()
        .ok_or(io::ErrorKind::NotFound.into())
}

/// Our ends, which never block, and the command's three.
fn open_streams(streams: Streams, has_input: bool) -> io::Result<(Running, [OwnedFd; 3])> {
    let mut running = Running {
        pid: 0,
        input: None,
        outputs: Vec::new(),
        is_terminal: false,
        has_checkpoints: false,
        observer: None,
    };
    let ours = |fd: OwnedFd| rustix::fs::fcntl_setfl(&fd, OFlags::NONBLOCK).map(|()| File::from(fd));
    let output_pipe = |running: &mut Running, stream| {
        let (reader, writer) = io::pipe()?;
        running.outputs.push((stream, ours(reader.into())?));
        io::Result::Ok(OwnedFd::from(writer))
    };
    let (stdin, stdout) = if let Streams::Terminal { rows, columns, .. } = streams {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let controller = ours(rustix::pty::openpt(flags)?)?;
        rustix::pty::unlockpt(&controller)?;
        resize(&controller, rows, columns);
        let terminal = rustix::pty::ioctl_tiocgptpeer(&controller, flags)?;
        (running.input, running.is_terminal) = (Some(controller.try_clone()?), true);
        running.outputs.push((Stream::Stdout, controller));
        (terminal.try_clone()?, terminal)
    } else if has_input {
        let (reader, writer) = io::pipe()?;
        running.input = Some(ours(writer.into())?);
        (reader.into(), output_pipe(&mut running, Stream::Stdout)?)
    } else {
        (
            File::open("/dev/null")?.into(),
            output_pipe(&mut running, Stream::Stdout)?,
        )
    };
    let stderr = match streams {
        Streams::Merged | Streams::Terminal { with_stderr: true, .. } => stdout.try_clone()?,
        _ => output_pipe(&mut running, Stream::Stderr)?,
    };
    Ok((running, [stdin, stdout, stderr]))
}

fn resize(terminal: &File, rows: u16, columns: u16) {
    let _ = rustix::termios::tcsetwinsize(
        terminal,
        Winsize {
            ws_row: rows,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
    );
}

/// How many bytes were there to read; `None` at the stream's end, which a terminal reports as an error.
fn read_available(mut stream: &File, buffer: &mut [u8]) -> Option<usize> {
    match stream.read(buffer) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Some(0),
        Ok(0) | Err(_) => None,
        Ok(count) => Some(count),
    }
}

/// Returns whether a stopped process is known not to be in a call that sends a signal, as it is if it stopped itself.
fn was_stopped_by_another(pid: i32) -> bool {
    // A borrowed /proc numbers processes as the host does.
    if !std::fs::read_link("/proc/self").is_ok_and(|own| own == Path::new("1")) {
        return false;
    }
    let Ok(threads) = std::fs::read_dir(format!("/proc/{pid}/task")) else {
        return false;
    };
    threads.flatten().all(|thread| {
        let call = std::fs::read_to_string(thread.path().join("syscall")).unwrap_or_default();
        let number = call.split(' ').next().and_then(|number| number.parse().ok());
        number.is_some_and(|number| ![libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill].contains(&number))
    })
}

impl Running {
    /// Returns when the command's own process has ended. What it left in the background lives on.
    pub fn relay(mut self, launcher: &mut Launcher, supervisor: &UnixStream) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        let mut pending = Vec::new();
        let mut observer_said = Vec::new();
        let was_observed = self.observer.is_some();
        let mut status = None;
        while status.is_none() || self.observer.is_some() {
            let mut watched = vec![
                sys::readable(supervisor),
                (
                    self.input.as_ref().filter(|_| !pending.is_empty()).map(AsFd::as_fd),
                    PollFlags::OUT,
                ),
                (self.observer.as_ref().map(AsFd::as_fd), PollFlags::IN),
            ];
            watched.extend(self.outputs.iter().map(|(_, pipe)| sys::readable(pipe)));
            let chores = watched.len();
            watched.extend(
                [&launcher.child_events]
                    .into_iter()
                    .chain(&launcher.abandoned)
                    .map(sys::readable),
            );
            let ready = sys::poll(&watched, None)?;
            for index in (0..self.outputs.len()).rev().filter(|index| ready[3 + index]) {
                let (stream, pipe) = &self.outputs[index];
                match read_available(pipe, &mut buffer) {
                    Some(0) => {}
                    Some(count) => wire::send(supervisor, &FromInit::Output(*stream), &buffer[..count])?,
                    None => drop(self.outputs.remove(index)),
                }
            }
            if ready[1] {
                self.feed(&mut pending, supervisor)?;
            }
            if ready[2]
                && let Some(observer) = &mut self.observer
            {
                match observer.read(&mut buffer)? {
                    0 => self.observer = None,
                    count => observer_said.extend(&buffer[..count]),
                }
            }
            if ready[chores..].contains(&true) {
                let mut has_stopped = false;
                launcher.tidy(|waited| {
                    if waited.pid == self.pid {
                        status = status.or(waited.status());
                        has_stopped = status.is_none() && libc::WSTOPSIG(waited.raw) == libc::SIGSTOP;
                    }
                });
                if has_stopped && self.has_checkpoints && !was_stopped_by_another(self.pid) {
                    self.flush(&mut buffer, supervisor)?;
                    wire::send(supervisor, &FromInit::Checkpoint, &[])?;
                }
            }
            if ready[0] {
                self.obey(
                    wire::receive(supervisor)?.ok_or(io::ErrorKind::UnexpectedEof)?,
                    &mut pending,
                );
            }
        }
        self.flush(&mut buffer, supervisor)?;
        launcher
            .abandoned
            .extend(self.outputs.into_iter().map(|(_, pipe)| pipe));
        let died = |_| Observed::Failed("the observer died".into());
        let observed = was_observed.then(|| serde_json::from_slice(&observer_said).unwrap_or_else(died));
        wire::send(
            supervisor,
            &FromInit::Exited {
                status: status.expect("the loop waits for it"),
                observed,
            },
            &[],
        )
    }

    /// Sends on the output that is waiting in the pipes.
    fn flush(&self, buffer: &mut [u8], supervisor: &UnixStream) -> io::Result<()> {
        for (stream, pipe) in &self.outputs {
            let mut left = LAST_BYTES;
            while left > 0
                && let Some(count @ 1..) = read_available(pipe, buffer)
            {
                wire::send(supervisor, &FromInit::Output(*stream), &buffer[..count])?;
                left = left.saturating_sub(count);
            }
        }
        Ok(())
    }

    fn obey(&mut self, (request, bytes): (ToInit, Vec<u8>), pending: &mut Vec<u8>) {
        match request {
            ToInit::Input if bytes.is_empty() => self.input = None,
            ToInit::Input => pending.extend(bytes),
            ToInit::Signal(signal) => {
                // The child may not have made its process group yet.
                let has_group = rustix::process::Pid::from_raw(self.pid)
                    .is_some_and(|pid| rustix::process::getpgid(Some(pid)) == Ok(pid));
                sys::kill(if has_group { -self.pid } else { self.pid }, signal);
            }
            ToInit::Resume => sys::kill(self.pid, libc::SIGCONT),
            ToInit::Resize { rows, columns } => self.input.iter().for_each(|terminal| resize(terminal, rows, columns)),
            _ => {}
        }
    }

    fn feed(&mut self, pending: &mut Vec<u8>, supervisor: &UnixStream) -> io::Result<()> {
        match self.input.as_mut().map(|input| input.write(pending)) {
            Some(Ok(count)) => drop(pending.drain(..count)),
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            // The command has closed its input. Without an answer, the supervisor sends no more.
            _ => self.input = None,
        }
        if pending.is_empty() {
            wire::send(supervisor, &FromInit::InputTaken, &[])
        } else {
            Ok(())
        }
    }
}
