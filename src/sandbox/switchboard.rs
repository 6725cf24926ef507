//! Many byte streams over the one socket between supervisor and init. Both ends run the same code.
//!
//! Nothing here blocks. Each line has one chunk under way at most, so a slow reader holds up its own line alone.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown};
use serde::{Deserialize, Serialize};

use crate::sandbox::sys;
use crate::sandbox::wire::{self, CHUNK};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// Opened from outside, to run one command.
    Command,
    /// Opened by a connection to this port of the sandbox's loopback.
    Port(u16),
}

#[derive(Serialize, Deserialize)]
enum Signal {
    Open(Purpose),
    /// With no bytes, the end of the stream.
    Data,
    Taken,
    /// The reader has gone.
    Refused,
}

/// Each end numbers the lines that it opens from its own value, in steps of two.
#[derive(Clone, Copy)]
pub enum End {
    Supervisor,
    Init,
}

pub struct Switchboard {
    trunk: UnixStream,
    received: Vec<u8>,
    unsent: Vec<u8>,
    lines: BTreeMap<u64, Line>,
    next: u64,
}

struct Line {
    socket: OwnedFd,
    purpose: Purpose,
    /// From the other end, and not yet written to the socket.
    pending: Vec<u8>,
    awaits_room: bool,
    is_read_out: bool,
    is_written_out: bool,
}

pub struct Turn {
    /// Which of the caller's own descriptors are readable.
    pub ready: Vec<bool>,
    /// Lines that the other end has opened. Dropping one hangs up.
    pub calls: Vec<(Purpose, UnixStream)>,
}

impl Line {
    fn new(socket: OwnedFd, purpose: Purpose) -> Self {
        Self {
            socket,
            purpose,
            pending: Vec::new(),
            awaits_room: false,
            is_read_out: false,
            is_written_out: false,
        }
    }
}

impl Switchboard {
    pub fn new(trunk: UnixStream, end: End) -> Self {
        Self {
            trunk,
            received: Vec::new(),
            unsent: Vec::new(),
            lines: BTreeMap::new(),
            next: end as u64,
        }
    }

    pub fn open(&mut self, socket: OwnedFd, purpose: Purpose) -> io::Result<()> {
        self.next += 2;
        self.lines.insert(self.next, Line::new(socket, purpose));
        wire::send(&mut self.unsent, &(self.next, Signal::Open(purpose)), &[])
    }

    pub fn count(&self, is_counted: impl Fn(Purpose) -> bool) -> usize {
        self.lines.values().filter(|line| is_counted(line.purpose)).count()
    }

    /// Waits until there is something to do, or one of `others` is readable. `None` once the other end is gone.
    pub fn turn(&mut self, others: &[Option<BorrowedFd>]) -> io::Result<Option<Turn>> {
        let mut watched: Vec<_> = others.iter().map(|&fd| (fd, PollFlags::IN)).collect();
        watched.push(sys::readable(&self.trunk));
        watched.push((
            Some(self.trunk.as_fd()).filter(|_| !self.unsent.is_empty()),
            PollFlags::OUT,
        ));
        for line in self.lines.values() {
            let socket = Some(line.socket.as_fd());
            watched.push((socket.filter(|_| !line.awaits_room && !line.is_read_out), PollFlags::IN));
            watched.push((socket.filter(|_| !line.pending.is_empty()), PollFlags::OUT));
        }
        let mut ready = sys::poll(&watched, None)?;
        let ours = ready.split_off(others.len());
        for ((&id, line), ready) in self.lines.iter_mut().zip(ours[2..].chunks(2)) {
            if ready[0]
                && let Some(bytes) = read_available(&line.socket)
            {
                (line.awaits_room, line.is_read_out) = (true, bytes.is_empty());
                wire::send(&mut self.unsent, &(id, Signal::Data), &bytes)?;
            }
            if ready[1] {
                deliver(id, line, &mut self.unsent)?;
            }
        }
        let mut calls = Vec::new();
        if ours[0] && !self.hear(&mut calls)? {
            return Ok(None);
        }
        self.lines.retain(|_, line| !(line.is_read_out && line.is_written_out));
        Ok(write_available(&self.trunk, &mut self.unsent).then_some(Turn { ready, calls }))
    }

