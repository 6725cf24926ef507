//! The steps by which init enters the sandbox's root and gives up its privileges.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use caps::{CapSet, Capability, CapsHashSet};
use nix::errno::Errno;
use nix::sched::{CloneFlags, CpuSet, sched_setaffinity, unshare};
use nix::sys::prctl;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Pid, Uid, setresgid, setresuid, setsid};

use super::mounts::{self, Sources};
use super::seccomp::{self, Policy};
use super::trampoline::Trampoline;
use crate::sandbox::diagnose::{During, SetupError, Stage};
use crate::sandbox::plan::{Plan, WORKLOAD_CAPABILITIES};
use crate::sandbox::{Users, host, process, sys};

/// Forks allowed past the limit where no cgroup counts them, so that the watchdog sees it broken.
const PIDS_SLACK: u64 = 32;

/// Confines this process. The order matters throughout: each step needs a privilege that a later one gives up.
///
/// Besides the trampoline, it returns what [`seccomp::install_workload_filter`] does.
pub fn confine(plan: &Plan, keeper: &UnixStream, password: u32) -> Result<(Trampoline, Option<OwnedFd>), SetupError> {
    unshare(CloneFlags::CLONE_NEWCGROUP).during(Stage::Namespace("cgroup".into()))?;
    setsid().doing("start a session")?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let sources = Sources::open(plan)?;
    if plan.owner.is_some() {
        become_root().during(Stage::Privilege)?;
    }
    // This comes after the change of user, which would clear the death signal.
    die_with_keeper(keeper).doing("follow the keeper")?;
    mounts::enter_root(plan, sources)?;
    set_rlimits(plan).doing("set resource limits")?;
    pin_to(&plan.cpus).doing("set the CPU affinity")?;
    let trampoline = Trampoline::new().doing("make a program in memory (is vm.memfd_noexec 2?)")?;
    drop_capabilities(plan).doing("drop capabilities")?;
    let policy = Policy {
        memory_is_counted: plan.groups.memory.is_some(),
        pinned: plan.pinned,
        skips_flushes: plan.starts_empty(),
        no_attributes: plan.options.no_attributes,
        owners_can_change: plan.users == Users::Subordinate,
        // Before 5.5, a call that is held cannot be let through.
        holds_set_id_calls: plan.users == Users::One && host::kernel_version() >= (5, 5),
        password,
    };
    let set_id_listener = seccomp::install_workload_filter(policy).during(Stage::Seccomp)?;
    if unshare(CloneFlags::CLONE_NEWUSER).is_ok() {
        return Err(io::Error::other("nested user namespaces are still allowed")).during(Stage::Seccomp);
    }
    Ok((trampoline, set_id_listener))
}

fn become_root() -> nix::Result<()> {
    let group = Gid::from_raw(0);
    let user = Uid::from_raw(0);
    setresgid(group, group, group)?;
    setresuid(user, user, user)
}

fn die_with_keeper(keeper: &UnixStream) -> io::Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    // If the keeper died before that call, its socket is closed.
    let [has_died] = sys::poll_readable([Some(keeper.as_fd())], Some(Duration::ZERO))?;
    if has_died {
        process::exit(1);
    }
    Ok(())
}

/// Sets the same limits whatever the caller's shell had, as far as its hard limits allow.
fn set_rlimits(plan: &Plan) -> nix::Result<()> {
    let set = |resource, soft: u64, hard: u64| {
        let (_, inherited) = getrlimit(resource)?;
        setrlimit(resource, soft.min(inherited), hard.min(inherited))
    };
    let set_both = |resource, limit| set(resource, limit, limit);
    for resource in [
        Resource::RLIMIT_AS,
        Resource::RLIMIT_CPU,
        Resource::RLIMIT_DATA,
        Resource::RLIMIT_RSS,
        Resource::RLIMIT_NPROC,
    ] {
        set_both(resource, RLIM_INFINITY)?;
    }
    set(Resource::RLIMIT_STACK, 8 << 20, RLIM_INFINITY)?;
    set_both(Resource::RLIMIT_NOFILE, 65536)?;
    // One byte, unlike none, also keeps the kernel from starting the host's core-dump handler.
    set_both(Resource::RLIMIT_CORE, 1)?;
    // This is only a backstop: the watchdog ends the job first, and names the limit. It applies to /dev/shm too.
    set_both(Resource::RLIMIT_FSIZE, 2 * plan.limits.disk.max(plan.limits.memory))?;
    // Before 5.14 this limit counts all of the user's processes, the neighbouring jobs' included.
    if plan.groups.pids.is_none() && host::kernel_version() >= (5, 14) {
        set_both(Resource::RLIMIT_NPROC, plan.limits.pids + PIDS_SLACK)?;
    }
    Ok(())
}

fn pin_to(cpus: &[usize]) -> nix::Result<()> {
    let mut mask = CpuSet::new();
    for &cpu in cpus {
        mask.set(cpu)?;
    }
    sched_setaffinity(Pid::from_raw(0), &mask)
}

/// Keeps the workload's capabilities, and two more that no program which init starts can have.
///
/// One lets init trace those programs, and keeps them from tracing, rescheduling or inspecting init. The kernel asks for
/// the other before it maps root to a user of a nested namespace.
fn drop_capabilities(plan: &Plan) -> io::Result<()> {
    prctl::set_dumpable(false)?;
    shrink_bounding_set(&plan.capabilities().collect())?;
    let mut own = CapsHashSet::from(WORKLOAD_CAPABILITIES);
    own.extend([Capability::CAP_SYS_PTRACE, Capability::CAP_SETFCAP]);
    caps::clear(None, CapSet::Inheritable).map_err(io::Error::other)?;
    caps::set(None, CapSet::Effective, &own).map_err(io::Error::other)?;
    caps::set(None, CapSet::Permitted, &own).map_err(io::Error::other)?;
    Ok(prctl::set_no_new_privs()?)
}

/// Drops capabilities by number, so that those of a kernel newer than the caps crate go too.
pub fn shrink_bounding_set(kept: &CapsHashSet) -> nix::Result<()> {
    for index in (0..64).filter(|&index| !kept.iter().any(|capability| capability.index() == index)) {
        // SAFETY: this request takes a number, and no pointer.
        let dropped = unsafe { libc::prctl(libc::PR_CAPBSET_DROP, libc::c_ulong::from(index)) };
        match Errno::result(dropped) {
            Ok(_) => {}
            // The kernel has no more capabilities.
            Err(Errno::EINVAL) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
