//! Starting a keeper: by running this binary again or, in a process that has no other thread, by forking.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::sync::Mutex;

use nix::sys::wait::WaitPidFlag;
use nix::unistd::Pid;

use crate::base::log;
use crate::sandbox::observer::Observer;
use crate::sandbox::process::{self, OwnProcess};
use crate::sandbox::{Backend, Network, Options, Status, UserIds, cgroup, keeper};

static SPARE: Mutex<Option<Spare>> = Mutex::new(None);

/// A keeper that was started early, and waits for a sandbox with its kind of network.
struct Spare {
    network: Network,
    keeper: Started,
}

/// The fields are dropped in order, so the keeper is told to end before it is waited for.
pub struct Started {
    pub keeper: UnixStream,
    pub init: UnixStream,
    pub process: KeeperProcess,
}

pub struct KeeperProcess {
    pub pid: Pid,
    is_reaped: bool,
}

impl KeeperProcess {
    fn new(pid: Pid) -> Self {
        Self { pid, is_reaped: false }
    }

    /// Waits for the keeper, which ends when its socket closes.
    ///
    /// Returns whether it ended by itself. Only then is every process of the sandbox known to be dead.
    pub fn wait(&mut self) -> bool {
        self.is_reaped = true;
        let status = process::wait(Some(self.pid), WaitPidFlag::empty()).and_then(|waited| waited.status());
        status.is_some_and(Status::success)
    }
}

impl Drop for KeeperProcess {
    fn drop(&mut self) {
        if !self.is_reaped {
            self.wait();
        }
    }
}

pub fn start(network: Network, ids: UserIds) -> io::Result<Started> {
    // A spare may have mapped its one uid already.
    let fits = |spare: &mut Spare| spare.network == network && ids == UserIds::OneUid;
    if let Some(spare) = SPARE.lock().unwrap().take_if(fits) {
        return Ok(spare.keeper);
    }
    let (keeper, keepers_end) = UnixStream::pair()?;
    let (init, inits_end) = UnixStream::pair()?;
    let child = std::process::Command::new("/proc/self/exe")
        .arg0("proofbox")
        .arg(keeper::ARGUMENT)
        .env_clear()
        .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
        .envs(log::level().map(|level| (log::VARIABLE, level)))
        .stdin(OwnedFd::from(keepers_end))
        .stdout(OwnedFd::from(inits_end))
        .process_group(0)
        .spawn()?;
    Ok(Started {
        keeper,
        init,
        process: KeeperProcess::new(Pid::from_raw(child.id() as i32)),
    })
}

/// Forks the next sandbox's keeper, which makes its slowest namespaces while we are still finding its layers.
///
/// If this process has another thread or the fork fails, that sandbox starts its keeper in the usual way.
pub fn fork_spare(options: &Options, observer: Observer) {
    if options.backend != Backend::Namespaces {
        return;
    }
    if !options.no_cgroup {
        // A v2 group counts as delegated only while we are alone in it.
        cgroup::parents();
    }
    let network = options.network;
    match fork(network, observer) {
        Ok(keeper) => *SPARE.lock().unwrap() = Some(Spare { network, keeper }),
        Err(error) => tracing::debug!(%error, "cannot fork a keeper early"),
    }
}

fn fork(network: Network, observer: Observer) -> io::Result<Started> {
    let own = OwnProcess::read()?;
    if own.threads > 1 {
        return Err(io::Error::other("this process has several threads"));
    }
    let (keeper, keepers_end) = UnixStream::pair()?;
    let (init, inits_end) = UnixStream::pair()?;
    let child = || {
        // Init is a fork of the keeper in turn, and the workload can read its command line.
        // SAFETY: a new fork has one thread.
        unsafe { own.replace_command_line(&["proofbox", keeper::ARGUMENT]) };
        match imitate_exec(&keepers_end, &inits_end) {
            Ok(()) => keeper::main(observer, Some(network)),
            Err(_) => 1,
        }
    };
    // SAFETY: there was one thread above, and it has started no other.
    let pid = unsafe { process::fork(child) }?;
    Ok(Started {
        keeper,
        init,
        process: KeeperProcess::new(pid),
    })
}

/// Gives a fork the name, process group and streams that [`start`] gives a new program.
fn imitate_exec(stdin: &UnixStream, stdout: &UnixStream) -> io::Result<()> {
    // `pkill proofbox` is meant for the supervisor, which passes the signal on.
    nix::sys::prctl::set_name(c"exe")?;
    nix::unistd::setpgid(Pid::this(), Pid::this())?;
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    Ok(())
}

/// Ends a spare keeper that no sandbox has used.
pub fn dismiss_spare() {
    SPARE.lock().unwrap().take();
}