    /// False once the other end is gone.
    fn hear(&mut self, calls: &mut Vec<(Purpose, UnixStream)>) -> io::Result<bool> {
        match read_available(&self.trunk) {
            Some(bytes) if bytes.is_empty() => return Ok(false),
            bytes => self.received.extend(bytes.unwrap_or_default()),
        }
        while let Some(length) = wire::whole_frame(&self.received)? {
            let Some(((id, signal), bytes)) = wire::receive(&self.received[..length])? else {
                return Ok(false);
            };
            self.received.drain(..length);
            match (signal, self.lines.get_mut(&id)) {
                (Signal::Open(purpose), _) => match UnixStream::pair() {
                    Ok((ours, theirs)) => {
                        self.lines.insert(id, Line::new(ours.into(), purpose));
                        calls.push((purpose, theirs));
                    }
                    Err(_) => {
                        wire::send(&mut self.unsent, &(id, Signal::Data), &[])?;
                        wire::send(&mut self.unsent, &(id, Signal::Refused), &[])?;
                    }
                },
                (Signal::Data, Some(line)) if bytes.is_empty() => {
                    line.is_written_out = true;
                    let _ = rustix::net::shutdown(&line.socket, Shutdown::Write);
                }
                (Signal::Data, Some(line)) => {
                    line.pending = bytes;
                    deliver(id, line, &mut self.unsent)?;
                }
                (Signal::Taken, Some(line)) => line.awaits_room = false,
                (Signal::Refused, Some(line)) => {
                    line.is_read_out = true;
                    let _ = rustix::net::shutdown(&line.socket, Shutdown::Read);
                }
                (_, None) => {}
            }
        }
        Ok(true)
    }
}

fn deliver(id: u64, line: &mut Line, unsent: &mut Vec<u8>) -> io::Result<()> {
    if !write_available(&line.socket, &mut line.pending) {
        (line.is_written_out, line.pending) = (true, Vec::new());
        return wire::send(unsent, &(id, Signal::Refused), &[]);
    }
    if line.pending.is_empty() {
        wire::send(unsent, &(id, Signal::Taken), &[])
    } else {
        Ok(())
    }
}

/// No bytes at the stream's end; `None` if there are none yet.
fn read_available(socket: impl AsFd) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(CHUNK);
    match rustix::net::recv(socket, rustix::buffer::spare_capacity(&mut bytes), RecvFlags::DONTWAIT) {
        Err(Errno::AGAIN | Errno::INTR) => None,
        _ => Some(bytes),
    }
}

/// Takes from `bytes` what the socket has room for. False if its reader has gone.
fn write_available(socket: impl AsFd, bytes: &mut Vec<u8>) -> bool {
    if bytes.is_empty() {
        return true;
    }
    match rustix::net::send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
        Ok(count) => {
            bytes.drain(..count);
            true
        }
        Err(error) => matches!(error, Errno::AGAIN | Errno::INTR),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn a_line_that_nobody_reads_holds_up_no_other() {
        let (outer, inner) = UnixStream::pair().unwrap();
        let echo = std::thread::spawn(move || {
            let mut board = Switchboard::new(inner, End::Init);
            while let Some(turn) = board.turn(&[]).unwrap() {
                for (_, line) in turn.calls {
                    std::thread::spawn(move || io::copy(&mut &line, &mut &line));
                }
            }
        });
        let mut board = Switchboard::new(outer, End::Supervisor);
        let [stuck, read] = [(); 2].map(|()| {
            let (ours, theirs) = UnixStream::pair().unwrap();
            board.open(theirs.into(), Purpose::Command).unwrap();
            ours
        });
        let sent: Vec<u8> = (0..3_000_000u32).map(|at| (at % 251) as u8).collect();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while board.count(|_| true) > 0 {
                    board.turn(&[]).unwrap().unwrap();
                }
            });
            scope.spawn(|| (&stuck).write_all(&sent));
            scope.spawn(|| {
                (&read)
                    .write_all(&sent)
                    .and_then(|()| read.shutdown(std::net::Shutdown::Write))
            });
            let mut echoed = Vec::new();
            (&read).read_to_end(&mut echoed).unwrap();
            // With its reader gone, the other line must close too, or the scope never ends.
            stuck.shutdown(std::net::Shutdown::Both).unwrap();
            assert!(echoed == sent);
        });
        echo.join().unwrap();
    }
}
