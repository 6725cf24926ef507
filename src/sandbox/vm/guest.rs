//! Pid 1 of the virtual machine.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};
use rustix::mount::MountFlags;

use super::protocol::{
    BOOT_TIMEOUT, FromGuest, HEARTBEAT_PORT, INIT_PORT, KEEPER_PORT, MODULES, SCRATCH, ToGuest, WRITABLE_DISK,
    disk_name,
};
use crate::base::log;
use crate::sandbox::supervisor::connection::Connection;
use crate::sandbox::supervisor::namespaces;
use crate::sandbox::sys::{self, Watch};
use crate::sandbox::{process, wire};

/// Runs the guest. It exits only on a failure. The kernel then panics, which ends QEMU.
pub fn main() -> ! {
    let _ = log::start();
    let _span = tracing::error_span!("guest").entered();
    if let Err(error) = serve() {
        eprintln!("proofbox guest: {error:#}");
        // The console is slow, and a panic does not wait for it.
        std::thread::sleep(Duration::from_millis(200));
    }
    process::exit(1)
}

fn serve() -> Result<()> {
    boot()?;
    tracing::debug!("the guest has booted");
    let keeper_port = open_port(KEEPER_PORT)?;
    let init_port = open_port(INIT_PORT)?;
    // A read from a port that the host has not connected yet looks like its end. A write waits.
    wire::send(&keeper_port, &FromGuest::Hello, &[])?;
    sys::poll(&[Watch::writable(init_port.as_fd())], None)?;
    let (request, _) = wire::receive(&keeper_port)?.context("the host has gone")?;
    let started = start(&request);
    let answer = match &started {
        Ok(connection) => Ok(Box::new(connection.isolation.clone())),
        Err(error) => Err(format!("{error:#}")),
    };
    wire::send(&keeper_port, &FromGuest::Started(answer), &[])?;
    let Connection { keeper, init, .. } = &started?;
    std::thread::scope(|scope| {
        scope.spawn(|| relay_frames(init, &init_port));
        scope.spawn(|| relay_frames(keeper, &keeper_port));
        scope.spawn(|| relay_bytes(&init_port, init));
        relay_bytes(&keeper_port, keeper);
        // The host has hung up and is about to kill QEMU. An exit would print a kernel panic, which it shows as a fault.
        loop {
            std::thread::park();
        }
    })
}

fn find_port(name: &str) -> Result<PathBuf> {
    find_device("virtio-ports", "name", name)
}

fn open_port(name: &str) -> Result<File> {
    let port = File::options().read(true).write(true).open(find_port(name)?);
    port.context("cannot open a port")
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
    setrlimit(Resource::RLIMIT_NOFILE, 65536, 65536)?;
    setrlimit(Resource::RLIMIT_NPROC, RLIM_INFINITY, RLIM_INFINITY)?;
    setrlimit(Resource::RLIMIT_SIGPENDING, 65536, 65536)?;
    load_modules()
}

fn load_modules() -> Result<()> {
    let mut modules = Vec::new();
    for entry in fs_err::read_dir(Path::new("/").join(MODULES))? {
        modules.push(entry?.path());
    }
    modules.sort();
    for module in modules {
        rustix::system::finit_module(File::open(&module)?, c"", 0)
            .with_context(|| format!("cannot load {}", module.display()))?;
    }
    Ok(())
}

/// Waits for the device of `class` whose `attribute` is `value`.
fn find_device(class: &str, attribute: &str, value: &str) -> Result<PathBuf> {
    let began = Instant::now();
    while began.elapsed() < BOOT_TIMEOUT / 2 {
        for device in std::fs::read_dir(Path::new("/sys/class").join(class))?.flatten() {
            let text = std::fs::read_to_string(device.path().join(attribute)).unwrap_or_default();
            let node = Path::new("/dev").join(device.file_name());
            if text.trim() == value && node.exists() {
                return Ok(node);
            }
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    bail!("no device {value} appeared")
}

fn start(request: &ToGuest) -> Result<Connection> {
    let now = request.now.duration_since(UNIX_EPOCH)?;
    rustix::time::clock_settime(rustix::time::ClockId::Realtime, now.try_into()?)?;
    let writable = find_device("block", "serial", WRITABLE_DISK)?;
    mount(&writable, Path::new(SCRATCH), "ext4", MountFlags::NOATIME)?;
    for name in (0..request.disks).map(disk_name) {
        let disk = find_device("block", "serial", &name)?;
        mount(&disk, &Path::new("/").join(&name), "erofs", MountFlags::RDONLY)?;
    }
    namespaces::launch_with_heartbeat(&request.spec, Some(&find_port(HEARTBEAT_PORT)?))
}

/// Copies whole frames, and then sends the end as a frame. Closing a port would lose what it still holds.
fn relay_frames(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    while let Some((message, bytes)) = wire::receive::<Box<serde_json::value::RawValue>>(&mut from)? {
        wire::send(&mut to, &message, &bytes)?;
    }
    wire::send_hang_up(to)
}

/// Copies bytes. It goes on reading after `to` has gone, so that the host is never left blocked in a write.
fn relay_bytes(mut from: impl Read, mut to: impl Write) {
    let mut buffer = vec![0; wire::CHUNK];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let _ = to.write_all(&buffer[..count]);
    }
}
