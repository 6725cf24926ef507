//! The outer end of a connection over which commands are run.

use std::io::{self, BufWriter, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::base::units::show_size;
use crate::sandbox::wire::{self, CHUNK, ChunkWriter, FromInit, ToInit};
use crate::sandbox::{ChangeQuery, Changes, Command, Errand, Exit, Status, Stream, sys};

/// How long the processes of an abandoned command get to die before we stop waiting.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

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

/// The caller's side of a running command.
pub trait Session {
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()>;

    /// Returns a descriptor that is readable when [`Self::controls`] has something to pass on.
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
    /// Makes a channel over `socket`, which leads to init or is attached to a [`crate::sandbox::Shared`] sandbox.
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
        let has_input = !matches!(input, Input::Nothing);
        let request = ToInit::Exec {
            command: Box::new(command.clone()),
            has_input,
        };
        self.send(&request, &[])?;
        // Init takes one chunk of input at a time.
        let mut wants_input = has_input;
        while !self.ended && !self.is_overdue() {
            let mut input_fd = None;
            match &mut input {
                Input::Bytes(bytes) if wants_input => {
                    let (chunk, rest) = bytes.split_at(bytes.len().min(CHUNK));
                    self.send(&ToInit::Input, chunk)?;
                    *bytes = rest;
                    wants_input = false;
                }
                Input::From(fd) if wants_input => input_fd = Some(*fd),
                _ => {}
            }
            let watched = [Some(self.socket.as_fd()), input_fd, session.control_fd()];
            let [has_message, input_is_ready, has_controls] = sys::poll_unless_cancelled(watched, self.time_left())?;
            if input_is_ready && let Some(fd) = input_fd {
                self.forward_input(fd)?;
                wants_input = false;
            }
            if has_controls {
                self.forward_controls(session)?;
            }
            if !has_message {
                continue;
            }
            match self.receive()? {
                Some((FromInit::Output(stream), bytes)) => self.deliver_output(stream, &bytes, session)?,
                Some((FromInit::InputTaken, _)) => wants_input = true,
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

    /// Sends one chunk from `fd`. An error in reading it counts as its end.
    fn forward_input(&self, fd: BorrowedFd) -> io::Result<()> {
        let mut chunk = Vec::with_capacity(CHUNK);
        let _ = rustix::io::read(fd, rustix::buffer::spare_capacity(&mut chunk));
        self.send(&ToInit::Input, &chunk)
    }

    fn forward_controls(&self, session: &mut impl Session) -> io::Result<()> {
        for control in session.controls() {
            let request = match control {
                Control::Signal(signal) => ToInit::Signal(signal),
                Control::Resize { rows, columns } => ToInit::Resize { rows, columns },
            };
            self.send(&request, &[])?;
        }
        Ok(())
    }

    /// Passes on as much of `bytes` as the output limit allows.
    fn deliver_output(&mut self, stream: Stream, bytes: &[u8], session: &mut impl Session) -> io::Result<()> {
        let room = self.most_output.saturating_sub(self.printed);
        let allowed = room.min(bytes.len() as u64) as usize;
        session.output(stream, &bytes[..allowed])?;
        self.printed += bytes.len() as u64;
        self.ended |= self.printed_too_much();
        Ok(())
    }

    /// Has a shared sandbox do `errand`, with the archive that `write` produces if it takes one.
    pub fn errand(
        mut self,
        errand: Errand,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let takes_archive = errand.takes_archive();
        self.send(&ToInit::Errand(errand), &[])?;
        if takes_archive {
            let mut chunks = BufWriter::with_capacity(CHUNK, ChunkWriter(&self.socket, ToInit::Chunk));
            write(&mut chunks)?;
            chunks.flush()?;
            self.send(&ToInit::Chunk, &[])?;
        }
        loop {
            let chunk = self.next_chunk()?;
            if chunk.is_empty() {
                return Ok(());
            }
            self.printed += chunk.len() as u64;
            if self.printed_too_much() {
                let most = show_size(self.most_output);
                return Err(io::Error::other(format!("it is larger than {most}")));
            }
            out.write_all(&chunk)?;
        }
    }

    /// Gives up on a command in a shared sandbox. Returns once all that it started is dead.
    pub fn abandon(self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        let _ = self.socket.set_read_timeout(Some(KILL_TIMEOUT));
        let _ = io::copy(&mut &self.socket, &mut io::sink());
    }

    pub(super) fn send(&self, request: &ToInit, bytes: &[u8]) -> io::Result<()> {
        match wire::send(&self.socket, request, bytes) {
            // Reading will find the end too, after whatever init had left to say.
            Err(error) if wire::is_hang_up(&error) => Ok(()),
            other => other,
        }
    }

    fn time_left(&self) -> Option<Duration> {
        Some(self.deadline?.saturating_duration_since(Instant::now()))
    }

    fn receive(&mut self) -> io::Result<Option<(FromInit, Vec<u8>)>> {
        let frame = wire::receive(&self.socket)?;
        self.ended |= frame.is_none();
        Ok(frame)
    }

    /// Returns the next part of a transfer, which is empty once init says that it is done.
    pub(super) fn next_chunk(&mut self) -> io::Result<Vec<u8>> {
        let mut frame = None;
        while frame.is_none() && !self.ended {
            if sys::poll_unless_cancelled([Some(self.socket.as_fd())], None)? == [true] {
                frame = self.receive()?;
            }
        }
        match frame {
            Some((FromInit::Chunk, bytes)) => Ok(bytes),
            Some((FromInit::Done(done), _)) => done.map(|()| Vec::new()).map_err(io::Error::other),
            _ => Err(io::Error::other("the sandbox has ended")),
        }
    }

    /// Waits for init to say that it has done as asked.
    pub(super) fn expect_done(&mut self) -> Result<()> {
        if !self.next_chunk()?.is_empty() {
            bail!("the sandbox answered out of turn");
        }
        Ok(())
    }
}
