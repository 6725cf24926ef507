//! The VM backend: the same sandbox, made by the same code, inside a QEMU microVM of its own.
//!
//! Layers and mounts go in as read-only disks. The guest's pid 1 is this binary, which starts the namespace backend
//! and relays its two channels over virtio ports. Nothing of it needs a namespace on the host.

mod erofs;
mod ext4;
pub mod guest;
mod initramfs;
mod qemu;

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
pub use qemu::{PROGRAM as QEMU, version as qemu_version};
use rustix::event::PollFlags;
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::error::{BadInput, bad_input};
use crate::base::{cancel, notice};
use crate::sandbox::supervisor::handle::Connection;
use crate::sandbox::supervisor::job_dir::JobDir;
use crate::sandbox::{Access, Backend, Isolation, Limits, Machine, Mount, Network, Options, Spec, host, sys, wire};

/// For the guest's kernel and our helpers, beyond the job's own limit.
const GUEST_MEMORY: u64 = 320 << 20;
/// The machine has 24 virtio slots; the ports and the writable disk take two.
const MOST_DISKS: usize = 22;
const BOOT_PATIENCE: Duration = Duration::from_secs(180);
/// An accelerated guest that takes longer than an emulated one would is not worth waiting for.
const KVM_PATIENCE: Duration = Duration::from_secs(15);
const KVM_FAILED: &str = "kvm-failed";
const KVM_RETRY: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct ToGuest {
    /// With the guest's paths.
    spec: Spec,
    disks: usize,
    now: SystemTime,
}

#[derive(Serialize, Deserialize)]
enum FromGuest {
    Hello,
    Started(Result<Box<Isolation>, String>),
}

/// Its fields are dropped in order, so the disks go only after the machine.
struct Running {
    _qemu: qemu::Qemu,
    _job: JobDir,
}

