//! What this machine, and our allocation on it, have to offer.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::sandbox::sys::field;
use crate::sandbox::{Limits, cgroup};

/// The host user behind the sandbox's root, when proofbox is started by a root that has one to give.
pub(super) const NOBODY: u32 = 65534;

fn slurm(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok().filter(|&number| number > 0)
}

/// The cores that we may keep busy, by affinity mask, cgroup quota and Slurm allocation.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| {
        let usable = std::thread::available_parallelism().map_or(1, usize::from);
        let allotted = slurm("SLURM_CPUS_PER_TASK").or_else(|| slurm("SLURM_CPUS_ON_NODE"));
        allotted.map_or(usable, |allotted| usable.min(allotted as usize))
    });
    *CORES
}

/// The kernel and processor, which a build can ask about without opening a file.
pub fn kind() -> &'static str {
    static KIND: LazyLock<String> = LazyLock::new(|| {
        use std::io::BufRead;
        // Only the first processor: the kernel is slow to describe hundreds.
        let lines = std::fs::File::open("/proc/cpuinfo")
            .into_iter()
            .flat_map(|file| std::io::BufReader::new(file).lines());
        let described = lines.map_while(Result::ok).take_while(|line| !line.is_empty());
        let lasting = described.filter(|line| ["model", "flags", "address"].iter().any(|name| line.starts_with(name)));
        lasting.fold(
            rustix::system::uname().release().to_string_lossy().into_owned(),
            |kind, line| kind + "\n" + &line,
        )
    });
    &KIND
}

/// The bytes that all our jobs together may use, by installed memory, cgroup limits and Slurm allocation.
pub fn memory() -> u64 {
    static MEMORY: LazyLock<u64> = LazyLock::new(|| {
        let info = rustix::system::sysinfo();
        let per_cpu = slurm("SLURM_MEM_PER_CPU").map(|each| each * cores() as u64);
        let allotted = slurm("SLURM_MEM_PER_NODE").or(per_cpu).map(|megabytes| megabytes << 20);
        [allotted, cgroup::inherited_memory_limit()]
            .into_iter()
            .flatten()
            .fold(info.totalram * u64::from(info.mem_unit), u64::min)
    });
    *MEMORY
}

/// Whether a cgroup will hold sandboxes to their memory limit, rather than the watchdog.
pub fn memory_is_exact(options: &crate::sandbox::Options) -> bool {
    options.backend == crate::sandbox::Backend::Namespaces && !options.no_cgroup && cgroup::parents().memory.is_some()
}

/// The uid and gid that must own whatever a sandbox is to see as its own, if they differ from ours.
pub fn sandbox_owner() -> Option<u32> {
    static OWNER: LazyLock<Option<u32>> = LazyLock::new(|| {
        let maps_nobody = |file: &str| {
            std::fs::read_to_string(file).unwrap_or_default().lines().any(|line| {
                let numbers: Vec<u64> = line.split_whitespace().filter_map(|word| word.parse().ok()).collect();
                matches!(numbers[..], [first, _, count] if (first..first + count).contains(&NOBODY.into()))
            })
        };
        // Root in a one-uid container is already an ordinary user outside it.
        let is_root = rustix::process::geteuid().is_root();
        (is_root && maps_nobody("/proc/self/uid_map") && maps_nobody("/proc/self/gid_map")).then_some(NOBODY)
    });
    *OWNER
}

/// The kind of container that proofbox itself runs in, by the marks that runtimes leave.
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

/// Whether an overlay may be tried on `path`. Only local file systems qualify: over GPFS it has panicked a kernel.
pub fn is_local(path: &Path) -> bool {
    const EXT4: i64 = 0xef53;
    const XFS: i64 = 0x5846_5342;
    const BTRFS: i64 = 0x9123_683e;
    const F2FS: i64 = 0xf2f5_2010;
    const ZFS: i64 = 0x2fc1_2fc1;
    const EROFS: i64 = 0xe0f5_e1e2;
    const SQUASHFS: i64 = 0x7371_7368;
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

/// A kernel setting by its sysctl name.
pub fn sysctl(name: &str) -> Option<i64> {
    std::fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/")))
        .ok()?
        .trim()
        .parse()
        .ok()
}

/// How often the out-of-memory killer has struck in our own cgroup or, failing that, on the machine.
pub fn oom_kills() -> u64 {
    let sources = cgroup::own_memory_events()
        .into_iter()
        .chain([PathBuf::from("/proc/vmstat")]);
    sources
        .filter_map(|path| field(&std::fs::read_to_string(path).ok()?, "oom_kill"))
        .next()
        .unwrap_or(0)
}

pub(super) struct MountEntry {
    /// The directory of the file system that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub options: String,
}

pub(super) fn mount_table() -> std::io::Result<Vec<MountEntry>> {
    let table = fs_err::read("/proc/self/mountinfo")?;
    let entries = table.split(|&byte| byte == b'\n').filter_map(|line| {
        let words: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
        let dash = words.iter().position(|word| *word == b"-")?;
        let text = |index: usize| Some(String::from_utf8_lossy(words.get(index)?).into_owned());
        Some(MountEntry {
            root: unescape(words.get(3)?),
            point: unescape(words.get(4)?),
            kind: text(dash + 1)?,
            options: text(dash + 3)?,
        })
    });
    Ok(entries.collect())
}

/// The kernel writes white space and backslashes in paths as three octal digits.
fn unescape(mut word: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    loop {
        word = match word {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into(),
        }
    }
}

/// The running kernel's major and minor number.
pub fn kernel_version() -> (u32, u32) {
    let uname = rustix::system::uname();
    let release = uname.release().to_string_lossy();
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// What a job may take for a moment before the watchdog ends it.
pub fn with_headroom(limit: u64) -> u64 {
    limit + limit / 4
}

/// Hard limits of ours, which a sandbox inherits and cannot raise, that are tight enough to change a verdict.
pub fn tight_rlimits(limits: &Limits) -> BTreeMap<String, u64> {
    use rustix::process::{Resource, getrlimit};
    let needed = [
        ("address_space", Resource::As, u64::MAX),
        (
            "cpu_seconds",
            Resource::Cpu,
            (limits.timeout * limits.cpus as f64) as u64,
        ),
        ("data", Resource::Data, u64::MAX),
        ("file_size", Resource::Fsize, limits.disk),
        ("open_files", Resource::Nofile, 4096),
        ("processes", Resource::Nproc, limits.pids),
        ("stack", Resource::Stack, 8 << 20),
    ];
    let tight = |(name, resource, needed): (&str, _, u64)| {
        Some((
            name.to_owned(),
            getrlimit(resource).maximum.filter(|&hard| hard < needed)?,
        ))
    };
    needed.into_iter().filter_map(tight).collect()
}
