//! A workspace that lives in a process of its own.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use super::handle::Handle;
use super::host;
use super::name::Name;
use super::owner::Owner;
use super::protocol::{Description, Labels, Request};
use super::registry::Registry;
use super::session::{SessionControl, SessionOutput, SessionRead, SessionSpec, SessionState};
use super::spec::{Info, StartRequest, WorkspaceSpec};
use crate::rootfs::Built;
use crate::sandbox::{self, Allowed, Standing};
use crate::store::Store;

/// The most input that one request carries.
const MAX_INPUT: usize = 1 << 20;

pub struct RemoteWorkspace<'a> {
    registry: &'a Registry,
    name: Name,
    pub description: Description,
}

/// What is a fork's own. Without an owner or a time to expire after, it has its parent's.
pub struct ForkRequest {
    pub name: Name,
    pub labels: Labels,
    pub owner: Option<Owner>,
    pub expires_after: Option<Duration>,
}

impl SessionRead {
    /// By default, a read waits 30 seconds for a match of `until`, and otherwise not at all.
    pub fn new(from: Option<u64>, wait: Option<Duration>, until: Option<String>) -> Self {
        let default_wait = Duration::from_secs(if until.is_some() { 30 } else { 0 });
        let wait = wait.unwrap_or(default_wait);
        Self { from, wait, until }
    }
}

impl Registry {
    pub fn find(&self, name: &Name) -> Result<RemoteWorkspace<'_>> {
        let (description, _) = self.request(name, &Request::Describe, &[])?;
        Ok(RemoteWorkspace {
            registry: self,
            name: name.clone(),
            description,
        })
    }
}

impl RemoteWorkspace<'_> {
    pub fn name(&self) -> &Name {
        &self.name
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        Ok(self.registry.request(&self.name, request, &[])?.0)
    }

    /// Sets a label, or with no value removes it.
    pub fn set_label(&self, key: &str, value: Option<&str>) -> Result<()> {
        self.ask(&Request::SetLabel(key.to_owned(), value.map(str::to_owned)))
    }

    /// Replaces what its outbound network leads to. `None` allows all, and an empty list nothing.
    pub fn set_allowed(&self, allowed: Option<Vec<Allowed>>) -> Result<()> {
        self.ask(&Request::SetAllowed(allowed))
    }

    pub fn start_session(&self, spec: SessionSpec) -> Result<()> {
        self.ask(&Request::StartSession(Box::new(spec)))
    }

    pub fn read_session(&self, session: &Name, read: SessionRead) -> Result<SessionOutput> {
        let request = Request::ReadSession(session.clone(), read);
        let (output, mut socket) = self.registry.request(&self.name, &request, &[])?;
        let (_, chunks) = sandbox::receive::<u32>(&socket)?.context("the workspace ended while it answered")?;
        // The socket ends once the output is marked as read. Until then, another read would get it again.
        socket.read_to_end(&mut Vec::new())?;
        Ok(SessionOutput {
            chunks: postcard::from_bytes(&chunks)?,
            ..output
        })
    }

    pub fn send_to_session(&self, session: &Name, input: &[u8]) -> Result<()> {
        let request = Request::SendToSession(session.clone());
        for part in input.chunks(MAX_INPUT) {
            self.registry.request::<()>(&self.name, &request, part)?;
        }
        Ok(())
    }

    pub fn control_session(&self, session: &Name, control: SessionControl) -> Result<()> {
        self.ask(&Request::ControlSession(session.clone(), control))
    }

    /// Forgets a session. If it is running, this waits until all that it started is dead.
    pub fn remove_session(&self, session: &Name) -> Result<()> {
        self.ask(&Request::RemoveSession(session.clone()))
    }

    pub fn sessions(&self) -> Result<Vec<SessionState>> {
        self.ask(&Request::ListSessions)
    }

    /// Starts a workspace that has this one's files and settings, and none of its processes.
    pub fn fork(&self, store: &Store, fork: ForkRequest) -> Result<()> {
        let (mut spec, _holds_the_layers) = self
            .registry
            .request::<WorkspaceSpec>(&self.name, &Request::Fork, &[])?;
        spec.info.labels = fork.labels;
        let request = StartRequest {
            name: fork.name,
            spec,
            expires_after: fork.expires_after.unwrap_or(self.description.expires_after),
            owner: fork.owner.or(self.description.owner),
        };
        host::spawn(store, &request)
    }

    /// Puts the workspace's files into the store, as a root filesystem that has no name yet.
    ///
    /// That has the workspace's user and directory. Its variables are the image's alone, since others may be secrets.
    pub fn snapshot(&self) -> Result<Built> {
        let info = self.info();
        let mut settings = info.settings.clone();
        settings.directory = Some(info.start_directory().to_owned());
        settings.user = info.user.clone();
        Ok(Built::image(self.ask(&Request::Snapshot)?, settings))
    }
}

impl Handle for RemoteWorkspace<'_> {
    fn info(&self) -> &Info {
        &self.description.info
    }

    fn connect(&self) -> Result<UnixStream> {
        let ((), socket) = self.registry.request(&self.name, &Request::Attach, &[])?;
        Ok(socket)
    }

    fn standing(&self, checks_now: bool) -> Result<Standing> {
        self.ask(&Request::Standing { checks_now })
    }
}
