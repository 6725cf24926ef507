//! Connects a command in a sandbox to our own streams, terminal and signals.

use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::termios::{self, OptionalActions, Termios};

use super::signals::Forwarding;
use crate::sandbox::{Command, Control, Session, Stream, Streams};

pub struct Console {
    signals: Forwarding,
    /// Our terminal's settings, if the command has a terminal of its own. Until they are restored, our terminal is
    /// raw and the command's does the line editing.
    saved_settings: Option<Termios>,
}

impl Console {
    /// Starts to forward signals. If the command gets our input and we are interactive, makes our terminal raw too.
    pub fn attach(has_input: bool) -> io::Result<Self> {
        let mut console = Self {
            signals: Forwarding::begin()?,
            saved_settings: None,
        };
        if has_input && is_in_foreground() && io::stdout().is_terminal() {
            let settings = termios::tcgetattr(io::stdin())?;
            let mut raw = settings.clone();
            raw.make_raw();
            termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
            console.saved_settings = Some(settings);
        }
        Ok(console)
    }

    /// Gives `command` streams of the same kind as ours.
    pub fn prepare(&self, command: &mut Command) {
        if self.saved_settings.is_none() {
            command.streams = separate_or_merged();
            return;
        }
        let (rows, columns) = terminal_size();
        command.streams = Streams::Terminal {
            rows,
            columns,
            with_stderr: stdout_is_stderr(),
        };
        if let Some(kind) = std::env::var_os("TERM") {
            command.environment.extend([("TERM".into(), kind)]);
        }
    }
}

impl Session for Console {
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        match stream {
            Stream::Stdout => {
                io::stdout().write_all(bytes)?;
                io::stdout().flush()
            }
            Stream::Stderr => io::stderr().write_all(bytes),
        }
    }

    fn control_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.signals.fd())
    }

    fn controls(&mut self) -> Vec<Control> {
        self.signals.take().into_iter().map(control_for).collect()
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if let Some(settings) = &self.saved_settings {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, settings);
        }
    }
}

fn control_for(signal: i32) -> Control {
    if signal != libc::SIGWINCH {
        return Control::Signal(signal);
    }
    let (rows, columns) = terminal_size();
    Control::Resize { rows, columns }
}

/// Returns one pipe if our two streams lead to one place, since that keeps their order, and otherwise two.
pub fn separate_or_merged() -> Streams {
    if stdout_is_stderr() {
        Streams::Merged
    } else {
        Streams::Separate
    }
}

/// Returns our terminal's rows and columns.
pub fn terminal_size() -> (u16, u16) {
    termios::tcgetwinsize(io::stdout()).map_or((24, 80), |size| (size.ws_row, size.ws_col))
}

fn is_in_foreground() -> bool {
    termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group == rustix::process::getpgrp())
}

/// Returns whether standard output and standard error lead to the same file, pipe or terminal.
fn stdout_is_stderr() -> bool {
    let identity = |fd: BorrowedFd| rustix::fs::fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
    identity(io::stdout().as_fd()) == identity(io::stderr().as_fd())
}
