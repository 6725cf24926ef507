//! What this machine, and our allocation on it, have to offer.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::geteuid;

use crate::sandbox::sys::field;
use crate::sandbox::{Backend, Limits, Options, cgroup};

/// The host user behind the sandbox's root, when proofbox is started by a root that has one to give.
pub(super) const NOBODY: u32 = 65534;

// These are the numbers by which `statfs` names file systems.
const EXT4: i64 = 0xef53;
const XFS: i64 = 0x5846_5342;
const BTRFS: i64 = 0x9123_683e;
const F2FS: i64 = 0xf2f5_2010;
const ZFS: i64 = 0x2fc1_2fc1;
const EROFS: i64 = 0xe0f5_e1e2;
const SQUASHFS: i64 = 0x7371_7368;

fn slurm(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok().filter(|&number| number > 0)
}

/// Returns the number of cores that we may keep busy, by affinity mask, cgroup quota and Slurm allocation.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| {
        let usable = std::thread::available_parallelism().map_or(1, usize::from);
        let allotted = slurm("SLURM_CPUS_PER_TASK").or_else(|| slurm("SLURM_CPUS_ON_NODE"));
        allotted.map_or(usable, |allotted| usable.min(allotted as usize))
    });
    *CORES
}

/// Describes the kernel and processor, which a build can ask about without opening a file.
pub fn kind() -> &'static str {
    static KIND: LazyLock<String> = LazyLock::new(|| {
        let mut kind = rustix::system::uname().release().to_string_lossy().into_owned();
        let Ok(file) = std::fs::File::open("/proc/cpuinfo") else {
            return kind;
        };
        // Only the first processor is read, since the kernel is slow to describe hundreds.
        let lines = BufReader::new(file).lines().map_while(Result::ok);
        for line in lines.take_while(|line| !line.is_empty()) {
            if ["model", "flags", "address"].iter().any(|name| line.starts_with(name)) {
                kind.push('\n');
                kind.push_str(&line);
            }
        }
        kind
    });
    &KIND
}

/// Returns the bytes that all our jobs together may use, by installed memory, cgroup limits and Slurm allocation.
pub fn memory() -> u64 {
    static MEMORY: LazyLock<u64> = LazyLock::new(|| {
        let per_cpu = slurm("SLURM_MEM_PER_CPU").map(|each| each * cores() as u64);
        let allotted = slurm("SLURM_MEM_PER_NODE").or(per_cpu).map(|megabytes| megabytes << 20);
        [allotted, cgroup::inherited_memory_limit()]
            .into_iter()
            .flatten()
            .fold(installed_memory(), u64::min)
    });
    *MEMORY
}

fn installed_memory() -> u64 {
    let info = rustix::system::sysinfo();
    info.totalram * u64::from(info.mem_unit)
}

/// Returns whether a batch system or a cgroup above us grants less memory than the machine has.
pub fn memory_is_allotted() -> bool {
    memory() < installed_memory()
}

/// Returns whether a cgroup will hold sandboxes to their memory limit, rather than the watchdog.
pub fn memory_is_exact(options: &Options) -> bool {
    options.backend == Backend::Namespaces && !options.no_cgroup && cgroup::parents().memory.is_some()
}

/// Returns the uid and gid that must own whatever a sandbox is to see as its own, if they differ from ours.
pub fn sandbox_owner() -> Option<u32> {
    static OWNER: LazyLock<Option<u32>> = LazyLock::new(|| {
        let maps_nobody = |file: &str| {
            std::fs::read_to_string(file).unwrap_or_default().lines().any(|line| {
                let numbers: Vec<u64> = line.split_whitespace().filter_map(|word| word.parse().ok()).collect();
                matches!(numbers[..], [first, _, count] if (first..first + count).contains(&NOBODY.into()))
            })
        };
        // Root in a one-uid container is already an ordinary user outside it.
        let is_root = geteuid().is_root();
        if is_root && maps_nobody("/proc/self/uid_map") && maps_nobody("/proc/self/gid_map") {
            Some(NOBODY)
        } else {
            None
        }
    });
    *OWNER
}

