//! The background process that keeps one workspace alive between commands.
//!
//! It reads a [`StartRequest`] from its standard input, and writes one [`Startup`] line to its standard output.

use std::io::{self, BufRead, BufReader, Seek, Write};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::command::describe_end;
use super::handle::Handle;
use super::local::Workspace;
use super::name::Name;
use super::patch::patch;
use super::registry::{Description, Ended, FORMAT, Registry, Request};
use super::spec::WorkspaceSpec;
use crate::base::units::show_duration;
use crate::base::{cancel, notice};
use crate::sandbox::{self, Standing};
use crate::store::Store;

/// A caller that connects and says nothing holds up the others for no longer than this.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct StartRequest {
    pub name: Name,
    pub spec: WorkspaceSpec,
    pub expires_after: Duration,
}

#[derive(Serialize, Deserialize)]
enum Startup {
    Ready,
    Failed(String),
}

/// Starts a host process, and waits until its workspace is ready. `subcommand` must lead this program to [`main`].
pub fn spawn(store: &Store, request: &StartRequest, subcommand: &[&str]) -> Result<()> {
    // The host must not hold our own standard error open, since a caller may be reading that to its end.
    let mut stderr = std::fs::File::from(memfd_create("stderr", MemfdFlags::CLOEXEC)?);
    let mut child = std::process::Command::new("/proc/self/exe")
        .arg0("proofbox")
        .args(subcommand)
        .arg(request.name.to_string())
        .envs(["PROOFBOX_STORE", "PROOFBOX_SCRATCH"].into_iter().zip(store.places()))
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(stderr.try_clone()?)
        .spawn()
        .context("cannot start the workspace's process")?;
    // If the host has died, that shows below.
    let _ = child.stdin.take().unwrap().write_all(&serde_json::to_vec(request)?);
    let mut line = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line)?;
    let startup = serde_json::from_str(&line).unwrap_or(Startup::Failed("the workspace's process died".into()));

    stderr.rewind()?;
    for message in io::read_to_string(stderr)?.lines() {
        notice::say(message.strip_prefix("proofbox: ").unwrap_or(message));
    }
    if let Startup::Failed(why) = startup {
        child.wait()?;
        bail!("{why}");
    }
    Ok(())
}

/// Runs the host process until its workspace ends.
pub fn main(store: &Store) -> Result<()> {
    rustix::process::setsid()?;
    let request: StartRequest = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let registry = Registry::open(store)?;
    registry.remove_stale_files();
    let listener = match registry.register(&request.name) {
        Ok(listener) => listener,
        Err(error) => return report(&Startup::Failed(format!("{error:#}"))),
    };
    let hosted = host(store, &registry, &listener, &request);
    registry.unregister(&request.name);
    hosted
}

fn report(startup: &Startup) -> Result<()> {
    let line = serde_json::to_string(startup)? + "\n";
    Ok(io::stdout().write_all(line.as_bytes())?)
}

fn host(store: &Store, registry: &Registry, listener: &UnixListener, request: &StartRequest) -> Result<()> {
    let workspace = match Workspace::open(store, &request.spec) {
        Ok(workspace) => workspace,
        Err(error) => return report(&Startup::Failed(format!("{error:#}"))),
    };
    // This fails if whoever started us has gone. Then nobody knows our name, and we end too.
    report(&Startup::Ready)?;
    let server = Server {
        workspace: &workspace,
        started_at: Instant::now(),
        expires_after: request.expires_after,
    };
    if let End::ByItself { reason } = server.serve(listener)? {
        let ended = Ended {
            format: FORMAT,
            instance_id: workspace.info().instance_id.clone(),
            reason,
            patch: patch(&workspace, None).ok(),
        };
        registry.save_ended(&request.name, &ended)?;
    }
    Ok(())
}

enum End {
    OnRequest,
    ByItself { reason: String },
}

struct Server<'a> {
    workspace: &'a Workspace,
    started_at: Instant,
    expires_after: Duration,
}

impl Server<'_> {
    /// Answers requests until the workspace is stopped, expires or dies.
    fn serve(&self, listener: &UnixListener) -> Result<End> {
        let sandbox = &self.workspace.sandbox;
        loop {
            let Some(time_left) = self.expires_after.checked_sub(sandbox.idle_for()) else {
                let reason = format!("it was idle for {} (--expire)", show_duration(self.expires_after));
                return Ok(End::ByItself { reason });
            };
            let fds = [listener.as_fd(), sandbox.end_fd(), cancel::fd()];
            let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = rustix::event::poll(&mut fds, Some(&time_left.try_into()?));
            let [has_caller, has_ended, _] = fds.map(|fd| !fd.revents().is_empty());
            cancel::check()?;
            if has_ended && let Standing::Ended(report) = sandbox.standing(true) {
                let reason = describe_end(&report, &self.workspace.info().limits);
                return Ok(End::ByItself { reason });
            }
            if has_caller
                && let Ok((socket, _)) = listener.accept()
                && self.handle(socket).is_break()
            {
                return Ok(End::OnRequest);
            }
        }
    }

    fn handle(&self, socket: UnixStream) -> ControlFlow<()> {
        let received = socket
            .set_read_timeout(Some(REQUEST_TIMEOUT))
            .and_then(|()| sandbox::receive(&socket));
        let Ok(Some((request, _))) = received else {
            return ControlFlow::Continue(());
        };
        match request {
            Request::Describe => answer(&socket, &self.describe()),
            Request::Attach => {
                answer(&socket, &());
                self.workspace.sandbox.attach(socket);
            }
            Request::Standing { checks_now } => answer(&socket, &self.workspace.sandbox.standing(checks_now)),
            Request::Stop => {
                // The kernel closes the socket when this process ends, which tells the caller that all is gone.
                let _ = socket.into_raw_fd();
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }

    fn describe(&self) -> Description {
        Description {
            info: self.workspace.info().clone(),
            isolation: self.workspace.isolation.clone(),
            pid: std::process::id(),
            age: self.started_at.elapsed(),
            idle_for: self.workspace.sandbox.idle_for(),
            expires_after: self.expires_after,
        }
    }
}

fn answer(socket: &UnixStream, message: &impl Serialize) {
    // A caller that has gone needs no answer.
    let _ = sandbox::send(socket, &FORMAT, &serde_json::to_vec(message).unwrap_or_default());
}
