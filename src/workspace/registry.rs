//! Finds the workspaces that live in processes of their own, and sends them requests.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::handle::Handle;
use super::name::Name;
use super::spec::Info;
use crate::base::error::bad_input;
use crate::base::text::replace_file;
use crate::sandbox::{self, Isolation, Standing};
use crate::store::Store;
use crate::tree;

/// The version of the messages on a workspace's socket, and of [`Ended`]. `Stop` must mean the same in every version.
pub(super) const FORMAT: u32 = 1;
const SOCKET_SUFFIX: &str = ".socket";
const ENDED_SUFFIX: &str = ".ended";
const KEEP_ENDED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Describe,
    /// After the answer, the socket runs one command.
    Attach,
    Standing {
        #[serde(rename = "looks_first")]
        checks_now: bool,
    },
    /// The socket closes once the process is gone.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    #[serde(rename = "about")]
    pub info: Info,
    pub isolation: Isolation,
    pub pid: u32,
    pub age: Duration,
    pub idle_for: Duration,
    pub expires_after: Duration,
}

/// What is kept for a week of a workspace that ended without being told to.
#[derive(Serialize, Deserialize)]
pub struct Ended {
    pub(super) format: u32,
    pub instance_id: String,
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

    fn connect(&self, name: &Name) -> io::Result<UnixStream> {
        UnixStream::connect(self.socket_path(name))
    }

    fn is_running(&self, name: &Name) -> bool {
        self.connect(name).is_ok()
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

    /// Removes the files of workspaces that ended or were killed long ago.
    pub(super) fn remove_stale_files(&self) {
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

    pub fn find(&self, name: &Name) -> Result<RemoteWorkspace<'_>> {
        let (description, _) = self.request(name, &Request::Describe)?;
        Ok(RemoteWorkspace {
            registry: self,
            name: name.clone(),
            description,
        })
    }

    /// Returns a workspace's answer, and the socket that it came on.
    fn request<T: DeserializeOwned>(&self, name: &Name, request: &Request) -> Result<(T, UnixStream)> {
        let socket = self.connect(name).map_err(|_| self.not_running(name))?;
        let answer = sandbox::send(&socket, request, &[]).and_then(|()| sandbox::receive::<u32>(&socket));
        match answer {
            Ok(Some((FORMAT, json))) => Ok((serde_json::from_slice(&json)?, socket)),
            Ok(Some(_)) => {
                bail!("workspace {name} was started by another release of proofbox; use that one, or stop it")
            }
            Ok(None) | Err(_) => Err(self.not_running(name)),
        }
    }

    fn not_running(&self, name: &Name) -> anyhow::Error {
        let Some(Ended { reason, patch, .. }) = self.ended(name) else {
            return anyhow!("there is no workspace {name}; `proofbox workspace list` shows those of this node");
        };
        if patch.is_none() {
            return anyhow!("workspace {name} has ended: {reason}");
        }
        anyhow!("workspace {name} has ended: {reason}; `proofbox workspace diff {name}` still gives its changes")
    }
}

fn name_of_socket(file_name: &str) -> Option<Name> {
    file_name.strip_suffix(SOCKET_SUFFIX)?.parse().ok()
}

/// A workspace that lives in a process of its own.
pub struct RemoteWorkspace<'a> {
    registry: &'a Registry,
    name: Name,
    pub description: Description,
}

impl Handle for RemoteWorkspace<'_> {
    fn info(&self) -> &Info {
        &self.description.info
    }

    fn connect(&self) -> Result<UnixStream> {
        let ((), socket) = self.registry.request(&self.name, &Request::Attach)?;
        Ok(socket)
    }

    fn standing(&self, checks_now: bool) -> Result<Standing> {
        let (standing, _) = self.registry.request(&self.name, &Request::Standing { checks_now })?;
        Ok(standing)
    }
}
