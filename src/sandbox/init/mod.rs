//! Pid 1 of a sandbox: confines itself, then serves the supervisor's requests and reaps orphans.

pub mod bpf;
pub mod mounts;
pub mod seccomp;
pub mod shared_init;
pub mod spawn;
pub mod trampoline;

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::process::{DumpableBehavior, Gid, Resource, Rlimit, Signal, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::sandbox::diagnose::{During, SetupError, Stage};
use crate::sandbox::init::mounts::Sources;
use crate::sandbox::init::seccomp::Policy;
use crate::sandbox::init::spawn::Launcher;
use crate::sandbox::init::trampoline::Trampoline;
use crate::sandbox::observer::Observer;
use crate::sandbox::supervisor::namespaces::Plan;
use crate::sandbox::wire::{self, CHUNK, ChunkReader, ChunkWriter, FromInit, ToInit};
use crate::sandbox::{host, supervisor::cpus, sys};
use crate::tree::{self, Times, Unpack};

/// Those of Docker's defaults that concern files, ids, signals and ports. Published test lists were made with them.
pub const WORKLOAD_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// Forks allowed past the limit where no cgroup counts them, so that the watchdog sees it broken.
const PIDS_SLACK: u64 = 32;

pub fn main(plan: &Plan, entrances: &[File], keeper: &UnixStream, supervisor: &UnixStream, observer: Observer) -> i32 {
    match confine(plan, entrances, keeper, supervisor) {
        Ok(trampoline) => {
            let served = wire::send(keeper, &Ok::<(), SetupError>(()), &[])
                .and_then(|()| serve(supervisor, keeper, Launcher::new(trampoline, observer)?));
            served.is_err().into()
        }
        Err(error) => wire::send(keeper, &Err::<(), _>(error), &[]).is_err().into(),
    }
}

/// The order matters throughout: each step needs a privilege that a later one gives up.
fn confine(
    plan: &Plan,
    entrances: &[File],
    keeper: &UnixStream,
    supervisor: &UnixStream,
) -> Result<Trampoline, SetupError> {
    entrances
        .iter()
        .try_for_each(|mut entrance| entrance.write_all(b"0"))
        .doing("join the job's cgroup")?;
    sys::unshare(libc::CLONE_NEWCGROUP).during(Stage::Namespace("cgroup".into()))?;
    sys::close_all_except(&[keeper.as_fd(), supervisor.as_fd()]).doing("close inherited files")?;
    rustix::process::setsid().doing("start a session")?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let sources = Sources::open(plan)?;
    if plan.owner.is_some() {
        rustix::thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT).during(Stage::Privilege)?;
        rustix::thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT).during(Stage::Privilege)?;
    }
    // After the change of user, which clears it. Whether the keeper died before now shows on its socket.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).doing("follow the keeper")?;
    if sys::poll(&[sys::readable(keeper)], Some(Duration::ZERO)).doing("follow the keeper")?[0] {
        sys::exit(1);
    }
    mounts::enter_root(plan, sources)?;
    rustix::stdio::dup2_stderr(io::stdin()).doing("let go of the host's terminal")?;
    set_rlimits(plan).doing("set resource limits")?;
    cpus::pin_to(&plan.cpus).doing("set the CPU affinity")?;
    let trampoline = Trampoline::new().doing("make a program in memory (is vm.memfd_noexec 2?)")?;
    drop_capabilities().doing("drop capabilities")?;
    let policy = Policy {
        memory_is_counted: plan.groups.memory.is_some(),
        pinned: plan.pinned,
        skips_flushes: plan.from_nothing,
    };
    bpf::install(&seccomp::workload_filter(&policy)).during(Stage::Seccomp)?;
    if sys::unshare(libc::CLONE_NEWUSER).is_ok() {
        return Err(io::Error::other("nested user namespaces are still allowed")).during(Stage::Seccomp);
    }
    Ok(trampoline)
}

