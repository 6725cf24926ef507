//! A container that exists: finding it, and what can be done to it.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use super::error::{DockerError, daemon_error};
use super::record::{PAUSED_LABEL, Record, SHORT_ID, workspace_name};
use crate::base::{cancel, notice};
use crate::rootfs::{Built, Settings};
use crate::sandbox::{Limit, Limits, Status};
use crate::workspace::{
    Handle, Name, NotRunning, Registry, RemoteWorkspace, SessionControl, SessionEnd, SessionOutput, SessionRead,
    signal_all,
};

/// How long one request waits for output or for the end.
const LONG_WAIT: Duration = Duration::from_secs(3600);
/// How long a container that removes itself gets to do so, while its last output is being read.
const REMOVAL_TIME: Duration = Duration::from_secs(2);
/// How long a command gets to die of SIGKILL before the workspace is asked to kill everything.
const KILL_TIME: Duration = Duration::from_secs(2);

pub struct Container<'a> {
    registry: &'a Registry,
    pub workspace: RemoteWorkspace<'a>,
    pub record: Record,
    /// The state at the time when the container was found.
    pub state: State,
}

pub enum State {
    Running,
    Paused,
    Exited(End),
}

#[derive(Clone)]
pub struct End {
    pub code: u8,
    pub at: SystemTime,
    pub is_out_of_memory: bool,
    /// The limit or the fault of the host that ended the command, if one did.
    pub reason: Option<String>,
}

impl State {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Exited(_) => "exited",
        }
    }

    pub fn end(&self) -> Option<&End> {
        match self {
            Self::Exited(end) => Some(end),
            _ => None,
        }
    }
}

impl From<SessionEnd> for End {
    fn from(end: SessionEnd) -> Self {
        let limit = end.report.exceeded_limit;
        let status = if limit.is_some() { Status::Stopped } else { end.status };
        let host_fault = end.report.interference.map(|cause| cause.describe().to_owned());
        let broken_limit = limit.map(|limit| format!("the container {}", limit.describe(&end.limits)));
        Self {
            code: status.code() as u8,
            at: end.at,
            is_out_of_memory: limit == Some(Limit::Memory),
            reason: broken_limit.or(host_fault),
        }
    }
}

impl End {
    /// Returns the end of a container that has been removed while it ran.
    pub fn of_removal() -> Self {
        Self {
            code: Status::Stopped.code() as u8,
            at: SystemTime::now(),
            is_out_of_memory: false,
            reason: None,
        }
    }
}

/// Returns the name of the session that runs a container's command.
pub(super) fn main_session() -> Name {
    "main".parse().expect("it is a valid name")
}

/// Turns the error of a workspace that has gone into `None`.
fn unless_gone<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is::<NotRunning>() => Ok(None),
        other => other.map(Some),
    }
}

impl<'a> Container<'a> {
    /// Returns the container in the workspace `name`, if there is one.
    pub(super) fn in_workspace(registry: &'a Registry, name: &Name) -> Result<Option<Self>> {
        let Some(workspace) = unless_gone(registry.find(name))? else {
            return Ok(None);
        };
        let labels = &workspace.info().labels;
        // A fork of a container's workspace may have its labels, and is still no container.
        let record = Record::from_labels(labels)?.filter(|record| workspace_name(&record.name) == *name);
        let (Some(record), Some(sessions)) = (record, unless_gone(workspace.sessions())?) else {
            return Ok(None);
        };
        let main = sessions.into_iter().find(|session| session.name == main_session());
        let state = match main.and_then(|main| main.end) {
            Some(end) => State::Exited(end.into()),
            None if labels.contains_key(PAUSED_LABEL) => State::Paused,
            None => State::Running,
        };
        Ok(Some(Self {
            registry,
            workspace,
            record,
            state,
        }))
    }

    /// Returns this user's containers on this node, the newest first.
    pub fn all(registry: &'a Registry) -> Result<Vec<Self>> {
        let mut containers = Vec::new();
        for name in registry.names()? {
            match Self::in_workspace(registry, &name) {
                Ok(container) => containers.extend(container),
                Err(error) => notice::say(format!("{error:#}")),
            }
        }
        containers.sort_by_key(|container| std::cmp::Reverse(container.record.created));
        Ok(containers)
    }

    /// Returns the container that has this name, or whose id begins so.
    pub fn find(registry: &'a Registry, word: &str) -> Result<Option<Self>> {
        let name = workspace_name(word.strip_prefix('/').unwrap_or(word));
        if let Some(container) = Self::in_workspace(registry, &name)? {
            return Ok(Some(container));
        }
        if word.is_empty() || !word.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        let mut candidates = match word.get(..SHORT_ID).map(str::parse) {
            Some(Ok(name)) => Vec::from_iter(Self::in_workspace(registry, &name)?),
            _ => Self::all(registry)?,
        };
        candidates.retain(|container| container.record.id.starts_with(word));
        if candidates.len() > 1 {
            return Err(daemon_error!("multiple IDs found with provided prefix: {word}"));
        }
        Ok(candidates.pop())
    }

    pub fn get(registry: &'a Registry, word: &str) -> Result<Self> {
        Self::find(registry, word)?.ok_or_else(|| DockerError::NoSuchContainer(word.to_owned()).into())
    }

    pub fn limits(&self) -> Limits {
        self.workspace.info().limits
    }

