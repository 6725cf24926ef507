//! The requests on a workspace's socket, and their answers. A connection carries one of each.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::name::Name;
use super::owner::Owner;
use super::session::{SessionControl, SessionRead, SessionSpec};
use super::spec::Info;
use crate::base::error::{BadInput, bad_input};
use crate::sandbox::{self, Allowed, Isolation};

/// The version of these messages. `Stop` must mean the same in every version.
pub const FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Describe,
    /// After the answer, the socket runs one command or errand.
    Attach,
    Standing {
        checks_now: bool,
    },
    SetLabel(String, Option<String>),
    SetAllowed(Option<Vec<Allowed>>),
    StartSession(Box<SessionSpec>),
    /// The bytes of the output follow the answer, in a frame of their own.
    ReadSession(Name, SessionRead),
    /// The request's frame holds the input.
    SendToSession(Name),
    ControlSession(Name, SessionControl),
    RemoveSession(Name),
    ListSessions,
    /// The answer is the spec of a fork. Its layers stay until the socket closes.
    Fork,
    /// The answer is the layers of the workspace's files, which are in the store.
    Snapshot,
    /// The socket closes once the process is gone.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub info: Info,
    pub isolation: Isolation,
    pub pid: u32,
    /// With this, another workspace can share the network.
    pub keeper_pid: Option<i32>,
    pub owner: Option<Owner>,
    pub age: Duration,
    pub idle_for: Duration,
    pub expires_after: Duration,
}

impl Description {
    pub fn expires_in(&self) -> Duration {
        self.expires_after.saturating_sub(self.idle_for)
    }
}

pub type Labels = BTreeMap<String, String>;

/// An error on its way from a workspace's process to its caller.
#[derive(Serialize, Deserialize)]
pub struct Refusal {
    message: String,
    is_bad_input: bool,
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self {
            message: format!("{error:#}"),
            is_bad_input: error.is::<BadInput>(),
        }
    }
}

impl Refusal {
    pub fn into_error(self) -> anyhow::Error {
        if self.is_bad_input {
            bad_input!("{}", self.message)
        } else {
            anyhow!("{}", self.message)
        }
    }
}

pub fn answer(socket: &UnixStream, outcome: Result<impl Serialize>) -> io::Result<()> {
    let json = serde_json::to_vec(&outcome.map_err(Refusal::from))?;
    sandbox::send(socket, &FORMAT, &json)
}
