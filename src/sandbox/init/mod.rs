//! Pid 1 of a sandbox: confines itself, then serves the supervisor's requests and reaps orphans.
//!
//! Init never starts a thread, which is what makes its forks safe.

mod accounts;
mod confine;
mod errands;
mod identity;
mod launcher;
pub mod mounts;
mod reaper;
mod relay;
mod seccomp;
mod shared;
mod streams;
pub mod trampoline;

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::identity::Identities;
use self::launcher::Launcher;
use self::reaper::Reaper;
use self::relay::Relay;
use crate::sandbox::diagnose::{During, SetupError};
use crate::sandbox::observer::Observer;
use crate::sandbox::plan::Plan;
use crate::sandbox::process;
use crate::sandbox::sys::{self, Watch};
use crate::sandbox::wait_flag::WaitFlag;
use crate::sandbox::wire::{self, CHUNK, ChunkReader, ChunkWriter, FromInit, ToInit};
use crate::tree::{self, Times, Unpack};

/// What the keeper hands to the fork that becomes init.
pub struct Inheritance<'a> {
    pub plan: &'a Plan,
    /// The files through which init joins the job's cgroups.
    pub procs_files: &'a [File],
    pub keeper: UnixStream,
    pub supervisor: UnixStream,
    /// Becomes standard error, if logging is on.
    pub log: Option<UnixStream>,
    pub wait_flag: WaitFlag,
    pub observer: Observer,
}

/// What init tells the keeper once it is confined.
#[derive(Serialize, Deserialize)]
pub struct Confined {
    /// The descriptor at which the filter holds calls such as `setuid` follows.
    pub has_set_id_listener: bool,
}

/// Runs init, and returns its exit status. Call it only in a fork that then exits without dropping anything.
pub fn main(inheritance: &Inheritance) -> i32 {
    let _span = tracing::error_span!("init").entered();
    let served = match set_up(inheritance) {
        Ok((launcher, set_id_listener)) => serve(inheritance, &launcher, set_id_listener),
        Err(error) => wire::send(&inheritance.keeper, &Err::<Confined, _>(error), &[]),
    };
    if let Err(error) = &served {
        tracing::debug!(%error, "exiting");
    }
    served.is_err().into()
}

fn set_up(inheritance: &Inheritance) -> Result<(Launcher, Option<OwnedFd>), SetupError> {
    for mut file in inheritance.procs_files {
        file.write_all(b"0").doing("join the job's cgroup")?;
    }
    let redirected = match &inheritance.log {
        Some(log) => rustix::stdio::dup2_stderr(log),
        // The keeper has made this /dev/null.
        None => rustix::stdio::dup2_stderr(io::stdin()),
    };
    redirected.doing("let go of the host's terminal")?;
    let sockets = [inheritance.keeper.as_fd(), inheritance.supervisor.as_fd()];
    // SAFETY: the other descriptors belong to the keeper's code, to which this fork never returns.
    unsafe { process::close_all_except(&sockets) }.doing("close inherited files")?;
    let identities = Identities::new(inheritance.plan).doing("get random bytes")?;
    let (trampoline, set_id_listener) = confine::confine(inheritance.plan, &inheritance.keeper, identities.password())?;
    Ok((
        Launcher::new(trampoline, identities, inheritance.observer),
        set_id_listener,
    ))
}

fn serve(inheritance: &Inheritance, launcher: &Launcher, set_id_listener: Option<OwnedFd>) -> io::Result<()> {
    let supervisor = &inheritance.supervisor;
    let mut reaper = Reaper::new()?;
    let confined = Confined {
        has_set_id_listener: set_id_listener.is_some(),
    };
    wire::send(&inheritance.keeper, &Ok::<_, SetupError>(confined), &[])?;
    if let Some(listener) = set_id_listener {
        sys::send_fd(&inheritance.keeper, listener.as_fd())?;
    }
    while let Some(request) = next_request(supervisor, &mut reaper)? {
        let outcome = match request {
            ToInit::Exec { command, has_input } => match launcher.start(&command, has_input) {
                Ok(child) => {
                    Relay::new(child, supervisor, Some(inheritance.wait_flag)).run(&mut reaper)?;
                    continue;
                }
                Err(error) => Err(error),
            },
            ToInit::Share { ports } => match shared::listen(&ports) {
                Ok(listeners) => {
                    wire::send(supervisor, &FromInit::Done(Ok(())), &[])?;
                    return shared::serve(supervisor, &inheritance.keeper, launcher, reaper, &listeners);
                }
                Err(error) => Err(error),
            },
            ToInit::Match { directory, pattern } => send_matches(supervisor, directory, &pattern),
            ToInit::KillOthers => {
                reaper::kill_all_others();
                Ok(())
            }
            ToInit::PrepareForUser { user, directory } => launcher
                .prepare_for_user(&user, &directory)
                .and_then(|uid| wire::send(supervisor, &FromInit::Chunk, &serde_json::to_vec(&uid)?)),
            ToInit::Import => import(supervisor),
            ToInit::Export { directory, path, times } => export(supervisor, &directory, &path, times),
            // This was meant for a command that ended before it arrived.
            _ => continue,
        };
        let outcome = outcome.map_err(|error| error.to_string());
        wire::send(supervisor, &FromInit::Done(outcome), &[])?;
    }
    Ok(())
}

/// Reaps orphans until the supervisor asks for something. Returns `None` once the supervisor is gone.
fn next_request(supervisor: &UnixStream, reaper: &mut Reaper) -> io::Result<Option<ToInit>> {
    loop {
        let mut watched = vec![Watch::readable(supervisor.as_fd())];
        watched.extend(reaper.watched());
        let has_request = sys::poll(&watched, None)?[0];
        reaper.reap();
        if has_request {
            return Ok(wire::receive(supervisor)?.map(|(request, _)| request));
        }
    }
}

fn import(supervisor: &UnixStream) -> io::Result<()> {
    let mut archive = ChunkReader::new(|| match wire::receive(supervisor)? {
        Some((ToInit::Chunk, bytes)) => Ok(bytes),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    });
    let unpacked =
        tree::open_root(Path::new("/")).and_then(|root| tree::unpack(archive.by_ref(), root, &Unpack::default()));
    // The rest is read even after a failure, so that it is not taken for requests.
    io::copy(&mut archive, &mut io::sink())?;
    unpacked
}

fn send_matches(supervisor: &UnixStream, directory: PathBuf, pattern: &Path) -> io::Result<()> {
    reaper::kill_all_others();
    let mut out = BufWriter::with_capacity(CHUNK, ChunkWriter(supervisor, FromInit::Chunk));
    for path in tree::matching(&tree::Node::root(&[directory])?, pattern)? {
        out.write_all(path.as_os_str().as_encoded_bytes())?;
        out.write_all(b"\0")?;
    }
    out.flush()
}

fn export(supervisor: &UnixStream, directory: &Path, path: &Path, times: Times) -> io::Result<()> {
    // Nothing may swap a file for a link or a FIFO while it is being read.
    reaper::kill_all_others();
    let root = tree::open_root(Path::new("/"))?;
    let directory = tree::descend(root, &tree::confined(directory)?, false, None)?;
    let mut out = BufWriter::with_capacity(CHUNK, ChunkWriter(supervisor, FromInit::Chunk));
    tree::pack(directory, path, times, &mut out)?;
    out.flush()
}
