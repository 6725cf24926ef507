//! Building the sandbox's file system and moving into it. Runs in init, before any command.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatVfsMountFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};

use crate::sandbox::diagnose::{During, SetupError, Stage};
use crate::sandbox::mount_table;
use crate::sandbox::plan::{Plan, PlannedMount, ROOT, Source, VISIBLE_IN_SYS};
use crate::tree;

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const PROC_READ_ONLY: [&str; 5] = ["sys", "sysrq-trigger", "irq", "bus", "fs"];
const PROC_HIDDEN: [&str; 5] = ["kcore", "keys", "timer_list", "sched_debug", "latency_stats"];
/// No set-user-id programs and no devices.
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// The host's directories of a plan, held open because the sandbox's user may not be able to reach them by name.
pub struct Sources(Vec<Vec<OwnedFd>>);

impl Sources {
    /// Opens the plan's sources, and moves into the job's directory, from which all other names are taken.
    pub fn open(plan: &Plan) -> Result<Self, SetupError> {
        std::env::set_current_dir(&plan.job).doing("enter the job's directory")?;
        let open = |path: &PathBuf| {
            rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
                .doing(&format!("open {}", path.display()))
        };
        let opened = plan.sources().map(|source| match source {
            Source::Overlay { lowers, .. } => lowers.iter().map(open).collect(),
            Source::Bind { path, .. } => open(path).map(|fd| vec![fd]),
        });
        opened.collect::<Result<_, _>>().map(Self)
    }
}

pub fn enter_root(plan: &Plan, sources: Sources) -> Result<(), SetupError> {
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .during(Stage::Privilege)?;
    attach(&plan.root, &sources.0[0], Path::new(ROOT))?;
    let root = tree::open_root(Path::new(ROOT)).doing("open the new root")?;
    mount_dev(&root, plan).doing("mount /dev")?;
    // The installer of a root filesystem makes its own /sys.
    if !plan.starts_empty() {
        mount_sys(&root).doing("mount /sys")?;
    }
    for (PlannedMount { source, target }, fds) in plan.mounts.iter().zip(&sources.0[1..]) {
        let is_dir =
            rustix::fs::fstat(&fds[0]).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Directory);
        let point = mount_point(&root, target, is_dir).doing(&format!("mount on {}", target.display()))?;
        attach(source, fds, &by_fd(&point))?;
    }
    // The kernel grants a fresh /proc only while the host's is still in view.
    let proc = mount_point(&root, Path::new("proc"), true).doing("make /proc")?;
    if plan.options.host_proc {
        rustix::mount::mount_bind_recursive("/proc", by_fd(&proc)).during(Stage::Proc)?;
    } else {
        mount("proc", &by_fd(&proc), PLAIN | MountFlags::NOEXEC, "").during(Stage::Proc)?;
    }
    pivot(&root).doing("pivot into the new root")?;
    protect_proc().doing("protect /proc")?;
    restrict_binds(plan).doing("restrict a bind mount")?;
    if let Some(resolv_conf) = &plan.resolv_conf {
        let file = Path::new("/etc/resolv.conf");
        // In some images it is a link into /run, which is empty here.
        if file.is_symlink() {
            let _ = std::fs::remove_file(file);
        }
        // A root filesystem without /etc has no resolver to configure.
        let _ = std::fs::write(file, resolv_conf);
    }
    Ok(())
}

/// Returns a path that leads to an open file.
fn by_fd(fd: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

fn mount(kind: &str, target: &Path, flags: MountFlags, options: &str) -> io::Result<()> {
    Ok(rustix::mount::mount(
        kind,
        target,
        kind,
        flags,
        CString::new(options)?.as_c_str(),
    )?)
}

fn attach(source: &Source, fds: &[OwnedFd], target: &Path) -> Result<(), SetupError> {
    match source {
        Source::Bind { path, .. } => {
            rustix::mount::mount_bind_recursive(by_fd(&fds[0]), target).doing(&format!("bind {}", path.display()))
        }
        Source::Overlay { upper, work, .. } => {
            let lowers: Vec<String> = fds.iter().rev().map(|fd| by_fd(fd).display().to_string()).collect();
            let lowers = lowers.join(":");
            // It is volatile because the upper layer dies with the sandbox, and unmounting would otherwise sync the whole disk.
            let options = format!("userxattr,volatile,lowerdir={lowers},upperdir={upper},workdir={work}");
            mount("overlay", target, PLAIN, &options).during(Stage::Overlay)
        }
    }
}

/// Removes the marks that keep a volatile overlay from being mounted twice, which the kernel reads only when mounting.
/// Freeing a directory can wait for the disk, and that is better done while the command runs than after it.
pub fn remove_volatile_marks(plan: &Plan, job: &OwnedFd) {
    for source in plan.sources() {
        let Source::Overlay { work, .. } = source else { continue };
        for (mark, flags) in [
            ("/volatile/dirty", AtFlags::empty()),
            ("/volatile", AtFlags::REMOVEDIR),
            ("", AtFlags::REMOVEDIR),
        ] {
            let _ = rustix::fs::unlinkat(job, format!("{work}/work/incompat{mark}"), flags);
        }
    }
}

/// Makes and opens a place to mount on. Links are refused, since a layer could aim one at the host's files.
fn mount_point(root: impl AsFd, target: &Path, is_dir: bool) -> io::Result<OwnedFd> {
    let parts = tree::confined(target)?;
    let (name, parents) = parts
        .split_last()
        .ok_or_else(|| io::Error::other("the root cannot be replaced"))?;
    if is_dir {
        return tree::descend(root, &parts, true, None);
    }
    let flags = OFlags::RDONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(
        tree::descend(root, parents, true, None)?,
        *name,
        flags,
        Mode::RUSR,
    )?)
}

