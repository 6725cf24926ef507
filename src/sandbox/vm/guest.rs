//! Pid 1 of the virtual machine.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result};
use rustix::mount::MountFlags;
use rustix::process::{Resource, Rlimit};

use super::{FromGuest, ToGuest};
use crate::sandbox::supervisor::handle::Connection;
use crate::sandbox::{supervisor::namespaces, sys, wire};

pub const ARGUMENT: &str = "--vm-guest";
pub const KEEPER_PORT: &str = "keeper";
pub const INIT_PORT: &str = "init";
pub const WRITABLE_DISK: &str = "writable";
pub const SCRATCH: &str = "/scratch";
/// The one entry of each read-only disk: a directory, or a single file.
pub const TREE: &str = "tree";
pub const MODULES: &str = "modules";

pub fn disk_name(number: usize) -> String {
    format!("disk{number}")
}

pub fn tree_of_disk(number: usize) -> PathBuf {
    Path::new("/").join(disk_name(number)).join(TREE)
}

/// When it exits the kernel panics, which ends QEMU.
pub fn main() -> ! {
    if let Err(error) = serve() {
        eprintln!("proofbox guest: {error:#}");
        // The console is slow, and a panic does not wait for it.
        std::thread::sleep(Duration::from_millis(200));
    }
    sys::exit(1)
}

fn serve() -> Result<()> {
    boot()?;
    let open = |name| {
        File::options()
            .read(true)
            .write(true)
            .open(device("virtio-ports", "name", name)?)
            .context("cannot open a port")
    };
    let (keeper_port, init_port) = (open(KEEPER_PORT)?, open(INIT_PORT)?);
    // A read from a port that the host has not connected yet looks like its end. A write waits.
    wire::send(&keeper_port, &FromGuest::Hello, &[])?;
    sys::poll(
        &[(
            Some(std::os::fd::AsFd::as_fd(&init_port)),
            rustix::event::PollFlags::OUT,
        )],
        None,
    )?;
    let (request, _) = wire::receive(&keeper_port)?.context("the host has gone")?;
    let started = start(&request);
    let answer = started
        .as_ref()
        .map(|connection| Box::new(connection.isolation.clone()))
        .map_err(|error| format!("{error:#}"));
    wire::send(&keeper_port, &FromGuest::Started(answer), &[])?;
    let Connection { keeper, init, .. } = &started?;
    std::thread::scope(|scope| {
        scope.spawn(|| relay_frames(init, &init_port));
        scope.spawn(|| relay_frames(keeper, &keeper_port));
        scope.spawn(|| relay_bytes(&init_port, init));
        relay_bytes(&keeper_port, keeper);
        sys::exit(0)
    })
}

fn mount(source: &Path, target: &Path, kind: &str, flags: MountFlags) -> Result<()> {
    fs_err::create_dir_all(target)?;
    rustix::mount::mount(source, target, kind, flags, None)
        .with_context(|| format!("cannot mount {}", target.display()))
}

fn boot() -> Result<()> {
    // The kernel's first root cannot be pivoted away from, so a mount of it is laid over it.
    fs_err::create_dir_all("/root")?;
    rustix::mount::mount_bind("/", "/root")?;
    std::env::set_current_dir("/root")?;
    rustix::mount::mount_move(".", "/")?;
    rustix::process::chroot(".")?;
    for (target, kind) in [
        ("/proc", "proc"),
        ("/sys", "sysfs"),
        ("/dev", "devtmpfs"),
        ("/sys/fs/cgroup", "cgroup2"),
    ] {
        mount(Path::new(kind), Path::new(target), kind, MountFlags::empty())?;
    }
    fs_err::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids")?;
    // The kernel's own defaults follow the size of this small machine, and would be limits that nobody chose.
    fs_err::write("/proc/sys/kernel/threads-max", "1000000")?;
    fs_err::write("/proc/sys/fs/file-max", "10000000")?;
    for (resource, limit) in [(Resource::Nofile, Some(65536)), (Resource::Nproc, None)] {
        rustix::process::setrlimit(
            resource,
            Rlimit {
                current: limit,
                maximum: limit,
            },
        )?;
    }
    let mut modules = fs_err::read_dir(Path::new("/").join(MODULES))?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    modules.sort();
    for module in modules {
        rustix::system::finit_module(File::open(&module)?, c"", 0)
            .with_context(|| format!("cannot load {}", module.display()))?;
    }
    Ok(())
}

/// Waits for the device of `class` whose `attribute` is `value`.
fn device(class: &str, attribute: &str, value: &str) -> Result<PathBuf> {
    let began = Instant::now();
    while began.elapsed() < super::BOOT_PATIENCE / 2 {
        let mut devices = std::fs::read_dir(Path::new("/sys/class").join(class))?.flatten();
        let found = devices.find(|device| {
            std::fs::read_to_string(device.path().join(attribute)).is_ok_and(|text| text.trim() == value)
        });
        if let Some(path) = found
            .map(|device| Path::new("/dev").join(device.file_name()))
            .filter(|path| path.exists())
        {
            return Ok(path);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    anyhow::bail!("no device {value} appeared")
}

fn start(request: &ToGuest) -> Result<Connection> {
    let now = request.now.duration_since(UNIX_EPOCH)?;
    rustix::time::clock_settime(rustix::time::ClockId::Realtime, now.try_into()?)?;
    mount(
        &device("block", "serial", WRITABLE_DISK)?,
        Path::new(SCRATCH),
        "ext4",
        MountFlags::NOATIME,
    )?;
    for name in (0..request.disks).map(disk_name) {
        mount(
            &device("block", "serial", &name)?,
            &Path::new("/").join(&name),
            "erofs",
            MountFlags::RDONLY,
        )?;
    }
    namespaces::launch(&request.spec)
}

/// A port cannot be closed without losing what it still holds, so the end is sent as a frame, after whole ones.
fn relay_frames(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    while let Some((message, bytes)) = wire::receive::<Box<serde_json::value::RawValue>>(&mut from)? {
        wire::send(&mut to, &message, &bytes)?;
    }
    wire::send_hang_up(to)
}

/// Goes on reading after `to` has gone, so that the host is never left blocked in a write.
fn relay_bytes(mut from: impl Read, mut to: impl Write) {
    let mut buffer = vec![0; wire::CHUNK];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let _ = to.write_all(&buffer[..count]);
    }
}
