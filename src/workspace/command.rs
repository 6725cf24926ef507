//! Runs one command in a workspace, and finds out from outside how it ended.

use std::ffi::OsString;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::handle::Handle;
use super::name::Name;
use crate::sandbox::{
    Channel, Command, Errand, Input, Interference, Limit, Limits, Report, Session, Standing, Status, host,
};

/// A command that is this far past its deadline is cut off, without waiting to hear of its end.
const GRACE: Duration = Duration::from_secs(1);

pub struct Exec<'a> {
    pub command: Command,
    pub input: Input<'a>,
    /// In seconds.
    pub timeout: Option<f64>,
    pub most_output: u64,
}

/// How a command ended, as a sandbox of its own would have reported it.
pub struct Completion {
    pub status: Status,
    pub report: Report,
    pub limits: Limits,
}

/// The counters from before a command, which tell afterwards what happened while it ran.
struct Baseline {
    standing: Standing,
    host_oom_kills: u64,
}

impl Exec<'_> {
    /// Runs the command. If it is stopped, all that it started is killed. What it leaves when it ends by itself lives on.
    pub fn run(self, workspace: &impl Handle, session: &mut impl Session) -> Result<Completion> {
        let baseline = Baseline {
            standing: workspace.standing(false)?,
            host_oom_kills: host::oom_kills(),
        };
        let socket = workspace.connect()?;
        let timeout = self.timeout.map(Duration::from_secs_f64);
        // This thread may be stuck at the deadline, writing to a reader that does not read.
        let watchdog = timeout
            .map(|timeout| shut_down_after(&socket, timeout + GRACE))
            .transpose()?;
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        let mut channel = Channel::new(socket, self.most_output, deadline);
        let exit = channel.exec(&self.command, self.input, session);
        drop(watchdog);
        let status = match exit {
            Ok(exit) => exit.status,
            Err(error) => {
                channel.abandon();
                return Err(error);
            }
        };

        let mut limits = workspace.info().limits;
        limits.output = self.most_output;
        let mut report = Report::default();
        if status == Status::Stopped {
            if channel.printed_too_much() {
                report.exceeded_limit = Some(Limit::Output);
            } else if let Some(timeout) = self.timeout
                && channel.is_overdue()
            {
                report.exceeded_limit = Some(Limit::Timeout);
                limits.timeout = timeout;
            }
            channel.abandon();
        }
        if !status.success() && report.exceeded_limit.is_none() {
            report = explain_failure(workspace, status, &baseline)?;
        }
        tracing::debug!(status = status.code(), "a command in a workspace has ended");
        Ok(Completion { status, report, limits })
    }
}

/// Shuts `socket` down after `delay`, unless the returned value has been dropped by then.
fn shut_down_after(socket: &UnixStream, delay: Duration) -> io::Result<mpsc::Sender<()>> {
    let socket = socket.try_clone()?;
    let (guard, dropped) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        if dropped.recv_timeout(delay) == Err(RecvTimeoutError::Timeout) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    })?;
    Ok(guard)
}

/// Returns a report of the workspace's limit or the host's fault that made a command fail, if one did.
fn explain_failure(workspace: &impl Handle, status: Status, baseline: &Baseline) -> Result<Report> {
    let mut report = Report::default();
    let now = match workspace.standing(true) {
        Ok(Standing::Alive(now)) => now,
        Ok(Standing::Ended(last_report)) => return Ok(last_report),
        Err(error) if status == Status::Stopped => return Err(error),
        // The command has a status of its own, whatever has become of the workspace since.
        Err(_) => return Ok(report),
    };
    if let Standing::Alive(before) = &baseline.standing
        && before.count < now.count
    {
        report.exceeded_limit = now.last;
    } else if status.code() == 128 + libc::SIGKILL && host::oom_kills() > baseline.host_oom_kills {
        report.interference = Some(Interference::HostOutOfMemory);
    }
    Ok(report)
}

impl Completion {
    /// Returns what the host did to make the command fail, if it did.
    pub fn host_fault(&self) -> Option<Interference> {
        if self.status.success() || self.report.exceeded_limit.is_some() {
            return None;
        }
        self.report.interference
    }
}

/// Says why a command or a workspace was stopped.
pub(super) fn describe_end(report: &Report, limits: &Limits) -> String {
    match report.exceeded_limit {
        Some(limit) => format!("it {}", limit.describe(limits)),
        None => report
            .interference
            .unwrap_or(Interference::Killed)
            .describe()
            .to_owned(),
    }
}

/// Sends `signal` to every process that commands have started. After SIGKILL, it waits until they are dead.
pub fn signal_all(workspace: &impl Handle, signal: i32) -> Result<()> {
    workspace.errand(Errand::SignalAll { signal }, 0, &mut io::sink())
}

/// Returns the words that start bash, or sh where there is none.
pub fn default_shell() -> Vec<OsString> {
    let script = "command -v bash > /dev/null && exec bash; exec sh";
    ["/bin/sh", "-c", script].map(OsString::from).into()
}

/// Returns the words of a bash that runs `line` with the variables, functions, options and directory of session `name`.
pub fn in_session(name: &Name, line: OsString) -> Vec<OsString> {
    let state_file = format!("/tmp/.proofbox-session-{name}");
    let bash = ["bash", "-c", include_str!("session.sh"), "bash", &state_file];
    bash.into_iter().map(OsString::from).chain([line]).collect()
}
