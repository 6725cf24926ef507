//! Memory and process limits through cgroups, v2 or v1, always beneath the group that we were started in.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::sandbox::sys::{field, read_at};
use crate::sandbox::{Limits, Mechanism, host};
use crate::tree;

/// Where the supervisor goes in v2, which will not share controllers out of a group that holds a process.
const SUPERVISOR_LEAF: &str = "proofbox-supervisor";

#[derive(Clone, Serialize, Deserialize)]
pub struct Group {
    pub path: PathBuf,
    pub v2: bool,
}

/// One group for each controller; in v2 they are the same.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Groups {
    pub memory: Option<Group>,
    pub pids: Option<Group>,
}

static OWN: LazyLock<Groups> = LazyLock::new(|| {
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mounts = host::mount_table().unwrap_or_default();
    let find = |controller: &str| {
        let lines = membership
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let v1 = lines
            .clone()
            .find(|(controllers, _)| controllers.split(',').any(|name| name == controller));
        let (_, path) = v1.or_else(|| lines.clone().find(|(controllers, _)| controllers.is_empty()))?;
        let v2 = v1.is_none();
        mounts.iter().rev().find_map(|mount| {
            let serves = mount.kind == "cgroup" && mount.options.split(',').any(|name| name == controller);
            let below = Path::new(path)
                .strip_prefix(&mount.root)
                .ok()
                .filter(|below| !below.starts_with(".."))?;
            (if v2 { mount.kind == "cgroup2" } else { serves }).then(|| Group {
                path: mount.point.join(below),
                v2,
            })
        })
    };
    Groups {
        memory: find("memory"),
        pids: find("pids"),
    }
});

/// The v2 group that the supervisor stepped out of, and the controllers that it then turned on there.
static VACATED: OnceLock<(PathBuf, Vec<&str>)> = OnceLock::new();

/// The groups beneath which we may make our own.
pub fn parents() -> &'static Groups {
    static PARENTS: LazyLock<Groups> = LazyLock::new(|| {
        let writable = |group: &Group| rustix::fs::access(&group.path, rustix::fs::Access::WRITE_OK).is_ok();
        if let Some(group) = [&OWN.memory, &OWN.pids]
            .into_iter()
            .flatten()
            .find(|group| group.v2 && writable(group))
        {
            let _ = share_out_controllers(&group.path);
        }
        let usable = |own: &Option<Group>, controller| {
            own.clone().filter(|group| {
                writable(group) && (!group.v2 || lists(&group.path, "cgroup.subtree_control", controller))
            })
        };
        Groups {
            memory: usable(&OWN.memory, "memory"),
            pids: usable(&OWN.pids, "pids"),
        }
    });
    &PARENTS
}

fn lists(group: &Path, file: &str, word: &str) -> bool {
    std::fs::read_to_string(group.join(file)).is_ok_and(|text| text.split_whitespace().any(|listed| listed == word))
}

/// Only a group that holds us alone is taken to be delegated; other people's processes are never moved.
fn share_out_controllers(own: &Path) -> io::Result<()> {
    let wanted = |name: &&str| lists(own, "cgroup.controllers", name) && !lists(own, "cgroup.subtree_control", name);
    let controllers: Vec<&str> = ["memory", "pids"].into_iter().filter(wanted).collect();
    if controllers.is_empty()
        || fs_err::read_to_string(own.join("cgroup.procs"))?.trim() != std::process::id().to_string()
    {
        return Ok(());
    }
    fs_err::create_dir_all(own.join(SUPERVISOR_LEAF))?;
    let (_, controllers) = VACATED.get_or_init(|| (own.to_owned(), controllers));
    fs_err::write(own.join(SUPERVISOR_LEAF).join("cgroup.procs"), "0")?;
    controllers
        .iter()
        .try_for_each(|name| fs_err::write(own.join("cgroup.subtree_control"), format!("+{name}")))
}

/// Leaves a delegated v2 group as it was found. Call it once no sandbox is left.
pub fn release() {
    if let Some((own, controllers)) = VACATED.get() {
        for name in controllers {
            let _ = std::fs::write(own.join("cgroup.subtree_control"), format!("-{name}"));
        }
        let _ = std::fs::write(own.join("cgroup.procs"), "0");
        let _ = std::fs::remove_dir(own.join(SUPERVISOR_LEAF));
    }
}

/// The tightest memory limit on the groups above us.
pub fn inherited_memory_limit() -> Option<u64> {
    let own = OWN.memory.as_ref()?;
    let file = if own.v2 { "memory.max" } else { "memory.limit_in_bytes" };
    own.path
        .ancestors()
        .filter_map(|group| std::fs::read_to_string(group.join(file)).ok()?.trim().parse().ok())
        .min()
}

pub fn own_memory_events() -> Option<PathBuf> {
    OWN.memory.as_ref().map(|own| own.path.join(own.memory_events()))
}

impl Group {
    fn memory_events(&self) -> &'static str {
        if self.v2 { "memory.events" } else { "memory.oom_control" }
    }

    fn set(&self, file: &str, value: u64) -> io::Result<()> {
        fs_err::write(self.path.join(file), value.to_string())
    }

    /// For a file that only some kernels have, such as swap accounting.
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
        self.distinct()
            .into_iter()
            .try_for_each(|group| fs_err::create_dir(&group.path))?;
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
        self.pids
            .as_ref()
            .map_or(Ok(()), |group| group.set("pids.max", limits.pids))
    }

    /// Files through which a process joins these groups by writing `0`.
    pub fn open_entrances(&self) -> io::Result<Vec<File>> {
        // In v1, moving a thread rather than a process avoids a machine-wide lock that takes milliseconds.
        let entrance = |group: &Group| group.path.join(if group.v2 { "cgroup.procs" } else { "tasks" });
        self.distinct()
            .into_iter()
            .map(|group| File::options().write(true).open(entrance(group)))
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

impl Counters {
    pub fn open(group: &Group) -> io::Result<Self> {
        Ok(Self {
            group: group.clone(),
            dir: tree::open_root(&group.path)?,
        })
    }

    /// The first of `files` that this kernel has.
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

    /// The most processes seen, and how many forks were refused.
    pub fn pids(&self) -> io::Result<(u64, u64)> {
        let refusals = field(&read_at(&self.dir, "pids.events")?, "max").unwrap_or(0);
        Ok((self.number(&["pids.peak", "pids.current"]), refusals))
    }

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