    /// Returns the image's settings as the flags have changed them, with the values of the variables.
    pub fn settings(&self) -> Settings {
        let environment = &self.workspace.info().environment;
        let with_value = |name: &String| {
            let (_, value) = environment.iter().rfind(|(own, _)| own == name.as_str())?;
            Some((name.clone(), value.to_string_lossy().into_owned()))
        };
        Settings {
            environment: self.record.variables.iter().filter_map(with_value).collect(),
            ..self.record.settings.clone()
        }
    }

    /// Returns each published port, and its number on the host.
    pub fn ports(&self) -> Vec<(u16, u16)> {
        if self.state.end().is_some() {
            return Vec::new();
        }
        let published = self.workspace.description.isolation.published.iter();
        let mut ports: Vec<_> = published.map(|it| (it.port, it.host_port)).collect();
        ports.sort();
        ports
    }

    fn check_has_not_ended(&self) -> Result<()> {
        if self.state.end().is_some() {
            return Err(DockerError::NotRunning(self.record.id.clone()).into());
        }
        Ok(())
    }

    /// Fails unless a command can be started in it.
    pub fn check_is_running(&self) -> Result<()> {
        if let State::Paused = self.state {
            let name = &self.record.name;
            return Err(daemon_error!(
                "Container {name} is paused, unpause the container before exec"
            ));
        }
        self.check_has_not_ended()
    }

    /// Returns the command's output from the offset `from`, or from where the last read without one stopped.
    /// With `waits`, it waits until there is some. Returns `None` if the container has been removed.
    pub fn read(&self, from: Option<u64>, waits: bool) -> Result<Option<SessionOutput>> {
        self.read_within(from, if waits { LONG_WAIT } else { Duration::ZERO })
    }

    fn read_within(&self, from: Option<u64>, wait: Duration) -> Result<Option<SessionOutput>> {
        let read = SessionRead {
            from,
            wait,
            until: None,
        };
        unless_gone(self.workspace.read_session(&main_session(), read))
    }

    pub fn send(&self, input: &[u8]) -> Result<()> {
        self.workspace.send_to_session(&main_session(), input)
    }

    pub fn control(&self, control: SessionControl) -> Result<()> {
        unless_gone(self.workspace.control_session(&main_session(), control)).map(drop)
    }

    /// Waits until the command ends, or for `limit` if there is one.
    pub fn wait(&self, limit: Option<Duration>) -> Result<Option<End>> {
        let began = Instant::now();
        loop {
            let time_left = limit.map_or(LONG_WAIT, |limit| limit.saturating_sub(began.elapsed()));
            let Some(output) = self.read_within(Some(u64::MAX), time_left)? else {
                return Ok(Some(End::of_removal()));
            };
            if output.end.is_some() || time_left.is_zero() {
                return Ok(output.end.map(End::from));
            }
        }
    }

    /// Sends the command a signal. After SIGKILL, it waits until the container has ended.
    pub fn kill(&self, signal: i32) -> Result<()> {
        self.check_has_not_ended()?;
        self.control(SessionControl::Signal(signal))?;
        if signal != libc::SIGKILL {
            return Ok(());
        }
        while self.wait(Some(KILL_TIME))?.is_none() {
            unless_gone(signal_all(&self.workspace, libc::SIGKILL))?;
        }
        self.finish_removal()
    }

    /// Sends the command `signal`, and kills it if it has not ended within `limit`.
    pub fn stop(&self, signal: i32, limit: Option<Duration>) -> Result<()> {
        if self.state.end().is_some() {
            return Ok(());
        }
        self.control(SessionControl::Signal(signal))?;
        if let State::Paused = self.state {
            unless_gone(self.unpause())?;
        }
        match self.wait(limit)? {
            Some(_) => self.finish_removal(),
            None => self.kill(libc::SIGKILL),
        }
    }

    /// Makes sure that a container with `--rm` that has ended is gone, so that its name can be used again.
    fn finish_removal(&self) -> Result<()> {
        if !self.record.removes_itself {
            return Ok(());
        }
        let began = Instant::now();
        while Self::find(self.registry, &self.record.id)?.is_some() {
            if began.elapsed() > REMOVAL_TIME {
                return self.remove();
            }
            cancel::check()?;
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Kills its processes and removes its files.
    pub fn remove(&self) -> Result<()> {
        // It may be gone already, and its name may be another container's by now.
        if Self::find(self.registry, &self.record.id)?.is_some() {
            self.registry.stop(&workspace_name(&self.record.name))?;
        }
        Ok(())
    }

    pub fn pause(&self) -> Result<()> {
        self.check_has_not_ended()?;
        if let State::Paused = self.state {
            return Err(daemon_error!("container {} is already paused", self.record.id));
        }
        self.set_paused(true)
    }

    pub fn unpause(&self) -> Result<()> {
        let State::Paused = self.state else {
            return Err(daemon_error!("Container {} is not paused", self.record.id));
        };
        self.set_paused(false)
    }

    fn set_paused(&self, is_paused: bool) -> Result<()> {
        signal_all(&self.workspace, if is_paused { libc::SIGSTOP } else { libc::SIGCONT })?;
        self.workspace.set_label(PAUSED_LABEL, is_paused.then_some(""))
    }

    /// Puts the container's files into the store. With `pauses`, its processes stand still meanwhile.
    pub fn commit(&self, pauses: bool) -> Result<Built> {
        let pauses = pauses && matches!(self.state, State::Running);
        if pauses {
            self.set_paused(true)?;
        }
        let snapshot = self.workspace.snapshot();
        if pauses {
            self.set_paused(false)?;
        }
        Ok(Built::image(snapshot?.layers, self.settings()))
    }
}
