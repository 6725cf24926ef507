//! Memory and process limits through cgroups, v2 or v1, beneath the group that we were started in or a scope that
//! systemd has given us.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::sandbox::mount_table::{self, MountEntry};
use crate::sandbox::sys::{field, read_at};
use crate::sandbox::{Limits, Mechanism, systemd};
use crate::tree;

/// In v2, a group that holds a process cannot enable controllers for its children, so the supervisor moves here.
const SUPERVISOR_LEAF: &str = "proofbox-supervisor";

#[derive(Clone, Serialize, Deserialize)]
pub struct Group {
    pub path: PathBuf,
    pub v2: bool,
}

/// One group for each controller. In v2 they are the same group.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Groups {
    pub memory: Option<Group>,
    pub pids: Option<Group>,
}

/// The groups that this process was started in.
static OWN: LazyLock<Groups> = LazyLock::new(present_groups);

fn present_groups() -> Groups {
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mounts = mount_table::read().unwrap_or_default();
    Groups {
        memory: find_own_group("memory", &membership, &mounts),
        pids: find_own_group("pids", &membership, &mounts),
    }
}

/// Finds our group for `controller` in a v1 hierarchy or, if none has that controller, in v2.
fn find_own_group(controller: &str, membership: &str, mounts: &[MountEntry]) -> Option<Group> {
    let has_controller = |list: &str| list.split(',').any(|name| name == controller);
    // Each line reads `ID:CONTROLLERS:PATH`. The line of v2 names no controller.
    let lines: Vec<(&str, &str)> = membership
        .lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(':'))
        .collect();
    let v1 = lines.iter().find(|(controllers, _)| has_controller(controllers));
    let (_, path) = v1.or_else(|| lines.iter().find(|(controllers, _)| controllers.is_empty()))?;
    let v2 = v1.is_none();
    for mount in mounts.iter().rev() {
        let is_the_hierarchy = if v2 {
            mount.kind == "cgroup2"
        } else {
            mount.kind == "cgroup" && has_controller(&mount.options)
        };
        if is_the_hierarchy
            && let Ok(below) = Path::new(path).strip_prefix(&mount.root)
            && !below.starts_with("..")
        {
            let path = mount.point.join(below);
            return Some(Group { path, v2 });
        }
    }
    None
}

/// The v2 group that the supervisor moved out of, and the controllers that it then enabled there.
struct Delegated {
    path: PathBuf,
    controllers: Vec<&'static str>,
}

static DELEGATED: OnceLock<Delegated> = OnceLock::new();

/// Returns the groups beneath which we may make our own.
pub fn parents() -> &'static Groups {
    static PARENTS: LazyLock<Groups> = LazyLock::new(|| {
        let parents = usable_as_parents(&OWN);
        let Some(own) = OWN.memory.as_ref().filter(|own| own.v2 && parents.memory.is_none()) else {
            return parents;
        };
        match systemd::enter_delegated_scope(&own.path) {
            Ok(()) => usable_as_parents(&present_groups()),
            Err(error) => {
                tracing::debug!(%error, "staying in the cgroup that we were started in");
                parents
            }
        }
    });
    &PARENTS
}

fn usable_as_parents(own: &Groups) -> Groups {
    let mut groups = [&own.memory, &own.pids].into_iter().flatten();
    if let Some(group) = groups.find(|group| group.v2 && group.is_writable())
        && let Err(error) = enable_controllers(&group.path)
    {
        tracing::debug!(%error, "cannot enable cgroup controllers");
    }
    Groups {
        memory: own.memory.clone().filter(|group| group.can_limit_children("memory")),
        pids: own.pids.clone().filter(|group| group.can_limit_children("pids")),
    }
}

fn lists(group: &Path, file: &str, word: &str) -> bool {
    std::fs::read_to_string(group.join(file)).is_ok_and(|text| text.split_whitespace().any(|listed| listed == word))
}

/// Enables our controllers for the children of a v2 group, if we are alone in it. Other processes are never moved.
fn enable_controllers(own: &Path) -> io::Result<()> {
    let is_off = |name: &&str| lists(own, "cgroup.controllers", name) && !lists(own, "cgroup.subtree_control", name);
    let controllers: Vec<&str> = ["memory", "pids"].into_iter().filter(is_off).collect();
    if controllers.is_empty() {
        return Ok(());
    }
    if fs_err::read_to_string(own.join("cgroup.procs"))?.trim() != std::process::id().to_string() {
        return Err(io::Error::other("the group holds other processes"));
    }
    fs_err::create_dir_all(own.join(SUPERVISOR_LEAF))?;
    let delegated = DELEGATED.get_or_init(|| Delegated {
        path: own.to_owned(),
        controllers,
    });
    fs_err::write(own.join(SUPERVISOR_LEAF).join("cgroup.procs"), "0")?;
    for name in &delegated.controllers {
        fs_err::write(own.join("cgroup.subtree_control"), format!("+{name}"))?;
    }
    Ok(())
}

/// Leaves a delegated v2 group as it was found. Call it once no sandbox is left.
pub fn release() {
    let Some(Delegated { path, controllers }) = DELEGATED.get() else {
        return;
    };
    for name in controllers {
        let _ = std::fs::write(path.join("cgroup.subtree_control"), format!("-{name}"));
    }
    let _ = std::fs::write(path.join("cgroup.procs"), "0");
    let _ = std::fs::remove_dir(path.join(SUPERVISOR_LEAF));
}

/// Returns the tightest memory limit on the groups above us.
pub fn inherited_memory_limit() -> Option<u64> {
    let own = OWN.memory.as_ref()?;
    let file = if own.v2 { "memory.max" } else { "memory.limit_in_bytes" };
    own.path
        .ancestors()
        .filter_map(|group| std::fs::read_to_string(group.join(file)).ok()?.trim().parse().ok())
        .min()
}

