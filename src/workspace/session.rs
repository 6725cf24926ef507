//! A session is a command that runs on between calls, such as a shell on a terminal. These are its terms.

use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::name::Name;
use super::owner::Owner;
use crate::sandbox::{Command, Limits, Report, Status, Stream, Streams};

#[derive(Serialize, Deserialize)]
pub struct SessionSpec {
    pub name: Name,
    /// Its `streams` choose between a terminal and pipes.
    pub command: Command,
    pub has_input: bool,
    /// In seconds.
    pub timeout: Option<f64>,
    pub on_exit: OnExit,
    /// While this process lives, the command waits rather than drop output that it has not read.
    pub reader: Option<Owner>,
    /// The command starts again if it dies of a limit, or of a signal that was not sent to the session.
    pub restarts_if_killed: bool,
}

impl SessionSpec {
    pub fn new(name: Name, command: Command) -> Self {
        Self {
            name,
            command,
            has_input: true,
            timeout: None,
            on_exit: OnExit::Nothing,
            reader: None,
            restarts_if_killed: false,
        }
    }

    /// Runs the command on a terminal of this size. That is a dumb one unless the command's variables name another,
    /// so that programs send no colours and start no pager.
    pub fn on_terminal(mut self, rows: u16, columns: u16) -> Self {
        self.command.environment.insert(0, ("TERM".into(), "dumb".into()));
        self.command.streams = Streams::Terminal {
            rows,
            columns,
            with_stderr: true,
        };
        self
    }
}

/// What happens when a session's command ends. With any but `Nothing`, the workspace does not expire until then.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum OnExit {
    Nothing,
    KillOthers,
    StopWorkspace,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum SessionControl {
    /// Ctrl-C on a terminal, and otherwise SIGINT.
    Interrupt,
    /// This goes to the command's own process group.
    Signal(i32),
    Resize {
        rows: u16,
        columns: u16,
    },
    /// Ctrl-D on a terminal, and otherwise the end of the input.
    CloseInput,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SessionRead {
    /// An offset in bytes. By default, it is where the last read without one stopped.
    pub from: Option<u64>,
    /// How long to wait for output, unless the command ends first.
    pub wait: Duration,
    /// Waits for output that matches this regular expression, and not for just any.
    pub until: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SessionOutput {
    #[serde(skip)]
    pub chunks: Vec<(Stream, Vec<u8>)>,
    /// The offset after these chunks.
    pub next: u64,
    /// How many bytes before these chunks were dropped unread.
    pub dropped: u64,
    /// Whether [`SessionRead::until`] was found.
    pub matched: bool,
    /// If the command has ended, these chunks are its last.
    pub end: Option<SessionEnd>,
}

impl SessionOutput {
    /// Returns all that was printed on one stream.
    pub fn bytes_of(&self, stream: Stream) -> Vec<u8> {
        let chunks = self.chunks.iter().filter(|(of, _)| *of == stream);
        chunks.flat_map(|(_, bytes)| bytes).copied().collect()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SessionEnd {
    pub status: Status,
    pub report: Report,
    pub limits: Limits,
    pub at: SystemTime,
}

#[derive(Serialize, Deserialize)]
pub struct SessionState {
    pub name: Name,
    pub argv: Vec<OsString>,
    pub end: Option<SessionEnd>,
}
