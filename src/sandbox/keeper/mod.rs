//! The keeper: makes the namespaces, forks init, enforces the limits, and outlives every process of the sandbox.
//!
//! It stays outside the pid namespace and the job's cgroups, where the workload can neither see nor starve it.

mod clock;
mod diff;
pub mod disk_use;
mod init_process;
mod layer;
mod layer_writer;
mod loopback;
mod namespaces;
mod process_use;
mod set_id;
mod tracee;
mod uplink;
mod watch;
mod watchdog;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal};

use self::diff::Trees;
use self::init_process::InitProcess;
use self::namespaces::Mapper;
use self::set_id::SetIdCalls;
use self::uplink::Uplink;
use self::watch::Keeper;
use self::watchdog::Watchdog;
use crate::base::log;
use crate::sandbox::diagnose::{During, SetupError, Stage};
use crate::sandbox::init::mounts;
use crate::sandbox::observer::Observer;
use crate::sandbox::plan::Plan;
use crate::sandbox::wait_flag::WaitFlag;
use crate::sandbox::wire::{self, FromKeeper, ToKeeper};
use crate::sandbox::{Network, Options, UserIds, process, sys};
use crate::tree;

/// The argument that makes this program a keeper. Its standard input and output are its socket and init's.
pub const ARGUMENT: &str = "--sandbox-keeper";

/// Runs the keeper. If it is given the kind of network, it makes some namespaces before its plan arrives.
pub fn main(observer: Observer, early_network: Option<Network>) -> ! {
    let _ = log::start();
    let _span = tracing::error_span!("keeper", pid = std::process::id()).entered();
    match serve(observer, early_network) {
        Err(error) if !wire::is_hang_up(&error) => {
            eprintln!("proofbox: the sandbox's keeper failed: {error}");
            process::exit(1)
        }
        _ => process::exit(0),
    }
}

fn serve(observer: Observer, early_network: Option<Network>) -> io::Result<()> {
    // SAFETY: the keeper has opened nothing yet, and it never returns to the code that it may have been forked from.
    unsafe { process::close_all_except(&[]) }?;
    let supervisor = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let inits_socket = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    sys::reset_signals();
    // With SIGTTOU blocked, logging to the terminal cannot stop this background process.
    (SigSet::from(Signal::SIGPIPE) | Signal::SIGTTOU).thread_block()?;

    // Root cannot start early. It needs the plan to map its ids, and its own privileges to open the job's files.
    let early_namespaces = match early_network {
        Some(network) if !nix::unistd::geteuid().is_root() => {
            let options = Options {
                network,
                ..Options::default()
            };
            Some(namespaces::enter_all_but_mount(Mapper::Keeper, &options, &supervisor))
        }
        _ => None,
    };
    let Some((ToKeeper::Start(plan), _)) = wire::receive(&supervisor)? else {
        return Ok(());
    };
    let job = tree::open_root(&plan.job)?;
    match start(&plan, early_namespaces, &supervisor, inits_socket, observer) {
        Err(error) => wire::send(&supervisor, &FromKeeper::Failed(error), &[]),
        Ok((keeper, gateways_socket)) => {
            wire::send(&supervisor, &FromKeeper::Ready, &[])?;
            if let Some(socket) = gateways_socket {
                sys::send_fd(&supervisor, socket.as_fd())?;
            }
            mounts::remove_volatile_marks(&plan, &job);
            keeper.run()
        }
    }
}

/// Returns the keeper of a sandbox that is ready, and the socket for its gateway if it has one.
fn start<'a>(
    plan: &Plan,
    early_namespaces: Option<Result<(), SetupError>>,
    supervisor: &'a UnixStream,
    inits_socket: UnixStream,
    observer: Observer,
) -> Result<(Keeper<'a>, Option<UnixStream>), SetupError> {
    // These are opened first because the kernel judges a move between cgroups by the credentials of the opener.
    let procs_files = plan.groups.open_procs_files().doing("open the job's cgroup")?;
    let wait_flag = WaitFlag::new().doing("share memory with init")?;
    let mut watchdog = Watchdog::new(plan, wait_flag).doing("watch the job's directory and cgroup")?;
    let trees = Trees::open(plan).doing("open the job's layers")?;
    let hosts_proc = tree::open_root(Path::new("/proc")).doing("open /proc")?;
    if plan.owner.is_some() {
        nix::unistd::setgroups(&[]).doing("drop root's groups")?;
    }
    let mapper = match plan.user_ids() {
        UserIds::OneUid if plan.owner.is_none() => Mapper::Keeper,
        ids => Mapper::Supervisor(ids),
    };
    match early_namespaces {
        Some(entered) => entered?,
        None => namespaces::enter_all_but_mount(mapper, &plan.options, supervisor)?,
    }
    let uplink = plan.has_gateway.then(|| Uplink::new(plan.options.network));
    let (uplink, gateways_socket) = uplink.transpose().during(Stage::Uplink)?.unzip();
    // This comes last, so that the descriptors above do not lead into the sandbox's mounts.
    namespaces::unshare("mnt", CloneFlags::CLONE_NEWNS)?;
    // SAFETY: the kernel refuses a new user namespace to a process with several threads, and we have started none.
    let mut init = unsafe { InitProcess::start(plan, &procs_files, inits_socket, wait_flag, observer) }?;
    watchdog.start(init.pid).doing("watch the sandbox's processes")?;
    tracing::debug!(init = %init.pid, "the sandbox is ready");
    let keeper = Keeper {
        supervisor,
        set_id_calls: init
            .set_id_listener
            .take()
            .map(|listener| SetIdCalls::new(listener, hosts_proc)),
        uplink,
        init,
        watchdog,
        trees,
        marks: Vec::new(),
    };
    Ok((keeper, gateways_socket))
}
