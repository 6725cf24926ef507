//! Many byte streams over the one socket between supervisor and init. Both ends run the same code.
//!
//! That socket is the *trunk*, and each stream is a *line*. Nothing here blocks. A line has at most one chunk that is
//! not acknowledged, so a slow reader holds up only its own line.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown};
use serde::{Deserialize, Serialize};

use crate::sandbox::sys::{self, Watch};
use crate::sandbox::wire::{self, CHUNK};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// Opened from outside, to run one command.
    Command,
    /// Opened by a connection to this port of the sandbox's loopback.
    Port(u16),
}

#[derive(Serialize, Deserialize)]
enum Message {
    Open(Purpose),
    /// Carries bytes of the stream. With none, it ends the stream.
    Data,
    /// The last `Data` was delivered, so the next may be sent.
    Ack,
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
    awaits_ack: bool,
    read_ended: bool,
    write_ended: bool,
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
            awaits_ack: false,
            read_ended: false,
            write_ended: false,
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
        wire::send(&mut self.unsent, &(self.next, Message::Open(purpose)), &[])
    }

    pub fn count(&self, is_counted: impl Fn(Purpose) -> bool) -> usize {
        self.lines.values().filter(|line| is_counted(line.purpose)).count()
    }

    /// Waits until there is something to do, or one of `others` is readable. Returns `None` once the other end is gone.
    pub fn turn(&mut self, others: &[Option<BorrowedFd>]) -> io::Result<Option<Turn>> {
        let mut watched: Vec<_> = others.iter().map(|&fd| Watch::readable(fd)).collect();
        watched.push(Watch::readable(self.trunk.as_fd()));
        watched.push(Watch::writable(self.trunk.as_fd()).only_if(!self.unsent.is_empty()));
        for line in self.lines.values() {
            watched.push(Watch::readable(line.socket.as_fd()).only_if(!line.awaits_ack && !line.read_ended));
            watched.push(Watch::writable(line.socket.as_fd()).only_if(!line.pending.is_empty()));
        }
        let mut ready = sys::poll(&watched, None)?;
        let lines_ready = ready.split_off(others.len() + 2);
        let trunk_is_readable = ready[others.len()];
        ready.truncate(others.len());

        for ((&id, line), &[is_readable, is_writable]) in self.lines.iter_mut().zip(lines_ready.as_chunks().0) {
            if is_readable && let Some(bytes) = read_available(&line.socket) {
                line.awaits_ack = true;
                line.read_ended = bytes.is_empty();
                wire::send(&mut self.unsent, &(id, Message::Data), &bytes)?;
            }
            if is_writable {
                deliver(id, line, &mut self.unsent)?;
            }
        }
        let mut calls = Vec::new();
        if trunk_is_readable && !self.receive_messages(&mut calls)? {
            return Ok(None);
        }
        self.lines.retain(|_, line| !(line.read_ended && line.write_ended));
        if !write_available(&self.trunk, &mut self.unsent) {
            return Ok(None);
        }
        Ok(Some(Turn { ready, calls }))
    }

    /// Handles what has arrived on the trunk. Returns false once the other end is gone.
    fn receive_messages(&mut self, calls: &mut Vec<(Purpose, UnixStream)>) -> io::Result<bool> {
        match read_available(&self.trunk) {
            Some(bytes) if bytes.is_empty() => return Ok(false),
            bytes => self.received.extend(bytes.unwrap_or_default()),
        }
        while let Some(length) = wire::whole_frame(&self.received)? {
            let Some(((id, message), bytes)) = wire::receive(&self.received[..length])? else {
                return Ok(false);
            };
            self.received.drain(..length);
            match (message, self.lines.get_mut(&id)) {
                (Message::Open(purpose), _) => match UnixStream::pair() {
                    Ok((ours, theirs)) => {
                        self.lines.insert(id, Line::new(ours.into(), purpose));
                        calls.push((purpose, theirs));
                    }
                    Err(_) => {
                        wire::send(&mut self.unsent, &(id, Message::Data), &[])?;
                        wire::send(&mut self.unsent, &(id, Message::Refused), &[])?;
                    }
                },
                (Message::Data, Some(line)) if bytes.is_empty() => {
                    line.write_ended = true;
                    let _ = rustix::net::shutdown(&line.socket, Shutdown::Write);
                }
                (Message::Data, Some(line)) => {
                    line.pending = bytes;
                    deliver(id, line, &mut self.unsent)?;
                }
                (Message::Ack, Some(line)) => line.awaits_ack = false,
                (Message::Refused, Some(line)) => {
                    line.read_ended = true;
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
        line.write_ended = true;
        line.pending.clear();
        return wire::send(unsent, &(id, Message::Refused), &[]);
    }
    if line.pending.is_empty() {
        wire::send(unsent, &(id, Message::Ack), &[])
    } else {
        Ok(())
    }
}

/// Reads without blocking. Returns no bytes at the stream's end, and `None` if there are none yet.
fn read_available(socket: impl AsFd) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(CHUNK);
    match rustix::net::recv(socket, rustix::buffer::spare_capacity(&mut bytes), RecvFlags::DONTWAIT) {
        Err(Errno::AGAIN | Errno::INTR) => None,
        _ => Some(bytes),
    }
}

/// Takes from `bytes` what the socket has room for. Returns false if its reader has gone.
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
