//! The background process that keeps one workspace alive between commands.
//!
//! It reads a [`StartRequest`] from its standard input, and writes one [`Startup`] line to its standard output.

use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::handle::Handle;
use super::local::Workspace;
use super::patch::patch;
use super::protocol::Refusal;
use super::registry::{ENDED_FORMAT, Ended, Registry};
use super::requests::{End, Server};
use super::spec::StartRequest;
use crate::base::notice;
use crate::store::Store;

/// The arguments that lead this program to [`main`].
const SUBCOMMAND: [&str; 2] = ["workspace", "host"];

#[derive(Serialize, Deserialize)]
enum Startup {
    Ready,
    Failed(Refusal),
}

/// Starts a host process, and waits until its workspace is ready.
pub fn spawn(store: &Store, request: &StartRequest) -> Result<()> {
    // The host must not hold our own standard error open, since a caller may be reading that to its end.
    let mut stderr = std::fs::File::from(memfd_create("stderr", MemfdFlags::CLOEXEC)?);
    let mut child = std::process::Command::new("/proc/self/exe")
        .arg0("proofbox")
        .args(SUBCOMMAND)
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
    let startup =
        serde_json::from_str(&line).unwrap_or_else(|_| Startup::Failed(anyhow!("the workspace's process died").into()));

    stderr.rewind()?;
    for message in io::read_to_string(stderr)?.lines() {
        notice::say(message.strip_prefix("proofbox: ").unwrap_or(message));
    }
    if let Startup::Failed(why) = startup {
        child.wait()?;
        return Err(why.into_error());
    }
    // A caller that lives long would otherwise gather zombies.
    let _ = std::thread::Builder::new().spawn(move || child.wait());
    Ok(())
}

/// Runs the host process until its workspace ends.
pub fn main(store: &Store) -> Result<()> {
    rustix::process::setsid()?;
    let request: StartRequest = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let registry = Registry::open(store)?;
    if let Some(owner) = request.owner {
        owner.follow()?;
    }
    let listener = match registry.register(&request.name) {
        Ok(listener) => listener,
        Err(error) => return report(&Startup::Failed(error.into())),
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
        Err(error) => return report(&Startup::Failed(error.into())),
    };
    let server = Server::new(store, registry, &workspace, request)?;
    // This fails if whoever started us has gone. Then nobody knows our name, and we end too.
    report(&Startup::Ready)?;
    registry.remove_stale_files();
    if let End::ByItself { reason } = server.serve(listener)? {
        let ended = Ended {
            format: ENDED_FORMAT,
            instance_id: workspace.info().instance_id.clone(),
            reason,
            patch: patch(&workspace, None).ok(),
        };
        registry.save_ended(&request.name, &ended)?;
    }
    Ok(())
}