/// Refuses what only a shared kernel can do.
pub fn check(options: &Options, mounts: &[Mount]) -> Result<()> {
    if options.network == Network::Host {
        return Err(bad_input!(
            "--net host cannot be combined with --backend vm, whose guest has no network device"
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
        match try_launch(spec, machine, true) {
            Err(error) if cancel::signal().is_none() && !error.is::<BadInput>() => kvm_failure = Some(error),
            other => return other,
        }
    }
    notice::say_once(
        "KVM is not usable, so the machine is emulated; expect it to be many times slower, and raise --timeout",
    );
    let connection = try_launch(spec, machine, false)?;
    // Only now is it clear that KVM was to blame.
    if let Some(error) = kvm_failure {
        notice::say_once(format!("with KVM, {}", format!("{error:#}").trim()));
        let _ =
            std::fs::create_dir_all(&machine.images).and_then(|()| std::fs::write(machine.images.join(KVM_FAILED), ""));
    }
    Ok(connection)
}

/// Under some nested hypervisors the device opens, and then no guest starts. That is remembered in `images`.
pub fn kvm_is_usable(images: &Path) -> bool {
    let failed = images
        .join(KVM_FAILED)
        .metadata()
        .and_then(|metadata| metadata.modified());
    std::env::var_os("PROOFBOX_NO_KVM").is_none_or(|value| value.is_empty())
        && !failed.is_ok_and(|failed| failed.elapsed().is_ok_and(|age| age < KVM_RETRY))
        && std::fs::File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

fn try_launch(spec: &Spec, machine: &Machine, kvm: bool) -> Result<Connection> {
    let job = JobDir::new(&spec.scratch, None)?;
    let mut disks = spec
        .layers
        .iter()
        .map(|layer| cached_image(machine, layer, &job))
        .collect::<Result<Vec<_>>>()?;
    let mut inside = Spec {
        layers: (0..disks.len()).map(guest::tree_of_disk).collect(),
        mounts: Vec::new(),
        limits: Limits {
            cpus: spec.limits.cpus.min(host::cores()),
            ..spec.limits
        },
        options: Options {
            backend: Backend::Namespaces,
            host_proc: false,
            ..spec.options
        },
        scratch: guest::SCRATCH.into(),
        machine: None,
    };
    for Mount { source, target, access } in &spec.mounts {
        let (except, inner_access) = match access {
            Access::CopyOnWrite { except } => (&except[..], Access::CopyOnWrite { except: Vec::new() }),
            other => (&[][..], other.clone()),
        };
        inside.mounts.push(Mount {
            source: guest::tree_of_disk(disks.len()),
            target: target.clone(),
            access: inner_access,
        });
        disks.push(match access {
            Access::Layer => cached_image(machine, source, &job)?,
            _ => write_image(source, except, job.path.join(format!("{}.erofs", disks.len())))?.0,
        });
    }
    if disks.len() > MOST_DISKS {
        return Err(bad_input!(
            "--backend vm takes at most {MOST_DISKS} layers and mounts; bind fewer, larger folders"
        ));
    }
    // Roomier than the limit, so that a hog is ended by name and not by a failed write. Copied layers need room too.
    let copies = if spec.options.no_overlay {
        disks.iter().map(|disk| disk.metadata().map_or(0, |m| m.len())).sum()
    } else {
        0
    };
    let writable = job.path.join("writable.ext4");
    ext4::format(
        &writable,
        spec.limits.disk + spec.limits.disk / 4 + 2 * copies + (512 << 20),
    )?;
    let (initramfs, libraries) = initramfs::write(&machine.kernel, &spec.scratch)?;
    let ((keeper, keeper_port), (init, init_port)) = (UnixStream::pair()?, UnixStream::pair()?);
    let qemu = qemu::Qemu::start(&qemu::Plan {
        kernel: &machine.kernel.join("vmlinuz"),
        initramfs: &initramfs,
        libraries: &libraries,
        read_only: &disks,
        writable: &writable,
        ports: [
            (guest::KEEPER_PORT, keeper_port.as_fd()),
            (guest::INIT_PORT, init_port.as_fd()),
        ],
        memory: spec.limits.memory + spec.limits.memory / 32 + GUEST_MEMORY,
        cpus: inside.limits.cpus,
        kvm,
        // The guest keeps the time limit itself; this is for a guest that has stopped answering.
        lifetime: Duration::from_secs_f64(spec.limits.timeout) + 2 * BOOT_PATIENCE,
    })?;
    drop((keeper_port, init_port));
    let started = (|| {
        hear(&keeper, if kvm { KVM_PATIENCE } else { BOOT_PATIENCE })?;
        wire::send(
            &keeper,
            &ToGuest {
                spec: inside,
                disks: disks.len(),
                now: SystemTime::now(),
            },
            &[],
        )?;
        match hear(&keeper, BOOT_PATIENCE)? {
            FromGuest::Started(started) => started.map_err(|why| anyhow!("in the guest: {why}")),
            FromGuest::Hello => bail!("the guest answered out of turn"),
        }
    })();
    let isolation = match started {
        Ok(inner) => Isolation {
            backend: Backend::Vm,
            accelerator: Some(if kvm { "kvm" } else { "emulation" }.into()),
            outer_container: host::outer_container(),
            ..*inner
        },
        Err(error) => bail!("the virtual machine did not start: {error:#}\n{}", qemu.stop().trim()),
    };
    Ok(Connection {
        keeper,
        init,
        isolation,
        resources: Box::new(Running { _qemu: qemu, _job: job }),
    })
}

fn hear(keeper: &UnixStream, patience: Duration) -> Result<FromGuest> {
    let deadline = std::time::Instant::now() + patience;
    loop {
        let left = deadline
            .checked_duration_since(std::time::Instant::now())
            .context("it does not answer")?;
        let ready = sys::poll(
            &[sys::readable(keeper), (Some(cancel::fd()), PollFlags::IN)],
            Some(left),
        )?;
        cancel::check()?;
        if ready[0] {
            return Ok(wire::receive(keeper)?.context("it stopped")?.0);
        }
    }
}

fn write_image(source: &Path, except: &[PathBuf], image: PathBuf) -> Result<(PathBuf, std::fs::File)> {
    let file = fs_err::File::create(&image)?.into_file();
    erofs::write(source, guest::TREE, except, host::NOBODY, &file)
        .with_context(|| format!("cannot make a disk of {}", source.display()))?;
    Ok((image, file))
}

/// A layer's directory is named by its content, so its image is made once for each unpacking: a layer that is
/// unpacked again had lost a file, which its old image may lack too.
fn cached_image(machine: &Machine, layer: &Path, job: &JobDir) -> Result<PathBuf> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let copy = fs_err::metadata(layer)?;
    let key = Digest::of_json(&(erofs::REVISION, layer, copy.ino(), copy.ctime(), copy.ctime_nsec()));
    let image = machine.images.join(format!("{}.erofs", key.hex()));
    let _turn = ONE_AT_A_TIME.lock().unwrap();
    if !image.exists() {
        let (staged, file) = write_image(layer, &[], job.path.join("layer.erofs"))?;
        file.sync_all()?;
        fs_err::create_dir_all(&machine.images)?;
        fs_err::rename(staged, &image)?;
    }
    Ok(image)
}
