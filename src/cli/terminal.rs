//! Connecting a command to our own streams, terminal and signals.

use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::termios::{self, OptionalActions, Termios};

use super::signals::Passed;
use crate::sandbox::{Command, Control, Session, Stream, Streams};

pub struct Console {
    signals: Passed,
    /// Our terminal's settings, to be put back. Meanwhile it is raw, and the sandbox's own terminal does the editing.
    saved: Option<Termios>,
}

fn size() -> (u16, u16) {
    termios::tcgetwinsize(io::stdout()).map_or((24, 80), |size| (size.ws_row, size.ws_col))
}

impl Console {
    /// A command that gets no input gets no terminal.
    pub fn attach(has_input: bool) -> io::Result<Self> {
        let in_foreground = termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group == rustix::process::getpgrp());
        let saved = (has_input && in_foreground && io::stdout().is_terminal())
            .then(|| termios::tcgetattr(io::stdin()))
            .transpose()?;
        if let Some(mut raw) = saved.clone() {
            raw.make_raw();
            termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        }
        Ok(Self {
            signals: Passed::begin()?,
            saved,
        })
    }

    pub fn prepare(&self, command: &mut Command) {
        command.streams = self.streams();
        command.environment.extend(
            std::env::var_os("TERM")
                .filter(|_| self.is_terminal())
                .map(|it| ("TERM".into(), it)),
        );
    }

    fn is_terminal(&self) -> bool {
        self.saved.is_some()
    }

    fn streams(&self) -> Streams {
        let identity = |fd: BorrowedFd| rustix::fs::fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
        let together = identity(io::stdout().as_fd()) == identity(io::stderr().as_fd());
        match (self.is_terminal(), size()) {
            (true, (rows, columns)) => Streams::Terminal {
                rows,
                columns,
                with_stderr: together,
            },
            // Where both go to one place, one pipe keeps their order.
            (false, _) if together => Streams::Merged,
            (false, _) => Streams::Separate,
        }
    }
}

impl Session for Console {
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        match stream {
            Stream::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            Stream::Stderr => io::stderr().write_all(bytes),
        }
    }

    fn control_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.signals.0.as_fd())
    }

    fn controls(&mut self) -> Vec<Control> {
        let mut signals = [0; 64];
        let count = self.signals.0.read(&mut signals).unwrap_or(0);
        let control = |&signal: &u8| match (i32::from(signal), size()) {
            (libc::SIGWINCH, (rows, columns)) => Control::Resize { rows, columns },
            (signal, _) => Control::Signal(signal),
        };
        signals[..count].iter().map(control).collect()
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if let Some(saved) = &self.saved {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, saved);
        }
    }
}