/// Returns the kind of container that proofbox itself runs in, by the marks that runtimes leave.
pub fn outer_container() -> Option<String> {
    let by_variable = [
        ("KUBERNETES_SERVICE_HOST", "kubernetes"),
        ("APPTAINER_CONTAINER", "apptainer"),
    ];
    let by_file = [
        ("/.dockerenv", "docker"),
        ("/run/.containerenv", "podman"),
        ("/.singularity.d", "apptainer"),
    ];
    let named = by_variable
        .into_iter()
        .find(|(name, _)| std::env::var_os(name).is_some());
    let found = named.or_else(|| by_file.into_iter().find(|(path, _)| Path::new(path).exists()));
    found
        .map(|(_, kind)| kind.to_owned())
        .or_else(|| std::env::var("container").ok())
}

/// Returns whether `path` is on a local file system. No overlay is tried elsewhere: over GPFS one has panicked a kernel.
pub fn is_local(path: &Path) -> bool {
    let local = [
        EXT4,
        XFS,
        BTRFS,
        F2FS,
        ZFS,
        EROFS,
        SQUASHFS,
        libc::TMPFS_MAGIC,
        libc::OVERLAYFS_SUPER_MAGIC,
    ];
    rustix::fs::statfs(path).is_ok_and(|statfs| local.contains(&statfs.f_type))
}

/// Returns whether every write to a file beneath `path` gives it a new change time. On tmpfs, one through a mapping does not.
pub fn stamps_every_write(path: &Path) -> bool {
    let known = [EXT4, XFS, BTRFS, libc::NFS_SUPER_MAGIC];
    rustix::fs::statfs(path).is_ok_and(|statfs| known.contains(&statfs.f_type))
}

/// Reads a kernel setting by its sysctl name.
pub fn sysctl(name: &str) -> Option<i64> {
    std::fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/")))
        .ok()?
        .trim()
        .parse()
        .ok()
}

/// Returns how often the out-of-memory killer has struck in our own cgroup or, failing that, on the machine.
pub fn oom_kills() -> u64 {
    let read = |path: PathBuf| field(&std::fs::read_to_string(path).ok()?, "oom_kill");
    let in_cgroup = cgroup::own_memory_events().and_then(read);
    in_cgroup.or_else(|| read("/proc/vmstat".into())).unwrap_or(0)
}

/// Returns the running kernel's major and minor number.
pub fn kernel_version() -> (u32, u32) {
    let uname = rustix::system::uname();
    let release = uname.release().to_string_lossy();
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// Returns what a job may take for a moment before the watchdog ends it.
pub fn with_headroom(limit: u64) -> u64 {
    limit + limit / 4
}

/// Returns those of our hard limits that are tight enough to change a verdict. A sandbox cannot raise them.
pub fn tight_rlimits(limits: &Limits) -> BTreeMap<String, u64> {
    let cpu_seconds = (limits.timeout * limits.cpus as f64) as u64;
    let needs = [
        ("address_space", Resource::RLIMIT_AS, u64::MAX),
        ("cpu_seconds", Resource::RLIMIT_CPU, cpu_seconds),
        ("data", Resource::RLIMIT_DATA, u64::MAX),
        ("file_size", Resource::RLIMIT_FSIZE, limits.disk),
        ("open_files", Resource::RLIMIT_NOFILE, 4096),
        ("processes", Resource::RLIMIT_NPROC, limits.pids),
        ("stack", Resource::RLIMIT_STACK, 8 << 20),
    ];
    let mut tight = BTreeMap::new();
    for (name, resource, needed) in needs {
        if let Ok((_, hard)) = getrlimit(resource)
            && hard < needed
        {
            tight.insert(name.to_owned(), hard);
        }
    }
    tight
}