fn mount_dev(root: &OwnedFd, plan: &Plan) -> io::Result<()> {
    mount(
        "tmpfs",
        &by_fd(&mount_point(root, Path::new("dev"), true)?),
        PLAIN,
        "mode=755,size=1m,nr_inodes=256",
    )?;
    let dev = Path::new(ROOT).join("dev");
    for name in DEVICES {
        std::fs::File::create_new(dev.join(name))?;
        rustix::mount::mount_bind(Path::new("/dev").join(name), dev.join(name))?;
    }
    let links = [
        ("fd", "/proc/self/fd"),
        ("stdin", "fd/0"),
        ("stdout", "fd/1"),
        ("stderr", "fd/2"),
        ("ptmx", "pts/ptmx"),
    ];
    for (name, target) in links {
        std::os::unix::fs::symlink(target, dev.join(name))?;
    }
    std::fs::create_dir(dev.join("pts"))?;
    mount(
        "devpts",
        &dev.join("pts"),
        MountFlags::NOSUID | MountFlags::NOEXEC,
        "newinstance,ptmxmode=666,mode=620,max=128",
    )?;
    // It is larger than the memory limit, so that filling it ends as breaking that limit and not as a failed write.
    let size = plan.limits.memory + plan.limits.memory / 4;
    std::fs::create_dir(dev.join("shm"))?;
    mount(
        "tmpfs",
        &dev.join("shm"),
        PLAIN,
        &format!("mode=1777,size={size},nr_inodes={}", size / 1024),
    )
}

/// Makes a read-only /sys that shows only [`VISIBLE_IN_SYS`].
fn mount_sys(root: &OwnedFd) -> io::Result<()> {
    let point = mount_point(root, Path::new("sys"), true)?;
    mount("tmpfs", &by_fd(&point), PLAIN, "mode=755,size=4k,nr_inodes=16")?;
    for on_host in VISIBLE_IN_SYS.into_iter().filter(|path| Path::new(path).is_dir()) {
        let inside = PathBuf::from(format!("{ROOT}{on_host}"));
        std::fs::create_dir_all(&inside)?;
        rustix::mount::mount_bind_recursive(on_host, &inside)?;
        make_read_only(&inside)?;
    }
    make_read_only(&Path::new(ROOT).join("sys"))
}

fn pivot(root: &OwnedFd) -> io::Result<()> {
    rustix::process::fchdir(root)?;
    // This stacks the old root on the new, from where it is detached without ever having had a name.
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}

fn protect_proc() -> io::Result<()> {
    let present = |name: &str| Some(Path::new("/proc").join(name)).filter(|path| path.exists());
    for path in PROC_READ_ONLY.into_iter().filter_map(present) {
        rustix::mount::mount_bind_recursive(&path, &path)?;
        make_read_only(&path)?;
    }
    for path in PROC_HIDDEN.into_iter().filter_map(present) {
        rustix::mount::mount_bind("/dev/null", path)?;
    }
    Ok(())
}

/// Restricts each bind mount, and each submount that a recursive bind brought along.
fn restrict_binds(plan: &Plan) -> io::Result<()> {
    let is_bind = |source: &Source| matches!(source, Source::Bind { .. });
    if is_bind(&plan.root) {
        add_flags(Path::new("/"), PLAIN)?;
    }
    if !plan.mounts.iter().any(|mount| is_bind(&mount.source)) {
        return Ok(());
    }
    let mut read_only = Vec::new();
    for entry in mount_table::read()? {
        // The last mount that covers a point is the one that is seen there.
        let covering = plan.mounts.iter().rfind(|mount| entry.point.starts_with(&mount.target));
        let flags = match covering.map(|mount| &mount.source) {
            Some(Source::Bind { writable: true, .. }) => MountFlags::NOSUID,
            Some(Source::Bind { writable: false, .. }) => MountFlags::NOSUID | MountFlags::RDONLY,
            _ => continue,
        };
        match add_flags(&entry.point, flags) {
            // The workload cannot reach a mount that we cannot.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EACCES | libc::ENOENT)) => continue,
            // The path is no mount point, since another mount hides this one. That one gets its own turn.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {}
            other => other?,
        }
        if flags.contains(MountFlags::RDONLY) {
            read_only.push(entry.point);
        }
    }
    read_only.iter().try_for_each(|point| check_read_only(point))
}

fn make_read_only(mount_point: &Path) -> io::Result<()> {
    add_flags(mount_point, MountFlags::RDONLY)?;
    check_read_only(mount_point)
}

fn check_read_only(path: &Path) -> io::Result<()> {
    if !rustix::fs::statvfs(path)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return Err(io::Error::other(format!("{} is still writable", path.display())));
    }
    Ok(())
}

/// Remounts with more flags. Those that the host set are locked, and must be repeated.
fn add_flags(path: &Path, mut flags: MountFlags) -> io::Result<()> {
    let present = rustix::fs::statvfs(path)?.f_flag.bits();
    for (kept, flag) in [
        (libc::ST_RDONLY, MountFlags::RDONLY),
        (libc::ST_NOSUID, MountFlags::NOSUID),
        (libc::ST_NODEV, MountFlags::NODEV),
        (libc::ST_NOEXEC, MountFlags::NOEXEC),
    ] {
        if present & kept != 0 {
            flags |= flag;
        }
    }
    // Access-time flags carry over by themselves when a remount names none.
    Ok(rustix::mount::mount_remount(path, flags | MountFlags::BIND, "")?)
}
