//! A [`Spec`](crate::sandbox::Spec) with every choice made. The supervisor writes it, and the keeper and init follow it.

use std::path::PathBuf;

use caps::Capability;
use serde::{Deserialize, Serialize};

use crate::sandbox::cgroup::Groups;
use crate::sandbox::{Limits, Options, UserIds, Users};

/// The folder of the job that takes writes to the root. The root is mounted over it, which saves making another.
pub const ROOT: &str = "0";

/// Where a job whose root is a copy has the [`crate::tree::Inventory`] of that copy.
pub const INVENTORY: &str = "inventory";

/// The host's processors and memory nodes, which `lscpu` and hwloc ask for. The rest of /sys names its hardware and jobs.
pub const VISIBLE_IN_SYS: [&str; 2] = ["/sys/devices/system/cpu", "/sys/devices/system/node"];

/// Docker's default capabilities over files, ids, signals and ports. Published test lists were made with them.
pub const WORKLOAD_CAPABILITIES: [Capability; 8] = [
    Capability::CAP_CHOWN,
    Capability::CAP_DAC_OVERRIDE,
    Capability::CAP_FOWNER,
    Capability::CAP_FSETID,
    Capability::CAP_KILL,
    Capability::CAP_SETGID,
    Capability::CAP_SETUID,
    Capability::CAP_NET_BIND_SERVICE,
];

/// With this second argument, the filter leaves it to the keeper whether `unshare` may make a user namespace.
pub const ASK_THE_KEEPER: u32 = 0x6173_6b21;

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub job: PathBuf,
    /// The lowest comes first.
    pub layers: Vec<PathBuf>,
    pub root: Source,
    pub mounts: Vec<PlannedMount>,
    pub limits: Limits,
    pub options: Options,
    /// The host's uid and gid for the sandbox's root, if they are not ours.
    pub owner: Option<u32>,
    /// This is never [`Users::Auto`].
    pub users: Users,
    /// The supervisor runs a gateway, for which the keeper makes sockets.
    pub has_gateway: bool,
    pub groups: Groups,
    pub cpus: Vec<usize>,
    /// The machine has more cores than `cpus`, so the workload may not change its affinity.
    pub pinned: bool,
    /// The resolver's settings, if there is a network.
    pub resolv_conf: Option<String>,
    /// In a virtual machine, the port on which the host's supervisor shows that it is not stopped.
    pub heartbeat: Option<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PlannedMount {
    pub source: Source,
    pub target: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Source {
    /// `upper` and `work` are relative to the job.
    Overlay {
        lowers: Vec<PathBuf>,
        upper: String,
        work: String,
    },
    Bind {
        path: PathBuf,
        writable: bool,
    },
}

impl Plan {
    pub fn user_ids(&self) -> UserIds {
        match self.users {
            Users::Subordinate => UserIds::SubordinateIds,
            _ => UserIds::OneUid,
        }
    }

    /// Returns the capabilities that commands get.
    pub fn capabilities(&self) -> impl Iterator<Item = Capability> {
        let dropped = self.options.dropped_capabilities;
        WORKLOAD_CAPABILITIES
            .into_iter()
            .filter(move |it| it.bitmask() & dropped == 0)
    }

    /// Returns the root's source, then each mount's.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        std::iter::once(&self.root).chain(self.mounts.iter().map(|mount| &mount.source))
    }

    /// Returns whether there is no layer and no mount, as when a root filesystem is being installed.
    pub fn starts_empty(&self) -> bool {
        self.layers.is_empty() && self.mounts.is_empty()
    }
}
