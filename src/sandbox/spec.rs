//! What a sandbox is asked to be, and what it reports back.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::notice;
use crate::base::units::show_size;
use crate::sandbox::ChangeQuery;

#[derive(Clone, Serialize, Deserialize)]
pub struct Spec {
    /// Read-only trees, lowest first, stacked under a private writable one. With none, the root starts empty.
    pub layers: Vec<PathBuf>,
    pub mounts: Vec<Mount>,
    pub limits: Limits,
    pub options: Options,
    /// A private directory on a local disk, in which the sandbox keeps what it writes.
    pub scratch: PathBuf,
    /// Needed by the VM backend alone.
    pub machine: Option<Machine>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Machine {
    /// Holds `vmlinuz`, and `modules` to be loaded in the order of their names.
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

/// How to isolate, as opposed to what to run.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Options {
    pub backend: Backend,
    pub network: Network,
    /// Show the surrounding container's `/proc`, where a fresh one may not be mounted.
    pub host_proc: bool,
    pub no_overlay: bool,
    pub no_cgroup: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    /// Linux namespaces on the host's kernel
    #[default]
    Namespaces,
    /// A QEMU microVM with a kernel of its own
    Vm,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Network {
    /// A private loopback and nothing else
    #[default]
    None,
    /// The host's network, its loopback included
    Host,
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

impl Default for Limits {
    fn default() -> Self {
        Self {
            timeout: 1800.0,
            memory: 4 << 30,
            pids: 4096,
            cpus: crate::sandbox::host::cores(),
            disk: 16 << 30,
            output: 64 << 20,
        }
    }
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

#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    pub argv: Vec<OsString>,
    pub directory: PathBuf,
    /// Later entries win.
    pub environment: Vec<(OsString, OsString)>,
    pub streams: Streams,
    pub observe: Option<Observe>,
    /// Each time that the command's top process stops itself (`kill -STOP $$`), the changes so far go to
    /// [`crate::sandbox::Session::checkpoint`], and the process is continued.
    pub checkpoint: Option<ChangeQuery>,
}

impl Command {
    /// A command with the environment that every sandbox starts from, and one ordered output stream.
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsString>>, directory: impl Into<PathBuf>) -> Self {
        let environment = [
            ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
            ("HOME", "/root"),
            ("LANG", "C.UTF-8"),
            ("TZ", "UTC"),
        ];
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            directory: directory.into(),
            environment: environment.map(|(name, value)| (name.into(), value.into())).into(),
            streams: Streams::Merged,
            observe: None,
            checkpoint: None,
        }
    }

    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Streams {
    /// Standard output and error share one pipe, so their order is kept.
    Merged,
    Separate,
    /// A private terminal. Standard error gets a pipe of its own unless it is `with_stderr`.
    Terminal {
        rows: u16,
        columns: u16,
        with_stderr: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Asks for the command to be traced by the program's [`crate::sandbox::observer::Observer`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Observe {
    /// Handed to the observer as it is.
    pub request: String,
    /// Also stop at system calls, not just at new programs.
    pub system_calls: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Observed {
    Done(String),
    /// The host forbids tracing. The command ran untouched.
    Unavailable(String),
    /// The observer broke off, so the command's result cannot be trusted.
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Exited(i32),
    Signalled(i32),
    /// The sandbox ended first. [`Report`] says why.
    Stopped,
}

impl Status {
    pub fn success(self) -> bool {
        self == Self::Exited(0)
    }

    /// As a shell would give it.
    pub fn code(self) -> i32 {
        match self {
            Self::Exited(code) => code,
            Self::Signalled(signal) => 128 + signal,
            Self::Stopped => 128 + libc::SIGKILL,
        }
    }
}

pub struct Exit {
    pub status: Status,
    pub observed: Option<Observed>,
}

/// The keeper's evidence about a sandbox that has ended. Nothing in it comes from the workload's output.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Report {
    /// The limit that ended the sandbox or was found broken at its end.
    pub breach: Option<Limit>,
    /// Something outside the sandbox that may have harmed it.
    pub interference: Option<Interference>,
    /// The host's disk was full, and most of it came free as the sandbox died.
    pub held_the_disk: bool,
    /// The keeper was stopped for a while, as when a scheduler suspends a job. That time was not counted.
    pub was_suspended: bool,
    pub cpu_seconds: f64,
    pub peak: Peak,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Interference {
    /// Init or the keeper died, which nothing inside can bring about.
    Killed,
    /// The host's out-of-memory killer struck in this sandbox, within its limit.
    HostOutOfMemory,
    /// The host's out-of-memory killer struck somewhere while this sandbox ran.
    OutOfMemoryNearby,
    HostDiskFull,
}

impl Interference {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Killed => "the sandbox was killed from outside",
            Self::HostOutOfMemory | Self::OutOfMemoryNearby => "the host ran out of memory; lower -j or --memory",
            Self::HostDiskFull => "the scratch disk is full; free some space or move it with --scratch",
        }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Peak {
    pub memory: u64,
    pub pids: u64,
    pub disk: u64,
    pub output: u64,
}

/// What was in force, for the result record.
#[derive(Clone, Serialize, Deserialize)]
pub struct Isolation {
    pub backend: Backend,
    /// For a VM: `kvm` or `emulation`.
    pub accelerator: Option<String>,
    pub namespaces: Vec<String>,
    pub network: Network,
    /// `overlay`, or `copy` where that could not be used.
    pub filesystem: String,
    /// `private`, or `host` under `--host-proc`.
    pub proc: String,
    /// The container that proofbox itself runs in, if it can tell.
    pub outer_container: Option<String>,
    pub seccomp: bool,
    pub uid: u32,
    pub capabilities: Vec<String>,
    pub limits: EnforcedLimits,
    /// The caller's own hard limits, where they are tighter than a job expects.
    pub inherited_rlimits: BTreeMap<String, u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct EnforcedLimits {
    pub timeout: Enforced<f64>,
    pub memory: Enforced<u64>,
    pub pids: Enforced<u64>,
    pub cpus: Enforced<usize>,
    pub disk: Enforced<u64>,
    pub output: Enforced<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Enforced<T> {
    pub limit: T,
    pub by: Mechanism,
    /// Found by sampling, so use can pass the limit for a moment.
    pub best_effort: bool,
}

impl<T> Enforced<T> {
    pub(super) fn new(limit: T, by: Mechanism) -> Self {
        Self {
            limit,
            by,
            best_effort: by == Mechanism::Watchdog,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mechanism {
    Supervisor,
    CgroupV2,
    CgroupV1,
    Watchdog,
    Affinity,
}

/// The limits that the user chose. The rest come from a recipe or the defaults.
#[derive(Clone, Copy, Default)]
pub struct ChosenLimits {
    pub timeout: Option<f64>,
    pub memory: Option<u64>,
    pub pids: Option<u64>,
    pub cpus: Option<usize>,
    pub disk: Option<u64>,
    pub output: Option<u64>,
}

impl ChosenLimits {
    /// A memory limit that the user did not choose is lowered to what the host has.
    pub fn over(self, defaults: Limits) -> Limits {
        let available = crate::sandbox::host::memory() / 5 * 4;
        if self.memory.is_none() && defaults.memory > available {
            notice::say_once(format!(
                "the memory limit is {}, which is all that this host can spare",
                show_size(available)
            ));
        }
        Limits {
            timeout: self.timeout.unwrap_or(defaults.timeout),
            memory: self.memory.unwrap_or(defaults.memory.min(available)),
            pids: self.pids.unwrap_or(defaults.pids),
            cpus: self.cpus.unwrap_or(defaults.cpus),
            disk: self.disk.unwrap_or(defaults.disk),
            output: self.output.unwrap_or(defaults.output),
        }
    }
}