/// The same limits whatever the caller's shell had, as far as its hard limits allow.
fn set_rlimits(plan: &Plan) -> io::Result<()> {
    let set = |resource, soft: Option<u64>, hard: Option<u64>| {
        let inherited = rustix::process::getrlimit(resource).maximum;
        let maximum = [hard, inherited].into_iter().flatten().min();
        rustix::process::setrlimit(
            resource,
            Rlimit {
                current: [soft, maximum].into_iter().flatten().min(),
                maximum,
            },
        )
    };
    for resource in [
        Resource::As,
        Resource::Cpu,
        Resource::Data,
        Resource::Rss,
        Resource::Nproc,
    ] {
        set(resource, None, None)?;
    }
    set(Resource::Stack, Some(8 << 20), None)?;
    set(Resource::Nofile, None, Some(65536))?;
    // One byte, unlike none, also keeps the kernel from starting the host's core-dump handler.
    set(Resource::Core, None, Some(1))?;
    // A backstop only: the watchdog ends the job first, and names the limit. It applies to /dev/shm too.
    set(
        Resource::Fsize,
        None,
        Some(2 * plan.limits.disk.max(plan.limits.memory)),
    )?;
    // Before 5.14 this limit counts all of the user's processes, the neighbouring jobs' included.
    if plan.groups.pids.is_none() && host::kernel_version() >= (5, 14) {
        set(Resource::Nproc, None, Some(plan.limits.pids + PIDS_SLACK))?;
    }
    Ok(())
}

/// Init keeps one capability that no program it starts can have. That lets it trace them, and keeps them from
/// tracing, rescheduling or looking into init and its helpers.
fn drop_capabilities() -> io::Result<()> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        if !WORKLOAD_CAPABILITIES.contains(capability) {
            match rustix::thread::remove_capability_from_bounding_set(capability) {
                Err(rustix::io::Errno::INVAL) => break,
                other => other?,
            }
        }
    }
    let own = WORKLOAD_CAPABILITIES | CapabilitySet::SYS_PTRACE;
    rustix::thread::set_capabilities(
        None,
        CapabilitySets {
            effective: own,
            permitted: own,
            inheritable: CapabilitySet::empty(),
        },
    )?;
    Ok(rustix::thread::set_no_new_privs(true)?)
}

fn serve(supervisor: &UnixStream, keeper: &UnixStream, mut launcher: Launcher) -> io::Result<()> {
    loop {
        let mut watched = vec![sys::readable(supervisor), sys::readable(&launcher.child_events)];
        watched.extend(
            launcher
                .abandoned
                .iter()
                .map(|pipe| (Some(pipe.as_fd()), PollFlags::IN)),
        );
        let asked = sys::poll(&watched, None)?[0];
        launcher.tidy(|_| {});
        if !asked {
            continue;
        }
        let done = match wire::receive(supervisor)? {
            None => return Ok(()),
            Some((ToInit::Exec { command, has_input }, _)) => match launcher.start(&command, has_input) {
                Ok(running) => {
                    running.relay(&mut launcher, supervisor)?;
                    continue;
                }
                Err(error) => Err(error),
            },
            Some((ToInit::Share { ports }, _)) => match shared_init::listen(&ports) {
                Ok(listeners) => {
                    wire::send(supervisor, &FromInit::Done(Ok(())), &[])?;
                    return shared_init::serve(supervisor, keeper, launcher, &listeners);
                }
                Err(error) => Err(error),
            },
            Some((ToInit::Import, _)) => import(supervisor),
            Some((ToInit::Export { directory, path, times }, _)) => export(supervisor, &directory, &path, times),
            // Input or a signal for a command that ended before it arrived.
            Some(_) => continue,
        };
        wire::send(
            supervisor,
            &FromInit::Done(done.map_err(|error| error.to_string())),
            &[],
        )?;
    }
}

fn import(supervisor: &UnixStream) -> io::Result<()> {
    let mut archive = ChunkReader::new(|| match wire::receive(supervisor)? {
        Some((ToInit::Chunk, bytes)) => Ok(bytes),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    });
    let unpacked =
        tree::open_root(Path::new("/")).and_then(|root| tree::unpack(archive.by_ref(), root, &Unpack::default()));
    io::copy(&mut archive, &mut io::sink())?;
    unpacked
}

fn export(supervisor: &UnixStream, directory: &Path, path: &Path, times: Times) -> io::Result<()> {
    // Nothing may swap a file for a link or a FIFO while it is being read.
    sys::kill_all_others();
    let root = tree::descend(
        tree::open_root(Path::new("/"))?,
        &tree::confined(directory)?,
        false,
        None,
    )?;
    let mut out = BufWriter::with_capacity(CHUNK, ChunkWriter(supervisor, FromInit::Chunk));
    tree::pack(root, path, times, &mut out)?;
    out.flush()
}