pub fn own_memory_events() -> Option<PathBuf> {
    let own = OWN.memory.as_ref()?;
    let path = DELEGATED.get().map_or(&own.path, |delegated| &delegated.path);
    Some(path.join(own.memory_events()))
}

impl Group {
    fn is_writable(&self) -> bool {
        rustix::fs::access(&self.path, rustix::fs::Access::WRITE_OK).is_ok()
    }

    fn can_limit_children(&self, controller: &str) -> bool {
        self.is_writable() && (!self.v2 || lists(&self.path, "cgroup.subtree_control", controller))
    }

    fn memory_events(&self) -> &'static str {
        if self.v2 { "memory.events" } else { "memory.oom_control" }
    }

    fn set(&self, file: &str, value: u64) -> io::Result<()> {
        fs_err::write(self.path.join(file), value.to_string())
    }

    /// Writes a file that only some kernels have, such as those of swap accounting.
    fn set_if_present(&self, file: &str, value: u64) -> io::Result<()> {
        if self.path.join(file).exists() {
            self.set(file, value)
        } else {
            Ok(())
        }
    }
}

impl Groups {
    pub fn child(&self, name: &str) -> Self {
        let child = |parent: &Option<Group>| {
            parent.as_ref().map(|group| Group {
                path: group.path.join(name),
                v2: group.v2,
            })
        };
        Self {
            memory: child(&self.memory),
            pids: child(&self.pids),
        }
    }

    pub fn distinct(&self) -> Vec<&Group> {
        let mut groups: Vec<&Group> = [&self.memory, &self.pids].into_iter().flatten().collect();
        groups.dedup_by_key(|group| &group.path);
        groups
    }

    pub fn create(&self, limits: &Limits) -> io::Result<()> {
        for group in self.distinct() {
            fs_err::create_dir(&group.path)?;
        }
        match &self.memory {
            Some(group) if group.v2 => {
                group.set("memory.max", limits.memory)?;
                group.set_if_present("memory.swap.max", 0)?;
                group.set_if_present("memory.oom.group", 1)?;
            }
            Some(group) => {
                group.set("memory.limit_in_bytes", limits.memory)?;
                group.set_if_present("memory.memsw.limit_in_bytes", limits.memory)?;
                group.set_if_present("memory.swappiness", 0)?;
            }
            None => {}
        }
        if let Some(group) = &self.pids {
            group.set("pids.max", limits.pids)?;
        }
        Ok(())
    }

    /// Opens the files to which a process writes `0` to join these groups.
    pub fn open_procs_files(&self) -> io::Result<Vec<File>> {
        // In v1, moving a thread rather than a process avoids a machine-wide lock that takes milliseconds.
        let procs_file = |group: &Group| group.path.join(if group.v2 { "cgroup.procs" } else { "tasks" });
        self.distinct()
            .into_iter()
            .map(|group| File::options().write(true).open(procs_file(group)))
            .collect()
    }
}

pub fn mechanism(group: &Option<Group>) -> Mechanism {
    match group {
        Some(group) if group.v2 => Mechanism::CgroupV2,
        Some(_) => Mechanism::CgroupV1,
        None => Mechanism::Watchdog,
    }
}

/// A group's counters, read through a descriptor because the keeper loses sight of the host's files.
pub struct Counters {
    group: Group,
    dir: OwnedFd,
}

pub struct MemoryCounts {
    pub peak: u64,
    /// How many of the group's processes the kernel has killed for want of memory.
    pub kills: u64,
    /// The group's own limit was reached, as opposed to one above it.
    pub at_limit: bool,
}

pub struct PidsCounts {
    pub peak: u64,
    pub refused_forks: u64,
}

impl Counters {
    pub fn open(group: &Group) -> io::Result<Self> {
        Ok(Self {
            group: group.clone(),
            dir: tree::open_root(&group.path)?,
        })
    }

    /// Reads the first of `files` that this kernel has.
    fn number(&self, files: &[&str]) -> u64 {
        files
            .iter()
            .find_map(|file| read_at(&self.dir, file).ok()?.trim().parse().ok())
            .unwrap_or(0)
    }

    pub fn memory(&self, limit: u64) -> io::Result<MemoryCounts> {
        let events = read_at(&self.dir, self.group.memory_events())?;
        let count = |name| field(&events, name).unwrap_or(0);
        let peak = self.number(if self.group.v2 {
            &["memory.peak", "memory.current"]
        } else {
            &["memory.max_usage_in_bytes"]
        });
        // v1 has no counter for its own limit; the peak stops within a charge batch of it.
        let at_limit = if self.group.v2 {
            count("oom") > 0
        } else {
            peak + (4 << 20) >= limit
        };
        Ok(MemoryCounts {
            peak,
            kills: count("oom_kill"),
            at_limit,
        })
    }

    pub fn pids(&self) -> io::Result<PidsCounts> {
        Ok(PidsCounts {
            refused_forks: field(&read_at(&self.dir, "pids.events")?, "max").unwrap_or(0),
            peak: self.number(&["pids.peak", "pids.current"]),
        })
    }

    /// Makes the out-of-memory killer end one process at a time, and not the whole group.
    pub fn kill_singly(&self) -> io::Result<()> {
        match rustix::fs::openat(
            &self.dir,
            "memory.oom.group",
            OFlags::WRONLY | OFlags::CLOEXEC,
            Mode::empty(),
        ) {
            Err(rustix::io::Errno::NOENT) => Ok(()),
            file => Ok(rustix::io::write(file?, b"0").map(drop)?),
        }
    }
}
