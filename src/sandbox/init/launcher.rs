//! Starting a command, and its observer if it has one.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CString, OsStr};
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::accounts::Account;
use super::identity::{Identities, Switch};
use super::streams::{self, CommandsEnds, InitsEnds};
use super::trampoline::Trampoline;
use super::{reaper, seccomp};
use crate::sandbox::observer::{self, Observer};
use crate::sandbox::{Command, Observe, Streams, process, sys};

/// The statuses that a shell gives a command that it could not start.
const CANNOT_EXECUTE: i32 = 126;
const NOT_FOUND: i32 = 127;

pub struct Launcher {
    trampoline: Arc<Trampoline>,
    identities: Identities,
    observer: Observer,
}

/// A command that has been started.
pub struct Child {
    pub pid: Pid,
    pub streams: InitsEnds,
    pub has_checkpoints: bool,
    /// Carries the observer's findings, and closes when the observer is done.
    pub observer: Option<PipeReader>,
}

/// The user that a command runs as, and how its fork becomes that user.
struct User {
    account: Account,
    switch: Switch,
}

/// Why a command could not be started.
struct Failure {
    status: i32,
    message: String,
}

impl Failure {
    fn cannot_execute(command: &Command, error: io::Error) -> Self {
        Self {
            status: CANNOT_EXECUTE,
            message: format!("{}: {error}", program_name(command).display()),
        }
    }
}

impl Launcher {
    pub fn new(trampoline: Trampoline, identities: Identities, observer: Observer) -> Self {
        Self {
            trampoline: trampoline.into(),
            identities,
            observer,
        }
    }

    /// Returns the descriptor that a fork must keep open in order to start programs.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.trampoline.0.as_fd()
    }

    /// Gives `user` the folder in which its commands start, and returns its uid.
    pub fn prepare_for_user(&self, user: &str, directory: &Path) -> io::Result<u32> {
        let account = Account::look_up(user).map_err(io::Error::other)?;
        self.identities.give(directory, &account);
        Ok(account.uid)
    }

    fn find_user(&self, command: &Command, ends: &CommandsEnds) -> Result<User, String> {
        let account = command.user.as_deref().map_or(Ok(Account::root()), Account::look_up)?;
        let switch = self
            .identities
            .prepare(&account, ends)
            .map_err(|error| error.to_string())?;
        Ok(User { account, switch })
    }

    pub fn start(&self, command: &Command, has_input: bool) -> io::Result<Child> {
        let (streams, commands_ends) = streams::open(command.streams, has_input)?;
        let user = self.find_user(command, &commands_ends);
        // An observed command waits at this pipe until its observer has attached.
        let (gate, gate_opener) = io::pipe()?;
        // A child that is not dumpable cannot be traced. Init's extra capability still shields it from the workload.
        prctl::set_dumpable(command.observe.is_some())?;
        let forked = reaper::fork(|| {
            let Err(failure) = self.exec(command, &user, &commands_ends, &gate);
            let line = format!("proofbox: {}\n", failure.message);
            let _ = rustix::io::write(&commands_ends.stderr, line.as_bytes());
            failure.status
        });
        prctl::set_dumpable(false)?;
        let mut child = Child {
            pid: forked?,
            streams,
            has_checkpoints: command.checkpoint.is_some(),
            observer: None,
        };
        tracing::debug!(pid = %child.pid, program = ?command.argv.first(), "started a command");
        if let Some(observe) = &command.observe {
            let started = self.start_observer(child.pid, observe, &gate_opener);
            if started.is_err() {
                process::kill(child.pid, Signal::SIGKILL);
            }
            child.observer = Some(started?);
        }
        if let Ok(User { account, switch }) = user {
            switch
                .finish(child.pid, &account)
                .inspect_err(|_| process::kill(child.pid, Signal::SIGKILL))?;
        }
        Ok(child)
    }

    fn start_observer(&self, command: Pid, observe: &Observe, gate_opener: &PipeWriter) -> io::Result<PipeReader> {
        let (findings, findings_writer) = io::pipe()?;
        reaper::fork(|| {
            let _span = tracing::error_span!("observer").entered();
            // SAFETY: this fork exits without returning to the code that owns the other descriptors.
            let _ = unsafe { process::close_all_except(&[gate_opener.as_fd(), findings_writer.as_fd(), self.fd()]) };
            tracing::debug!(pid = %command, observe.system_calls, "observing a command");
            let observed = observer::observe(command.as_raw(), observe, gate_opener, &self.trampoline, self.observer);
            serde_json::to_writer(&findings_writer, &observed).is_err().into()
        })?;
        Ok(findings)
    }

    /// Replaces this fork with the command. It must not log, since standard error becomes the command's.
    fn exec(
        &self,
        command: &Command,
        user: &Result<User, String>,
        ends: &CommandsEnds,
        gate: &PipeReader,
    ) -> Result<Infallible, Failure> {
        let pairs = command.environment.iter();
        let mut environment: BTreeMap<&OsStr, &OsStr> = pairs.map(|(name, value)| (&**name, &**value)).collect();
        let program = prepare(command, &environment, ends);
        // A command that cannot start waits too. If it had exited, its observer would think that ptrace is refused.
        let stops_at_calls = match command.observe {
            Some(_) => wait_for_observer(gate),
            None => Ok(false),
        };
        let user = user.as_ref().map_err(|why| Failure {
            status: CANNOT_EXECUTE,
            message: why.clone(),
        })?;
        let program = program?;
        environment
            .entry(OsStr::new("HOME"))
            .or_insert(user.account.home.as_os_str());
        stops_at_calls
            .and_then(|stops_at_calls| self.exec_program(&program, command, user, &environment, stops_at_calls))
            .map_err(|error| Failure::cannot_execute(command, error))
    }

    fn exec_program(
        &self,
        program: &Path,
        command: &Command,
        user: &User,
        environment: &BTreeMap<&OsStr, &OsStr>,
        stops_at_calls: bool,
    ) -> io::Result<Infallible> {
        let program = CString::new(program.as_os_str().as_bytes())?;
        let mut argv = Vec::new();
        for word in &command.argv {
            argv.push(CString::new(word.as_bytes())?);
        }
        let mut variables = Vec::new();
        for (name, value) in environment {
            variables.push(CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?);
        }
        let gate = user.switch.enter(&user.account)?;
        if stops_at_calls {
            seccomp::install_tracing_filter()?;
        }
        Err(match gate {
            Some(gate) => self.trampoline.exec_after_gate(gate, &program, &argv, &variables),
            None => self.trampoline.exec(&program, &argv, &variables),
        })
    }
}

