//! The process in which a workspace lives between commands: starting one, and being one.

use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};

use super::command::describe_end;
use super::remote::{Description, FORMAT, Remains, Request};
use super::{Blueprint, Folder, Name, Workspace, patch};
use crate::base::units::show_duration;
use crate::base::{cancel, notice};
use crate::sandbox::{self, Standing};
use crate::store::Store;

/// A caller that connects and says nothing holds up the others for no longer than this.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub name: Name,
    pub blueprint: Blueprint,
    pub expires_after: Duration,
}

/// Returns once the workspace answers. `subcommand` must lead this program to [`main`].
pub fn spawn(store: &Store, order: &Order, subcommand: &[&str]) -> Result<()> {
    // Not our own standard error, which a caller may be reading to its end.
    let mut said = std::fs::File::from(rustix::fs::memfd_create("said", rustix::fs::MemfdFlags::CLOEXEC)?);
    let mut child = std::process::Command::new("/proc/self/exe")
        .arg0("proofbox")
        .args(subcommand)
        .arg(order.name.to_string())
        .envs(["PROOFBOX_STORE", "PROOFBOX_SCRATCH"].into_iter().zip(store.places()))
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(said.try_clone()?)
        .spawn()
        .context("cannot start the workspace's process")?;
    let _ = child.stdin.take().unwrap().write_all(&serde_json::to_vec(order)?);
    let answered = child.stdout.take().unwrap().read_exact(&mut [0]);
    if answered.is_err() {
        child.wait()?;
    }
    said.rewind()?;
    let said = io::read_to_string(said)?.replace("proofbox: ", "");
    let (notices, error) = said
        .split_once("error: ")
        .unwrap_or((&said, "the workspace's process died"));
    notices.lines().for_each(notice::say);
    if answered.is_err() {
        bail!("{}", error.trim())
    } else {
        Ok(())
    }
}

pub fn main(store: &Store) -> Result<()> {
    rustix::process::setsid()?;
    let Order {
        name,
        blueprint,
        expires_after,
    } = serde_json::from_slice(io::read_to_string(io::stdin())?.as_bytes())?;
    let folder = Folder::of(store)?;
    folder.tidy();
    let listener = folder.claim(&name)?;
    let live = || {
        let workspace = Workspace::open(store, &blueprint)?;
        // If whoever started us has gone, nobody knows our name.
        rustix::io::write(io::stdout(), b"\n")?;
        let Some(reason) = serve(&listener, &workspace, expires_after)? else {
            return Ok(());
        };
        let patch = patch(&workspace, None).ok();
        folder.leave(
            &name,
            &Remains {
                format: FORMAT,
                instance_id: blueprint.about.instance_id.clone(),
                reason,
                patch,
            },
        )
    };
    let lived = live();
    folder.release(&name);
    lived
}

/// Says why the workspace has ended, unless it was told to.
fn serve(listener: &UnixListener, workspace: &Workspace, expires_after: Duration) -> Result<Option<String>> {
    let (began, shared) = (Instant::now(), &workspace.shared);
    loop {
        let Some(left) = expires_after.checked_sub(shared.idle_for()) else {
            return Ok(Some(format!(
                "it was idle for {} (--expire)",
                show_duration(expires_after)
            )));
        };
        let fds = [listener.as_fd(), shared.end_fd(), cancel::fd()];
        let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let _ = rustix::event::poll(&mut fds, Some(&left.try_into()?));
        let [is_called, has_ended, _] = fds.map(|fd| !fd.revents().is_empty());
        cancel::check()?;
        if has_ended && let Standing::Ended(report) = shared.standing(true) {
            return Ok(Some(describe_end(&report, &workspace.about.limits)));
        }
        let Some(Ok((socket, _))) = is_called.then(|| listener.accept()) else {
            continue;
        };
        let request = socket
            .set_read_timeout(Some(PATIENCE))
            .and_then(|()| sandbox::receive(&socket));
        match request.ok().flatten() {
            Some((Request::Describe, _)) => {
                let (about, pid, idle_for) = (workspace.about.clone(), std::process::id(), shared.idle_for());
                let isolation = workspace.isolation.clone();
                answer(
                    &socket,
                    &Description {
                        about,
                        isolation,
                        pid,
                        age: began.elapsed(),
                        idle_for,
                        expires_after,
                    },
                );
            }
            Some((Request::Attach, _)) => {
                answer(&socket, &());
                shared.attach(socket);
            }
            Some((Request::Standing { looks_first }, _)) => answer(&socket, &shared.standing(looks_first)),
            Some((Request::Stop, _)) => {
                // Left for the kernel to close, which tells the caller that all is gone.
                let _ = socket.into_raw_fd();
                return Ok(None);
            }
            None => {}
        }
    }
}

/// A caller that has gone needs none.
fn answer(socket: &UnixStream, message: &impl Serialize) {
    let _ = sandbox::send(socket, &FORMAT, &serde_json::to_vec(message).unwrap_or_default());
}
