//! What a sandbox is asked to be.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::base::error::bad_input;
use crate::base::units::show_size;
use crate::sandbox::{Allowed, Published, Users};

#[derive(Clone, Serialize, Deserialize)]
pub struct Spec {
    /// Read-only trees, lowest first, stacked under a private writable one. With none, the root starts empty.
    pub layers: Vec<PathBuf>,
    pub mounts: Vec<Mount>,
    pub limits: Limits,
    pub options: Options,
    pub users: Users,
    pub reach: Reach,
    /// A private directory on a local disk, in which the sandbox keeps what it writes.
    pub scratch: PathBuf,
    /// Where copies of layers are kept between sandboxes, on the file system of `scratch`. It need not exist.
    pub spare_copies: Option<PathBuf>,
    /// Only the VM backend needs this.
    pub machine: Option<Machine>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Machine {
    /// A folder that holds `vmlinuz`, and `modules` to be loaded in the order of their names.
    pub kernel: PathBuf,
    /// Where disk images of layers are kept between runs, on the file system of the scratch directory.
    pub images: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub access: Access,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Access {
    ReadOnly,
    /// Read-only, and known never to change.
    Layer,
    Writable,
    /// Writes stay in the sandbox. The paths in `except` are not shown.
    CopyOnWrite {
        except: Vec<PathBuf>,
    },
}

/// The choices about how a sandbox is isolated.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Options {
    pub backend: Backend,
    pub network: Network,
    /// Shows the surrounding container's `/proc`, where a fresh one may not be mounted.
    pub host_proc: bool,
    pub no_overlay: bool,
    pub no_cgroup: bool,
    /// Setting an extended attribute fails as it does on a file system that has none.
    pub no_attributes: bool,
    /// A bit for each of the usual capabilities that commands do not get.
    pub dropped_capabilities: u64,
    /// The [keeper](crate::sandbox::Sandbox::keeper_pid) of a running sandbox, whose network this one shares. `network`
    /// must be that sandbox's, and this one must have one uid.
    pub network_of: Option<i32>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    /// Use Linux namespaces on the host's kernel
    #[default]
    Namespaces,
    /// Start a QEMU microVM with a kernel of its own for each sandbox
    Vm,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Network {
    /// It has a private loopback and nothing else
    #[default]
    None,
    /// It reaches other hosts by TCP, but not the host's own addresses or link-local ones
    Outbound,
    /// It shares the host's network, loopback included
    Host,
}

/// What crosses the edge of a sandbox's network.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reach {
    /// If it has any entry, an outbound network leads only to these.
    pub allowed: Vec<Allowed>,
    pub published: Vec<Published>,
}

impl Reach {
    /// Refuses what a sandbox with these options cannot have.
    pub fn check(&self, options: &Options) -> Result<()> {
        if !self.allowed.is_empty() && options.network != Network::Outbound {
            return Err(bad_input!("--allow narrows --net outbound; give that too"));
        }
        if !self.published.is_empty() && options.network == Network::Host {
            return Err(bad_input!(
                "with --net host every port is already the host's; leave out --publish"
            ));
        }
        if !self.published.is_empty() && options.backend == Backend::Vm {
            return Err(bad_input!(
                "--publish cannot be combined with --backend vm, whose guest has no network device"
            ));
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// Seconds, for the whole life of the sandbox.
    pub timeout: f64,
    pub memory: u64,
    /// Processes and threads.
    pub pids: u64,
    pub cpus: usize,
    pub disk: u64,
    pub output: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Timeout,
    Memory,
    Pids,
    Disk,
    Output,
}

impl Limit {
    pub fn describe(self, limits: &Limits) -> String {
        match self {
            Self::Timeout => format!("ran for more than {} seconds (--timeout)", limits.timeout),
            Self::Memory => format!("needed more than {} of memory (--memory)", show_size(limits.memory)),
            Self::Pids => format!("needed more than {} processes and threads (--pids)", limits.pids),
            Self::Disk => format!("needed more than {} of disk (--disk)", show_size(limits.disk)),
            Self::Output => format!("printed more than {} (--output)", show_size(limits.output)),
        }
    }
}
