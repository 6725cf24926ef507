//! Carrying a running command's streams, signals and status between it and the supervisor.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::launcher::Child;
use super::reaper::Reaper;
use super::streams::{self, read_available};
use crate::sandbox::sys::{self, Watch};
use crate::sandbox::wait_flag::WaitFlag;
use crate::sandbox::wire::{self, CHUNK, FromInit, ToInit};
use crate::sandbox::{Observed, Status, process};

/// The most that a pipe can hold. No more is read in one go, so that a background process cannot keep us reading.
const MAX_PIPE_SIZE: usize = 1 << 20;

pub struct Relay<'a> {
    child: Child,
    supervisor: &'a UnixStream,
    /// A shared sandbox has none, since its commands run side by side.
    wait_flag: Option<WaitFlag>,
    buffer: Vec<u8>,
    /// Input that the command has not read yet.
    pending_input: Vec<u8>,
    /// What the observer has written so far, if there is one.
    findings: Option<Vec<u8>>,
    is_at_checkpoint: bool,
    status: Option<Status>,
}

/// What can be done without blocking.
struct Ready {
    supervisor: bool,
    input: bool,
    observer: bool,
    outputs: Vec<bool>,
    reaper: bool,
}

impl<'a> Relay<'a> {
    pub fn new(child: Child, supervisor: &'a UnixStream, wait_flag: Option<WaitFlag>) -> Self {
        Self {
            findings: child.observer.as_ref().map(|_| Vec::new()),
            child,
            supervisor,
            wait_flag,
            buffer: vec![0; CHUNK],
            pending_input: Vec::new(),
            is_at_checkpoint: false,
            status: None,
        }
    }

    /// Returns when the command's own process has ended. What it left in the background lives on.
    pub fn run(mut self, reaper: &mut Reaper) -> io::Result<()> {
        let status = loop {
            if let Some(status) = self.status
                && self.child.observer.is_none()
            {
                break status;
            }
            let ready = self.wait(reaper)?;
            self.forward_output(&ready.outputs)?;
            if ready.input {
                self.write_input()?;
            }
            if ready.observer {
                self.read_findings()?;
            }
            if ready.reaper {
                self.reap(reaper)?;
            }
            if ready.supervisor {
                self.take_request()?;
            }
        };
        tracing::debug!(pid = %self.child.pid, ?status, "the command has ended");
        self.flush_output()?;
        let pipes = self.child.streams.outputs.into_iter().map(|output| output.pipe);
        reaper.abandoned_pipes.extend(pipes);
        let observed = self.findings.map(|findings| {
            serde_json::from_slice(&findings).unwrap_or_else(|_| Observed::Failed("the observer died".into()))
        });
        wire::send(self.supervisor, &FromInit::Exited { status, observed }, &[])
    }

    fn wait(&self, reaper: &Reaper) -> io::Result<Ready> {
        let streams = &self.child.streams;
        let mut watched = vec![
            Watch::readable(self.supervisor.as_fd()),
            Watch::writable(streams.input.as_ref().map(AsFd::as_fd)).only_if(!self.pending_input.is_empty()),
            Watch::readable(self.child.observer.as_ref().map(AsFd::as_fd)),
        ];
        let first_output = watched.len();
        watched.extend(
            streams
                .outputs
                .iter()
                .map(|output| Watch::readable(output.pipe.as_fd())),
        );
        let first_of_reaper = watched.len();
        watched.extend(reaper.watched());

        // Outside this poll, init can block only on the supervisor.
        let awaits_input = streams.input.is_some() && self.pending_input.is_empty();
        self.set_waiting(awaits_input || self.is_at_checkpoint);
        let ready = sys::poll(&watched, None)?;
        self.set_waiting(true);
        Ok(Ready {
            supervisor: ready[0],
            input: ready[1],
            observer: ready[2],
            outputs: ready[first_output..first_of_reaper].to_vec(),
            reaper: ready[first_of_reaper..].contains(&true),
        })
    }

