//! The VM backend: the same sandbox, made by the same code, inside a QEMU microVM of its own.
//!
//! Layers and mounts go in as read-only disks. The guest's pid 1 is this binary, which starts the namespace backend
//! and relays its two channels over virtio ports. Nothing of it needs a namespace on the host.

mod countdown;
mod erofs;
mod ext4;
pub mod guest;
mod initramfs;
mod machine;
pub(super) mod protocol;
mod qemu;

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};

use self::countdown::Countdown;
pub use self::machine::{USUAL_PROGRAM as QEMU, version as qemu_version};
use self::protocol::{BOOT_TIMEOUT, FromGuest, ToGuest};
use self::qemu::{Accelerator, Qemu};
use crate::base::digest::Digest;
use crate::base::error::{BadInput, bad_input};
use crate::base::{cancel, notice};
use crate::sandbox::supervisor::connection::Connection;
use crate::sandbox::supervisor::job_dir::JobDir;
use crate::sandbox::{Access, Backend, Isolation, Limits, Machine, Mount, Network, Options, Spec, host, sys, wire};

/// The memory for the guest's kernel and our own processes, beyond the job's limit.
const GUEST_MEMORY: u64 = 320 << 20;
/// The machine has 24 virtio slots. The ports and the writable disk take two.
const MAX_DISKS: usize = 22;
/// An accelerated guest that takes longer than an emulated one would is not worth waiting for.
const KVM_BOOT_TIMEOUT: Duration = Duration::from_secs(15);
/// The time of this file, in the folder of images, says when KVM last failed.
const KVM_FAILED: &str = "kvm-failed";
const KVM_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// The fields are dropped in order, so the disks go only after the machine.
struct Resources {
    _qemu: Qemu,
    _job: JobDir,
}

/// Refuses what only a shared kernel can do.
pub fn check(options: &Options, mounts: &[Mount]) -> Result<()> {
    if options.network != Network::None {
        return Err(bad_input!(
            "--net host and --net outbound cannot be combined with --backend vm, whose guest has no network device"
        ));
    }
    if mounts.iter().any(|mount| mount.access == Access::Writable) {
        return Err(bad_input!(
            "--bind cannot be combined with --backend vm; use --ro-bind, and --copy-out for results"
        ));
    }
    Ok(())
}

pub fn launch(spec: &Spec) -> Result<Connection> {
    check(&spec.options, &spec.mounts)?;
    let machine = spec.machine.as_ref().context("the VM backend was given no kernel")?;
    let mut kvm_failure = None;
    if kvm_is_usable(&machine.images) {
        match try_launch(spec, machine, Accelerator::Kvm) {
            Err(error) if cancel::signal().is_none() && !error.is::<BadInput>() => kvm_failure = Some(error),
            other => return other,
        }
    }
    notice::say_once(
        "KVM is not usable, so the machine is emulated; expect it to be many times slower, and raise --timeout",
    );
    let connection = try_launch(spec, machine, Accelerator::Emulation)?;
    // Only now is it clear that KVM was to blame.
    if let Some(error) = kvm_failure {
        notice::say_once(format!("with KVM, {}", format!("{error:#}").trim()));
        let _ =
            std::fs::create_dir_all(&machine.images).and_then(|()| std::fs::write(machine.images.join(KVM_FAILED), ""));
    }
    Ok(connection)
}

/// Returns whether KVM is worth trying. Under some nested hypervisors the device opens, and then no guest starts.
pub fn kvm_is_usable(images: &Path) -> bool {
    let is_turned_off = std::env::var_os("PROOFBOX_NO_KVM").is_some_and(|value| !value.is_empty());
    let last_failure = images.join(KVM_FAILED).metadata().and_then(|file| file.modified());
    let failed_lately = last_failure.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < KVM_RETRY_AFTER));
    !is_turned_off && !failed_lately && std::fs::File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

fn try_launch(spec: &Spec, machine: &Machine, accelerator: Accelerator) -> Result<Connection> {
    let job = JobDir::new(&spec.scratch, None)?;
    let read_only = make_read_only_disks(spec, machine, &job)?;
    let writable = make_writable_disk(spec, &read_only, &job)?;
    let initramfs = initramfs::write(&machine.kernel, &spec.scratch)?;
    let guest_spec = translate_for_guest(spec);
    let (keeper, keeper_port) = UnixStream::pair()?;
    let (init, init_port) = UnixStream::pair()?;
    tracing::debug!(?accelerator, disks = read_only.len(), "starting a virtual machine");
    let qemu = Qemu::start(qemu::Plan {
        kernel: &machine.kernel.join("vmlinuz"),
        initramfs: &initramfs,
        read_only: &read_only,
        writable: &writable,
        keeper_port,
        init_port,
        memory: spec.limits.memory + spec.limits.memory / 32 + GUEST_MEMORY,
        cpus: guest_spec.limits.cpus,
        accelerator,
        // The guest keeps the time limit itself. This one is for a guest that has stopped answering.
        lifetime: Duration::from_secs_f64(spec.limits.timeout) + 2 * BOOT_TIMEOUT,
    })?;
    let in_guest = match start_in_guest(&keeper, guest_spec, read_only.len(), accelerator) {
        Ok(isolation) => isolation,
        Err(error) => bail!("the virtual machine did not start: {error:#}\n{}", qemu.stop().trim()),
    };
    Ok(Connection {
        keeper,
        keeper_pid: None,
        init,
        isolation: Isolation {
            backend: Backend::Vm,
            accelerator: Some(accelerator.name().into()),
            outer_container: host::outer_container(),
            ..in_guest
        },
        gateway: None,
        resources: Box::new(Resources { _qemu: qemu, _job: job }),
    })
}