/// Gives this fork the command's directory, streams and signals. Returns the program to start.
fn prepare(command: &Command, environment: &BTreeMap<&OsStr, &OsStr>, ends: &CommandsEnds) -> Result<PathBuf, Failure> {
    std::env::set_current_dir(&command.directory).map_err(|error| Failure {
        status: CANNOT_EXECUTE,
        message: format!("cannot enter {}: {error}", command.directory.display()),
    })?;
    let name = program_name(command);
    let search_path = environment.get(OsStr::new("PATH")).copied().unwrap_or_default();
    let program = find_program(name, search_path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Failure {
            status: NOT_FOUND,
            message: format!("{}: command not found", name.display()),
        },
        _ => Failure::cannot_execute(command, error),
    })?;
    take_streams(ends, command.streams).map_err(|error| Failure::cannot_execute(command, error))?;
    sys::reset_signals();
    Ok(program)
}

fn program_name(command: &Command) -> &OsStr {
    command.argv.first().map(|name| name.as_os_str()).unwrap_or_default()
}

/// Starts a session whose standard streams are `ends`.
fn take_streams(ends: &CommandsEnds, streams: Streams) -> io::Result<()> {
    nix::unistd::setsid()?;
    rustix::stdio::dup2_stdin(&ends.stdin)?;
    rustix::stdio::dup2_stdout(&ends.stdout)?;
    rustix::stdio::dup2_stderr(&ends.stderr)?;
    if matches!(streams, Streams::Terminal { .. }) {
        rustix::process::ioctl_tiocsctty(&ends.stdin)?;
    }
    Ok(())
}

/// Waits for the observer's byte, which says whether it wants to see system calls.
fn wait_for_observer(mut gate: &PipeReader) -> io::Result<bool> {
    let mut wants_calls = [0];
    gate.read_exact(&mut wants_calls)?;
    Ok(wants_calls == [1])
}

fn find_program(name: &OsStr, search_path: &OsStr) -> io::Result<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        check_runnable(Path::new(name))?;
        return Ok(name.into());
    }
    let mut candidates = std::env::split_paths(search_path).map(|dir| Path::new(".").join(dir).join(name));
    let found = candidates.find(|path| check_runnable(path).is_ok());
    found.ok_or(io::ErrorKind::NotFound.into())
}

fn check_runnable(path: &Path) -> io::Result<()> {
    rustix::fs::access(path, rustix::fs::Access::EXEC_OK)?;
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    Ok(())
}
