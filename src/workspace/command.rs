//! One command in a workspace, and what is known from outside of how it ended.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::Shutdown;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::{Name, Reach};
use crate::base::text::one_line;
use crate::sandbox::{Channel, Command, Input, Interference, Limit, Limits, Report, Session, Standing, Status};
use crate::sandbox::{Stream, Streams, host};

/// Past its deadline by this much, a command is cut off without waiting for word of its end.
const STUCK_AFTER: Duration = Duration::from_secs(1);

pub struct Run<'a> {
    pub command: Command,
    pub input: Input<'a>,
    /// In seconds.
    pub timeout: Option<f64>,
    pub most_output: u64,
}

/// The evidence, as a sandbox of the command's own would have given it.
pub struct Ending {
    pub status: Status,
    pub report: Report,
    pub limits: Limits,
}

impl Run<'_> {
    /// Whatever stops the command short kills all that it started. What it leaves when it ends by itself lives on.
    pub fn on(self, workspace: &impl Reach, session: &mut impl Session) -> Result<Ending> {
        let mut limits = Limits {
            output: self.most_output,
            ..workspace.about().limits
        };
        let (before, oom_kills_before) = (workspace.standing(false)?, host::oom_kills());
        let (line, timeout) = (workspace.line()?, self.timeout.map(Duration::from_secs_f64));
        let (for_the_timer, (is_running, has_ended)) = (line.try_clone()?, std::sync::mpsc::channel::<()>());
        let mut channel = Channel::new(line, self.most_output, timeout.map(|timeout| Instant::now() + timeout));
        if let Some(timeout) = timeout {
            // We ourselves may be stuck then, writing to a reader that does not read.
            std::thread::Builder::new().spawn(move || {
                if has_ended.recv_timeout(timeout + STUCK_AFTER) == Err(RecvTimeoutError::Timeout) {
                    let _ = for_the_timer.shutdown(Shutdown::Both);
                }
            })?;
        }
        let status = channel.exec(&self.command, self.input, session).map(|exit| exit.status);
        drop(is_running);
        let mut report = Report::default();
        if matches!(status, Ok(Status::Stopped)) {
            if channel.printed_too_much() {
                report.breach = Some(Limit::Output);
            } else if let Some(timeout) = self.timeout.filter(|_| channel.is_overdue()) {
                (report.breach, limits.timeout) = (Some(Limit::Timeout), timeout);
            }
            channel.abandon();
        }
        let status = status?;
        if !status.success() && report.breach.is_none() {
            match workspace.standing(true) {
                Ok(Standing::Alive(now)) if matches!(before, Standing::Alive(then) if then.count < now.count) => {
                    report.breach = now.last
                }
                Ok(Standing::Alive(_))
                    if status.code() == 128 + libc::SIGKILL && host::oom_kills() > oom_kills_before =>
                {
                    report.interference = Some(Interference::HostOutOfMemory)
                }
                Ok(Standing::Alive(_)) => {}
                Ok(Standing::Ended(last)) => report = last,
                Err(error) if status == Status::Stopped => return Err(error),
                Err(_) => {}
            }
        }
        Ok(Ending { status, report, limits })
    }
}

impl Ending {
    /// The host's doing, if the command did not end well.
    pub fn fault(&self) -> Option<Interference> {
        self.report
            .interference
            .filter(|_| self.report.breach.is_none() && !self.status.success())
    }
}

pub fn describe_end(report: &Report, limits: &Limits) -> String {
    match (report.breach, report.interference) {
        (Some(limit), _) => format!("it {}", limit.describe(limits)),
        (None, cause) => cause.unwrap_or(Interference::Killed).describe().to_owned(),
    }
}

/// A bash that takes up the variables, functions, options and directory that session `name` was left with.
pub fn in_session(name: &Name, line: OsString) -> Vec<OsString> {
    let state = format!("/tmp/.proofbox-session-{name}");
    [
        "bash".into(),
        "-c".into(),
        include_str!("session.sh").into(),
        "bash".into(),
        state.into(),
        line,
    ]
    .into()
}

struct Apart<'w, W> {
    out: &'w mut W,
    complaints: Vec<u8>,
}

impl<W: Write> Session for Apart<'_, W> {
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        match stream {
            Stream::Stdout => self.out.write_all(bytes),
            Stream::Stderr if self.complaints.len() < 4096 => self.complaints.write_all(bytes),
            Stream::Stderr => Ok(()),
        }
    }
}

/// A script of ours, which sees none of the user's variables.
pub(super) struct Chore<'a> {
    pub script: &'a str,
    pub arguments: &'a [&'a std::path::Path],
    pub input: Input<'a>,
    pub most_output: u64,
}

/// A workspace whose tools have been broken from inside must not hold up its caller for ever.
const CHORE_TIMEOUT: f64 = 1800.0;

impl Chore<'_> {
    /// Gives its standard error as one line. The inner error may be the doing of the workspace's user.
    pub fn on(self, workspace: &impl Reach, out: &mut impl Write) -> Result<Result<String, String>> {
        let words = ["/bin/bash", "-eo", "pipefail", "-c", self.script, "bash"].map(OsString::from);
        let command = Command::new(words.into_iter().chain(self.arguments.iter().map(Into::into)), "/");
        let command = Command {
            streams: Streams::Separate,
            ..command
        };
        let mut session = Apart {
            out,
            complaints: Vec::new(),
        };
        let run = Run {
            command,
            input: self.input,
            timeout: Some(CHORE_TIMEOUT),
            most_output: self.most_output,
        };
        let ending = run.on(workspace, &mut session)?;
        let said = one_line(&String::from_utf8_lossy(&session.complaints), 400);
        Ok(match (ending.fault(), ending.report.breach) {
            (Some(cause), _) => bail!("{}", cause.describe()),
            (_, Some(_)) => Err(describe_end(&ending.report, &ending.limits)),
            _ if ending.status.success() => Ok(said),
            _ if said.is_empty() => Err(format!("exit status {}", ending.status.code())),
            _ => Err(said),
        })
    }
}
