//! The outer end of a connection over which commands are run.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::event::PollFlags;

use crate::base::cancel;
use crate::sandbox::wire::{self, CHUNK, FromInit, ToInit};
use crate::sandbox::{ChangeQuery, Changes, Command, Exit, Status, Stream, sys};

/// How long the processes of an abandoned command get to die before we stop waiting for word of it.
const DYING_TAKES: Duration = Duration::from_secs(10);

pub struct Channel {
    pub(super) socket: UnixStream,
    most_output: u64,
    pub(super) printed: u64,
    deadline: Option<Instant>,
    /// A limit was broken or the other end is gone, so nothing more can be asked.
    pub(super) ended: bool,
}

#[derive(Clone, Copy)]
pub enum Input<'a> {
    Nothing,
    Bytes(&'a [u8]),
    From(BorrowedFd<'a>),
}

/// The outside of a running command.
pub trait Session {
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()>;

    /// Becomes readable when [`Self::controls`] has something to pass on.
    fn control_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn controls(&mut self) -> Vec<Control> {
        Vec::new()
    }

    /// Takes the changes at a [`Command::checkpoint`], after all output that was printed before it.
    fn checkpoint(&mut self, _changes: Changes) {}
}

pub enum Control {
    Signal(i32),
    Resize { rows: u16, columns: u16 },
}

impl Session for Vec<u8> {
    fn output(&mut self, _: Stream, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }
}

impl Channel {
    /// `socket` leads to init, or is attached to a [`crate::sandbox::Shared`] sandbox.
    pub fn new(socket: UnixStream, most_output: u64, deadline: Option<Instant>) -> Self {
        Self {
            socket,
            most_output,
            printed: 0,
            deadline,
            ended: false,
        }
    }

    pub fn printed_too_much(&self) -> bool {
        self.printed > self.most_output
    }

    pub fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Runs a command until its own process ends. An error is a fault of ours, never the command's.
    pub fn exec(&mut self, command: &Command, input: Input, session: &mut impl Session) -> Result<Exit> {
        self.exec_with_checkpoints(command, input, session, |_| {
            bail!("a shared sandbox has no checkpoints")
        })
    }

    pub(super) fn exec_with_checkpoints(
        &mut self,
        command: &Command,
        mut input: Input,
        session: &mut impl Session,
        mut list_changes: impl FnMut(&ChangeQuery) -> Result<Changes>,
    ) -> Result<Exit> {
        let mut may_send = !matches!(input, Input::Nothing);
        self.send(
            &ToInit::Exec {
                command: Box::new(command.clone()),
                has_input: may_send,
            },
            &[],
        )?;
        let mut buffer = vec![0; CHUNK];
        while !self.ended && !self.is_overdue() {
            if let (true, Input::Bytes(bytes)) = (may_send, input) {
                let (chunk, rest) = bytes.split_at(bytes.len().min(CHUNK));
                self.send(&ToInit::Input, chunk)?;
                (may_send, input) = (false, Input::Bytes(rest));
            }
            let source = if let (true, Input::From(fd)) = (may_send, input) {
                Some(fd)
            } else {
                None
            };
            let ready = self.wait([source, session.control_fd()])?;
            if let Some(source) = source.filter(|_| ready[1]) {
                let count = rustix::io::read(source, &mut buffer[..]).unwrap_or(0);
                self.send(&ToInit::Input, &buffer[..count])?;
                may_send = false;
            }
            for control in if ready[2] { session.controls() } else { Vec::new() } {
                let request = match control {
                    Control::Signal(signal) => ToInit::Signal(signal),
                    Control::Resize { rows, columns } => ToInit::Resize { rows, columns },
                };
                self.send(&request, &[])?;
            }
            match if ready[0] { self.receive()? } else { None } {
                Some((FromInit::Output(stream), bytes)) => {
                    let room = self.most_output.saturating_sub(self.printed);
                    session.output(stream, &bytes[..room.min(bytes.len() as u64) as usize])?;
                    self.printed += bytes.len() as u64;
                    self.ended |= self.printed_too_much();
                }
                Some((FromInit::InputTaken, _)) => may_send = true,
                Some((FromInit::Checkpoint, _)) => {
                    if let Some(query) = &command.checkpoint {
                        session.checkpoint(list_changes(query)?);
                    }
                    self.send(&ToInit::Resume, &[])?;
                }
                Some((FromInit::Exited { status, observed }, _)) => return Ok(Exit { status, observed }),
                Some((FromInit::Done(Err(why)), _)) => bail!("cannot start a command in the sandbox: {why}"),
                Some(_) => bail!("the sandbox answered out of turn"),
                None => {}
            }
        }
        Ok(Exit {
            status: Status::Stopped,
            observed: None,
        })
    }

    /// In a shared sandbox, returns once all that an unfinished command started is dead.
    pub fn abandon(self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        let _ = self.socket.set_read_timeout(Some(DYING_TAKES));
        let _ = io::copy(&mut &self.socket, &mut io::sink());
    }

    pub(super) fn send(&self, request: &ToInit, bytes: &[u8]) -> io::Result<()> {
        match wire::send(&self.socket, request, bytes) {
            // Reading will find the end too, after whatever init had left to say.
            Err(error) if wire::is_hang_up(&error) => Ok(()),
            other => other,
        }
    }

    /// Waits for init or one of `others`, in that order, and fails on Ctrl-C or if the job is cancelled.
    fn wait(&self, others: [Option<BorrowedFd>; 2]) -> io::Result<Vec<bool>> {
        cancel::interruptible(|stops| {
            let fds = [Some(self.socket.as_fd()), others[0], others[1], stops[0], stops[1]];
            let left = self
                .deadline
                .map(|deadline| deadline.saturating_duration_since(Instant::now()));
            sys::poll(&fds.map(|fd| (fd, PollFlags::IN)), left)
        })
    }

    fn receive(&mut self) -> io::Result<Option<(FromInit, Vec<u8>)>> {
        let frame = wire::receive(&self.socket)?;
        self.ended |= frame.is_none();
        Ok(frame)
    }

    /// The next part of a transfer; empty once init says that it is done.
    pub(super) fn next_chunk(&mut self) -> io::Result<Vec<u8>> {
        while !self.ended && !self.wait([None, None])?[0] {}
        match if self.ended { None } else { self.receive()? } {
            Some((FromInit::Chunk, bytes)) => Ok(bytes),
            Some((FromInit::Done(done), _)) => done.map(|()| Vec::new()).map_err(io::Error::other),
            _ => Err(io::Error::other("the sandbox has ended")),
        }
    }

    /// Waits for init to say that it has done as asked.
    pub(super) fn expect_done(&mut self) -> Result<()> {
        match self.next_chunk()?.is_empty() {
            true => Ok(()),
            false => bail!("the sandbox answered out of turn"),
        }
    }
}
