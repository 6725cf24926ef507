//! Finds the workspaces that live in processes of their own, and sends them requests.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::event::{PollFd, PollFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::fork_layer;
use super::name::Name;
use super::protocol::{FORMAT, Refusal, Request};
use crate::base::cancel;
use crate::base::error::bad_input;
use crate::base::text::replace_file;
use crate::sandbox;
use crate::store::Store;
use crate::tree;

/// The version of [`Ended`].
pub(super) const ENDED_FORMAT: u32 = 1;
const SOCKET_SUFFIX: &str = ".socket";
const ENDED_SUFFIX: &str = ".ended";
const KEEP_ENDED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

/// There is no such workspace, or it has ended.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotRunning(String);

/// What is kept for a week of a workspace that ended without being told to.
#[derive(Serialize, Deserialize)]
pub struct Ended {
    pub(super) format: u32,
    pub instance_id: Option<String>,
    pub reason: String,
    pub patch: Option<String>,
}

/// The folder that holds a socket for each workspace of this user and node.
pub struct Registry {
    path: PathBuf,
    /// A socket's address must be short, so it goes through this descriptor rather than `path`.
    folder: OwnedFd,
}

impl Registry {
    pub fn open(store: &Store) -> Result<Self> {
        let path = store.workspaces_directory()?;
        let folder = tree::open_root(&path)?;
        Ok(Self { path, folder })
    }

    fn socket_path(&self, name: &Name) -> String {
        format!("/proc/self/fd/{}/{name}{SOCKET_SUFFIX}", self.folder.as_raw_fd())
    }

    fn ended_path(&self, name: &Name) -> PathBuf {
        self.path.join(format!("{name}{ENDED_SUFFIX}"))
    }

    /// Returns the folder of the layers that forks share.
    pub(super) fn layers_folder(&self) -> PathBuf {
        self.path.join("layers")
    }

    fn connect(&self, name: &Name) -> io::Result<UnixStream> {
        UnixStream::connect(self.socket_path(name))
    }

    fn is_running(&self, name: &Name) -> bool {
        self.connect(name).is_ok()
    }

    /// Returns the chosen name or a random one, unless a running workspace has it.
    pub fn free_name(&self, chosen: Option<Name>) -> Result<Name> {
        let name = chosen.map_or_else(Name::random, Ok)?;
        self.check_is_free(&name)?;
        Ok(name)
    }

    pub fn check_is_free(&self, name: &Name) -> Result<()> {
        if self.is_running(name) {
            return Err(bad_input!(
                "there is a workspace {name} already; stop it, or choose another name"
            ));
        }
        Ok(())
    }

    /// Takes `name` for this process, and returns the socket on which its requests will come.
    pub(super) fn register(&self, name: &Name) -> Result<UnixListener> {
        // Where the file system has locks, two starts cannot both take a dead workspace's name.
        let lock = std::fs::File::open(&self.path)?;
        let _ = lock.lock();
        self.check_is_free(name)?;
        self.unregister(name);
        self.remove_ended(name);
        Ok(UnixListener::bind(self.socket_path(name))?)
    }

    pub(super) fn unregister(&self, name: &Name) {
        let _ = std::fs::remove_file(self.socket_path(name));
    }

    pub(super) fn save_ended(&self, name: &Name, ended: &Ended) -> Result<()> {
        Ok(replace_file(&self.ended_path(name), &serde_json::to_vec(ended)?)?)
    }

    pub fn ended(&self, name: &Name) -> Option<Ended> {
        serde_json::from_slice(&std::fs::read(self.ended_path(name)).ok()?).ok()
    }

    fn remove_ended(&self, name: &Name) {
        let _ = std::fs::remove_file(self.ended_path(name));
    }

    /// Removes the layers that killed forks have left, and the files of workspaces that ended or were killed long ago.
    pub fn remove_stale_files(&self) {
        fork_layer::remove_abandoned(&self.layers_folder());
        for entry in std::fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let modified = entry.metadata().and_then(|metadata| metadata.modified());
            let is_old = modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEEP_ENDED_FOR));
            let name = entry.file_name().to_str().and_then(name_of_socket);
            if is_old && !name.is_some_and(|name| self.is_running(&name)) {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }

    /// Returns the names of the running workspaces, in order.
    pub fn names(&self) -> Result<Vec<Name>> {
        let files = tree::names(&self.folder)?;
        let names = files.iter().filter_map(|file| name_of_socket(file.to_str().ok()?));
        Ok(names.filter(|name| self.is_running(name)).collect())
    }

    /// Ends a workspace, and waits until its processes and files are gone. Returns whether it was running.
    pub fn stop(&self, name: &Name) -> Result<bool> {
        let mut socket = self.connect(name);
        if let Ok(socket) = &mut socket
            && sandbox::send(&*socket, &Request::Stop, &[]).is_ok()
        {
            let _ = io::copy(socket, &mut io::sink());
        }
        self.remove_ended(name);
        Ok(socket.is_ok())
    }

    /// Sends a request with `bytes` in its frame. Returns the answer, and the socket that it came on.
    pub(super) fn request<T: DeserializeOwned>(
        &self,
        name: &Name,
        request: &Request,
        bytes: &[u8],
    ) -> Result<(T, UnixStream)> {
        let socket = self.connect(name).map_err(|_| self.not_running(name))?;
        sandbox::send(&socket, request, bytes).map_err(|_| self.not_running(name))?;
        wait_for_answer(&socket)?;
        match sandbox::receive::<u32>(&socket) {
            Ok(Some((FORMAT, json))) => {
                let answer: Result<T, Refusal> = serde_json::from_slice(&json)?;
                Ok((answer.map_err(Refusal::into_error)?, socket))
            }
            Ok(Some(_)) => {
                bail!("workspace {name} was started by another release of proofbox; use that one, or stop it")
            }
            Ok(None) | Err(_) => Err(self.not_running(name).into()),
        }
    }

    fn not_running(&self, name: &Name) -> NotRunning {
        NotRunning(match self.ended(name) {
            None => format!("there is no workspace {name}; `proofbox workspace list` shows those of this node"),
            Some(Ended {
                reason, patch: None, ..
            }) => format!("workspace {name} has ended: {reason}"),
            Some(Ended { reason, .. }) => {
                format!(
                    "workspace {name} has ended: {reason}; `proofbox workspace diff {name}` still gives its changes"
                )
            }
        })
    }
}

/// Waits until `socket` is readable. Fails on Ctrl-C, or if this thread's work is cancelled.
fn wait_for_answer(socket: &UnixStream) -> io::Result<()> {
    let wait = |wakers: [Option<BorrowedFd>; 2]| {
        let mut fds = vec![PollFd::new(socket, PollFlags::IN)];
        fds.extend(wakers.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)));
        let _ = rustix::event::poll(&mut fds, None);
        Ok(!fds[0].revents().is_empty())
    };
    while !cancel::interruptible(wait)? {}
    Ok(())
}

fn name_of_socket(file_name: &str) -> Option<Name> {
    file_name.strip_suffix(SOCKET_SUFFIX)?.parse().ok()
}