    fn set_waiting(&self, is_waiting: bool) {
        if let Some(flag) = self.wait_flag {
            flag.set(is_waiting);
        }
    }

    /// Sends one chunk from each output that is `ready`, and forgets those that have ended.
    fn forward_output(&mut self, ready: &[bool]) -> io::Result<()> {
        let outputs = &mut self.child.streams.outputs;
        for index in (0..outputs.len()).rev().filter(|&index| ready[index]) {
            let message = FromInit::Output(outputs[index].stream);
            match read_available(&outputs[index].pipe, &mut self.buffer) {
                Some(0) => {}
                Some(count) => wire::send(self.supervisor, &message, &self.buffer[..count])?,
                None => drop(outputs.remove(index)),
            }
        }
        Ok(())
    }

    /// Sends all the output that is waiting in the pipes.
    fn flush_output(&mut self) -> io::Result<()> {
        for output in &self.child.streams.outputs {
            let mut sent = 0;
            while sent < MAX_PIPE_SIZE
                && let Some(count @ 1..) = read_available(&output.pipe, &mut self.buffer)
            {
                wire::send(self.supervisor, &FromInit::Output(output.stream), &self.buffer[..count])?;
                sent += count;
            }
        }
        Ok(())
    }

    fn write_input(&mut self) -> io::Result<()> {
        let Some(input) = &mut self.child.streams.input else {
            return Ok(());
        };
        match input.write(&self.pending_input) {
            Ok(count) => drop(self.pending_input.drain(..count)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // The command has closed its input. Without an answer, the supervisor sends no more.
            Err(_) => self.child.streams.input = None,
        }
        if self.pending_input.is_empty() {
            wire::send(self.supervisor, &FromInit::InputTaken, &[])?;
        }
        Ok(())
    }

    fn read_findings(&mut self) -> io::Result<()> {
        let Some(observer) = &mut self.child.observer else {
            return Ok(());
        };
        match observer.read(&mut self.buffer)? {
            0 => self.child.observer = None,
            count => self.findings.get_or_insert_default().extend(&self.buffer[..count]),
        }
        Ok(())
    }

    fn reap(&mut self, reaper: &mut Reaper) -> io::Result<()> {
        let mut has_stopped = false;
        for waited in reaper.reap() {
            // Once the command has ended, another process may have its pid.
            if waited.pid == self.child.pid && self.status.is_none() {
                self.status = waited.status();
                has_stopped = waited.was_stopped_by(Signal::SIGSTOP);
            }
        }
        if has_stopped && self.child.has_checkpoints && !was_stopped_by_another(self.child.pid) {
            self.flush_output()?;
            wire::send(self.supervisor, &FromInit::Checkpoint, &[])?;
            self.is_at_checkpoint = true;
        }
        Ok(())
    }

    fn take_request(&mut self) -> io::Result<()> {
        let (request, bytes) = wire::receive(self.supervisor)?.ok_or(io::ErrorKind::UnexpectedEof)?;
        match request {
            ToInit::Input if bytes.is_empty() => self.child.streams.input = None,
            ToInit::Input => self.pending_input.extend(bytes),
            ToInit::Signal(number) => self.signal(number),
            ToInit::Resume => {
                self.is_at_checkpoint = false;
                process::kill(self.child.pid, Signal::SIGCONT);
            }
            ToInit::Resize { rows, columns } => {
                if let Some(terminal) = &self.child.streams.input {
                    streams::resize(terminal, rows, columns);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn signal(&self, number: i32) {
        let Ok(signal) = Signal::try_from(number) else { return };
        // The child may not have made its process group yet.
        if killpg(self.child.pid, signal).is_err() {
            process::kill(self.child.pid, signal);
        }
    }
}

/// Returns whether a stopped process is known not to be in a call that sends a signal, as it is if it stopped itself.
fn was_stopped_by_another(pid: Pid) -> bool {
    // The host's /proc numbers processes differently.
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
