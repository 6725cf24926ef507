//! What a sandbox reports: how it ended, what it used, and which isolation was in force.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::sandbox::{Backend, Limit, Limits, Network, Published, Status, UserIds};

/// The keeper's evidence about a sandbox that has ended. Nothing in it comes from the workload's output.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Report {
    /// The limit that ended the sandbox or was found broken at its end.
    pub exceeded_limit: Option<Limit>,
    /// Something outside the sandbox that may have harmed it.
    pub interference: Option<Interference>,
    /// The host's disk was full, and most of it came free as the sandbox died.
    pub held_the_disk: bool,
    /// The job was held up because one of our processes was stopped, as by Ctrl-Z or a scheduler. That time was not
    /// counted.
    pub was_suspended: bool,
    pub cpu_seconds: f64,
    pub peak: Peak,
}

impl Report {
    /// Returns the report of a sandbox whose keeper died without making one.
    pub(super) fn of_dead_keeper() -> Self {
        Self {
            interference: Some(Interference::Killed),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Interference {
    /// Init or the keeper got a fatal signal, which nothing inside the sandbox can send them.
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

/// The isolation and limits that were in force. Every result includes them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Isolation {
    pub backend: Backend,
    /// For a VM: `kvm` or `emulation`.
    pub accelerator: Option<String>,
    pub namespaces: Vec<String>,
    pub network: Network,
    #[serde(default)]
    pub published: Vec<Published>,
    /// `overlay`, or `copy` where that could not be used.
    pub filesystem: String,
    /// `private`, or `host` under `--host-proc`.
    pub proc: String,
    /// The container that proofbox itself runs in, if it can tell.
    pub outer_container: Option<String>,
    pub seccomp: bool,
    #[serde(default)]
    pub users: UserIds,
    /// The user that commands run as unless they name one, if it is not root.
    #[serde(default)]
    pub user: Option<String>,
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
    /// The limit is checked by sampling, so use can pass the limit for a moment.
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

/// How often a broken limit has killed all processes of a shared sandbox, and which limit did so last.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Strikes {
    pub count: u64,
    pub last: Option<Limit>,
}

/// The user's command ran out of time. `timeout` uses the same status.
pub const TIMED_OUT: u8 = 124;
/// proofbox itself failed, in a command that otherwise exits with the status of the user's command.
pub const OUR_FAULT: u8 = 125;

/// How the user's command ended, in the terms that `--result` uses.
pub struct Ending {
    pub outcome: &'static str,
    /// The status that proofbox exits with.
    pub exit_status: u8,
    /// Why a limit or the host stopped the command, if either did.
    pub reason: Option<String>,
}

impl Ending {
    pub fn of(status: Status, report: &Report, limits: &Limits) -> Self {
        if let Some(limit) = report.exceeded_limit {
            return Self::at_limit(limit, limits);
        }
        if let Some(cause) = report.interference
            && cause != Interference::OutOfMemoryNearby
            && !status.success()
        {
            return Self {
                outcome: "infra_error",
                exit_status: OUR_FAULT,
                reason: Some(cause.describe().to_owned()),
            };
        }
        Self {
            outcome: match status {
                Status::Exited(_) => "exited",
                _ => "signalled",
            },
            exit_status: status.code() as u8,
            reason: None,
        }
    }

    fn at_limit(limit: Limit, limits: &Limits) -> Self {
        let killed = Status::Stopped.code() as u8;
        let (outcome, exit_status) = match limit {
            Limit::Timeout => ("timeout", TIMED_OUT),
            Limit::Memory => ("out_of_memory", killed),
            _ => ("limit_exceeded", killed),
        };
        Self {
            outcome,
            exit_status,
            reason: Some(format!("the command {}", limit.describe(limits))),
        }
    }
}
