//! Finding the workspaces that live in processes of their own, and asking things of them.

use std::fmt;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{About, Reach};
use crate::base::error::bad_input;
use crate::base::text::replace_file;
use crate::sandbox::{self, Isolation, Standing};
use crate::store::Store;
use crate::tree;

/// Of all that passes over a workspace's socket, and of its remains. `Stop` must mean the same in every format.
pub(super) const FORMAT: u32 = 1;
const SOCKET: &str = ".socket";
const REMAINS: &str = ".ended";
const REMAINS_LAST: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name(String);

impl std::str::FromStr for Name {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let is_plain = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
        match is_plain && name.len() <= 64 && name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
            true => Ok(Self(name.to_owned())),
            false => Err("a name is a letter or digit, then up to 63 of those and of _ . -"),
        }
    }
}

impl Name {
    pub fn random() -> Result<Self> {
        let mut random = [0; 6];
        rustix::rand::getrandom(&mut random[..], rustix::rand::GetRandomFlags::empty())?;
        Ok(Self(hex::encode(random)))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Describe,
    /// From its answer on, the socket runs one command.
    Attach,
    Standing {
        looks_first: bool,
    },
    /// The socket closes once the process is gone.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub about: About,
    pub isolation: Isolation,
    pub pid: u32,
    pub age: Duration,
    pub idle_for: Duration,
    pub expires_after: Duration,
}

/// What a workspace that ended by itself leaves for a week.
#[derive(Serialize, Deserialize)]
pub struct Remains {
    pub(super) format: u32,
    pub instance_id: String,
    pub reason: String,
    pub patch: Option<String>,
}

/// Holds a socket for each workspace of this user and node.
pub struct Folder {
    path: PathBuf,
    /// A socket's address is short, so it is named through this.
    opened: OwnedFd,
}

impl Folder {
    pub fn of(store: &Store) -> Result<Self> {
        let path = store.workspaces_directory()?;
        Ok(Self {
            opened: tree::open_root(&path)?,
            path,
        })
    }

    fn address(&self, name: &Name) -> String {
        format!("/proc/self/fd/{}/{name}{SOCKET}", self.opened.as_raw_fd())
    }

    fn connect(&self, name: &Name) -> io::Result<UnixStream> {
        UnixStream::connect(self.address(name))
    }

    pub fn check_is_free(&self, name: &Name) -> Result<()> {
        match self.connect(name) {
            Ok(_) => Err(bad_input!(
                "there is a workspace {name} already; stop it, or choose another name"
            )),
            Err(_) => Ok(()),
        }
    }

    pub(super) fn claim(&self, name: &Name) -> Result<UnixListener> {
        // Where the file system has locks, two starts cannot both take a dead workspace's name.
        let turn = std::fs::File::open(&self.path)?;
        let _ = turn.lock();
        self.check_is_free(name)?;
        self.release(name);
        self.forget(name);
        Ok(UnixListener::bind(self.address(name))?)
    }

    pub(super) fn release(&self, name: &Name) {
        let _ = std::fs::remove_file(self.address(name));
    }

    fn remains_path(&self, name: &Name) -> PathBuf {
        self.path.join(format!("{name}{REMAINS}"))
    }

    pub(super) fn leave(&self, name: &Name, remains: &Remains) -> Result<()> {
        Ok(replace_file(&self.remains_path(name), &serde_json::to_vec(remains)?)?)
    }

    pub fn remains(&self, name: &Name) -> Option<Remains> {
        serde_json::from_slice(&std::fs::read(self.remains_path(name)).ok()?).ok()
    }

    fn forget(&self, name: &Name) {
        let _ = std::fs::remove_file(self.remains_path(name));
    }

    /// Removes old remains, and the sockets of workspaces that were killed long ago.
    pub(super) fn tidy(&self) {
        for entry in std::fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let age = entry
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
                .and_then(|it| it.elapsed().ok());
            let name = entry
                .file_name()
                .to_str()
                .and_then(|name| name.strip_suffix(SOCKET)?.parse().ok());
            if age > Some(REMAINS_LAST) && name.is_none_or(|name| self.connect(&name).is_err()) {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }

    /// Those that listen, in order.
    pub fn names(&self) -> Result<Vec<Name>> {
        let files = tree::names(&self.opened)?;
        let names = files
            .iter()
            .filter_map(|file| file.to_str().ok()?.strip_suffix(SOCKET)?.parse().ok());
        Ok(names.filter(|name| self.connect(name).is_ok()).collect())
    }

    /// Returns once its processes and files are gone, and says whether it was there.
    pub fn stop(&self, name: &Name) -> Result<bool> {
        let socket = self.connect(name);
        if let Ok(socket) = &socket {
            let _ = sandbox::send(socket, &Request::Stop, &[]).and_then(|()| io::copy(&mut &*socket, &mut io::sink()));
        }
        self.forget(name);
        Ok(socket.is_ok())
    }

    fn ask<T: DeserializeOwned>(&self, name: &Name, request: Request) -> Result<(T, UnixStream)> {
        let gone = || match self.remains(name) {
            Some(Remains {
                reason, patch: Some(_), ..
            }) => {
                anyhow!(
                    "workspace {name} has ended: {reason}; `proofbox workspace diff {name}` still gives its changes"
                )
            }
            Some(Remains { reason, .. }) => anyhow!("workspace {name} has ended: {reason}"),
            None => anyhow!("there is no workspace {name}; `proofbox workspace list` shows those of this node"),
        };
        let socket = self.connect(name).map_err(|_| gone())?;
        let answer = sandbox::send(&socket, &request, &[]).and_then(|()| sandbox::receive::<u32>(&socket));
        match answer.ok().flatten().ok_or_else(gone)? {
            (FORMAT, bytes) => Ok((serde_json::from_slice(&bytes)?, socket)),
            _ => bail!("workspace {name} was started by another release of proofbox; use that one, or stop it"),
        }
    }

    pub fn find(&self, name: &Name) -> Result<Remote<'_>> {
        Ok(Remote {
            folder: self,
            name: name.clone(),
            description: self.ask(name, Request::Describe)?.0,
        })
    }
}

pub struct Remote<'a> {
    folder: &'a Folder,
    name: Name,
    pub description: Description,
}

impl Reach for Remote<'_> {
    fn about(&self) -> &About {
        &self.description.about
    }

    fn line(&self) -> Result<UnixStream> {
        self.folder.ask(&self.name, Request::Attach).map(|((), socket)| socket)
    }

    fn standing(&self, looks_first: bool) -> Result<Standing> {
        Ok(self.folder.ask(&self.name, Request::Standing { looks_first })?.0)
    }
}
