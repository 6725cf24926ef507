//! Connects the command of a foreground container to our own streams, terminal and signals.

use std::io::{self, PipeReader, Write};
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags};

use crate::cli::terminal::Console;
use crate::docker::{Container, End};
use crate::sandbox::{Control, Session, Stream};
use crate::workspace::SessionControl;

const INPUT_CHUNK: usize = 64 << 10;

pub fn until_end(container: &Container) -> Result<End> {
    let record = &container.record;
    let mut console = Console::attach(record.has_input && record.has_terminal)?;
    let (done, running) = io::pipe()?;
    std::thread::scope(|scope| {
        scope.spawn(|| forward_signals(container, &mut console, &done));
        if record.has_input {
            scope.spawn(|| forward_input(container, &done));
        }
        let end = forward_output(container);
        drop(running);
        end
    })
}

/// Writes what a command has printed to our stream of the same kind.
pub fn write_chunks(chunks: &[(Stream, Vec<u8>)]) -> io::Result<()> {
    for (stream, bytes) in chunks {
        match stream {
            Stream::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())?,
            Stream::Stderr => io::stderr().write_all(bytes)?,
        }
    }
    Ok(())
}

fn forward_output(container: &Container) -> Result<End> {
    while let Some(output) = container.read(None, true)? {
        match write_chunks(&output.chunks) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                container.control(SessionControl::Signal(libc::SIGPIPE))?;
            }
            other => other?,
        }
        if let Some(end) = output.end {
            return Ok(end.into());
        }
    }
    Ok(End::of_removal())
}

/// Waits until `fd` is readable. Returns false if `done` closes first.
fn wait_for(fd: BorrowedFd, done: &PipeReader) -> bool {
    let mut fds = [fd, done.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    while rustix::event::poll(&mut fds, None) == Err(rustix::io::Errno::INTR) {}
    fds[1].revents().is_empty()
}

fn forward_input(container: &Container, done: &PipeReader) -> Result<()> {
    let stdin = io::stdin();
    let mut chunk = vec![0; INPUT_CHUNK];
    while wait_for(stdin.as_fd(), done) {
        match rustix::io::read(&stdin, &mut chunk[..]) {
            Ok(count @ 1..) => container.send(&chunk[..count])?,
            Err(rustix::io::Errno::INTR | rustix::io::Errno::AGAIN) => {}
            _ => return container.control(SessionControl::CloseInput),
        }
    }
    Ok(())
}

fn forward_signals(container: &Container, console: &mut Console, done: &PipeReader) -> Result<()> {
    while console.control_fd().is_some_and(|fd| wait_for(fd, done)) {
        for control in console.controls() {
            container.control(match control {
                Control::Signal(signal) => SessionControl::Signal(signal),
                Control::Resize { rows, columns } => SessionControl::Resize { rows, columns },
            })?;
        }
    }
    Ok(())
}