/// Makes a disk of each layer, and then of each mount.
fn make_read_only_disks(spec: &Spec, machine: &Machine, job: &JobDir) -> Result<Vec<PathBuf>> {
    if spec.layers.len() + spec.mounts.len() > MAX_DISKS {
        return Err(bad_input!(
            "--backend vm takes at most {MAX_DISKS} layers and mounts; bind fewer, larger folders"
        ));
    }
    let mut disks = Vec::new();
    for layer in &spec.layers {
        disks.push(cached_image(machine, layer, job)?);
    }
    for mount in &spec.mounts {
        if mount.access == Access::Layer {
            disks.push(cached_image(machine, &mount.source, job)?);
            continue;
        }
        let except = match &mount.access {
            Access::CopyOnWrite { except } => except.as_slice(),
            _ => &[],
        };
        let image = job.path.join(format!("{}.erofs", disks.len()));
        write_image(&mount.source, except, &image)?;
        disks.push(image);
    }
    Ok(disks)
}

fn make_writable_disk(spec: &Spec, read_only: &[PathBuf], job: &JobDir) -> Result<PathBuf> {
    // The disk is larger than the limit, so that a job which fills it breaks the limit before a write fails.
    let mut size = host::with_headroom(spec.limits.disk) + (512 << 20);
    if spec.options.no_overlay {
        // The copies of the layers need room too.
        for disk in read_only {
            size += 2 * fs_err::metadata(disk)?.len();
        }
    }
    let path = job.path.join("writable.ext4");
    ext4::format(&path, size)?;
    Ok(path)
}

/// Returns the same sandbox as the guest must make it, from the disks of [`make_read_only_disks`].
fn translate_for_guest(spec: &Spec) -> Spec {
    let translate_mount = |(mount, disk): (&Mount, usize)| Mount {
        source: protocol::tree_of_disk(disk),
        target: mount.target.clone(),
        access: match &mount.access {
            // The disk has left out the exceptions already.
            Access::CopyOnWrite { .. } => Access::CopyOnWrite { except: Vec::new() },
            other => other.clone(),
        },
    };
    Spec {
        layers: (0..spec.layers.len()).map(protocol::tree_of_disk).collect(),
        mounts: spec
            .mounts
            .iter()
            .zip(spec.layers.len()..)
            .map(translate_mount)
            .collect(),
        limits: Limits {
            cpus: spec.limits.cpus.min(host::cores()),
            ..spec.limits
        },
        options: Options {
            backend: Backend::Namespaces,
            host_proc: false,
            ..spec.options
        },
        users: spec.users,
        reach: spec.reach.clone(),
        scratch: protocol::SCRATCH.into(),
        spare_copies: None,
        machine: None,
    }
}

/// Waits for the guest to boot, and has it start the sandbox.
fn start_in_guest(keeper: &UnixStream, spec: Spec, disks: usize, accelerator: Accelerator) -> Result<Isolation> {
    let boot_timeout = match accelerator {
        Accelerator::Kvm => KVM_BOOT_TIMEOUT,
        Accelerator::Emulation => BOOT_TIMEOUT,
    };
    receive(keeper, boot_timeout)?;
    let now = SystemTime::now();
    wire::send(keeper, &ToGuest { spec, disks, now }, &[])?;
    match receive(keeper, BOOT_TIMEOUT)? {
        FromGuest::Started(Ok(isolation)) => Ok(*isolation),
        FromGuest::Started(Err(why)) => Err(anyhow!("in the guest: {why}")),
        FromGuest::Hello => bail!("the guest answered out of turn"),
    }
}

fn receive(keeper: &UnixStream, timeout: Duration) -> Result<FromGuest> {
    let mut countdown = Countdown::new(timeout);
    while let Some(wait) = countdown.next_wait() {
        let [has_message] = sys::poll_readable([Some(keeper.as_fd())], Some(wait))?;
        cancel::check()?;
        if has_message {
            let (message, _) = wire::receive(keeper)?.context("it stopped")?;
            return Ok(message);
        }
    }
    bail!("it does not answer")
}

fn write_image(source: &Path, except: &[PathBuf], image: &Path) -> Result<std::fs::File> {
    let file = fs_err::File::create(image)?.into_file();
    erofs::write(source, protocol::TREE, except, host::NOBODY, &file)
        .with_context(|| format!("cannot make a disk of {}", source.display()))?;
    Ok(file)
}

/// Returns a layer's image, which is made once for each unpacking of the layer.
///
/// A layer that was unpacked again had been damaged, and its old image may be damaged too.
fn cached_image(machine: &Machine, layer: &Path, job: &JobDir) -> Result<PathBuf> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let folder = fs_err::metadata(layer)?;
    let key = Digest::of_json(&(
        erofs::REVISION,
        layer,
        folder.ino(),
        folder.ctime(),
        folder.ctime_nsec(),
    ));
    let image = machine.images.join(format!("{}.erofs", key.hex()));
    let _lock = ONE_AT_A_TIME.lock().unwrap();
    if !image.exists() {
        let staged = job.path.join("layer.erofs");
        write_image(layer, &[], &staged)?.sync_all()?;
        fs_err::create_dir_all(&machine.images)?;
        fs_err::rename(staged, &image)?;
    }
    Ok(image)
}
