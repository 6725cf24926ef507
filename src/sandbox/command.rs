//! A command to run in a sandbox, and how it ended.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::sandbox::ChangeQuery;

#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    pub argv: Vec<OsString>,
    pub directory: PathBuf,
    /// `NAME|UID[:GROUP]`, as the sandbox's `/etc/passwd` and `/etc/group` have them. With none, it is root.
    pub user: Option<String>,
    /// Later entries win. Unless it is among them, `HOME` is set to the user's home.
    pub environment: Vec<(OsString, OsString)>,
    pub streams: Streams,
    pub observe: Option<Observe>,
    /// Each time that the command's top process stops itself (`kill -STOP $$`), the changes so far go to
    /// [`crate::sandbox::Session::checkpoint`], and the process is continued.
    pub checkpoint: Option<ChangeQuery>,
}

impl Command {
    /// Returns a command with the environment that every sandbox starts from, and one ordered output stream.
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsString>>, directory: impl Into<PathBuf>) -> Self {
        let environment = [
            ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
            ("LANG", "C.UTF-8"),
            ("TZ", "UTC"),
        ];
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            directory: directory.into(),
            user: None,
            environment: environment.map(|(name, value)| (name.into(), value.into())).into(),
            streams: Streams::Merged,
            observe: None,
            checkpoint: None,
        }
    }

    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Streams {
    /// Standard output and error share one pipe, so their order is kept.
    Merged,
    Separate,
    /// A private terminal. Standard error gets a pipe of its own unless it is `with_stderr`.
    Terminal {
        rows: u16,
        columns: u16,
        with_stderr: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Asks for the command to be traced by the program's [`crate::sandbox::observer::Observer`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Observe {
    /// The observer gets this text as it is.
    pub request: String,
    /// Whether to stop at system calls, and not just at new programs.
    pub system_calls: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Observed {
    Done(String),
    /// The host forbids tracing. The command ran untouched.
    Unavailable(String),
    /// The observer broke off, so the command's result cannot be trusted.
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Exited(i32),
    Signalled(i32),
    /// The sandbox ended first. [`crate::sandbox::Report`] says why.
    Stopped,
}

impl Status {
    pub fn success(self) -> bool {
        self == Self::Exited(0)
    }

    /// Returns the likely cause if the command, or the last program of its shell, died of SIGSYS.
    pub fn bad_system_call(self) -> Option<&'static str> {
        let why =
            "a program was killed by SIGSYS, as any 32-bit one is in a sandbox; build it for x86-64, without -m32";
        (self.code() == Self::Signalled(libc::SIGSYS).code()).then_some(why)
    }

    /// Returns the status that a shell would give.
    pub fn code(self) -> i32 {
        match self {
            Self::Exited(code) => code,
            Self::Signalled(signal) => 128 + signal,
            Self::Stopped => 128 + libc::SIGKILL,
        }
    }
}

pub struct Exit {
    pub status: Status,
    pub observed: Option<Observed>,
}
