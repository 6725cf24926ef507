//! Starting a keeper: by re-executing this binary or, for a process that has no thread yet, by forking it.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::sync::Mutex;

use crate::sandbox::observer::Observer;
use crate::sandbox::{Backend, Network, Options, cgroup, keeper, sys};

pub const KEEPER_ARGUMENT: &str = "--sandbox-keeper";

/// Waits for a plan, and for the sandbox with this kind of network that will send it.
static SPARE: Mutex<Option<(Network, Started)>> = Mutex::new(None);

/// The fields are dropped in order: the keeper is told to end before it is waited for.
pub struct Started {
    pub keeper: UnixStream,
    pub init: UnixStream,
    pub process: Process,
}

pub struct Process(pub i32);

impl Drop for Process {
    /// The keeper ends when its channel closes, having seen every process of the sandbox die.
    fn drop(&mut self) {
        sys::wait(self.0, 0);
    }
}

pub fn start(network: Network) -> io::Result<Started> {
    if let Some((_, spare)) = SPARE.lock().unwrap().take_if(|(made_for, _)| *made_for == network) {
        return Ok(spare);
    }
    let (keeper, keepers_end) = UnixStream::pair()?;
    let (init, inits_end) = UnixStream::pair()?;
    let child = std::process::Command::new("/proc/self/exe")
        .arg0("proofbox")
        .arg(KEEPER_ARGUMENT)
        .env_clear()
        .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
        .stdin(OwnedFd::from(keepers_end))
        .stdout(OwnedFd::from(inits_end))
        .process_group(0)
        .spawn()?;
    Ok(Started {
        keeper,
        init,
        process: Process(child.id() as i32),
    })
}

/// Forks the next sandbox's keeper, which makes its slowest namespaces while we are still finding its layers.
/// Call it before any thread exists. If it fails, that sandbox starts its keeper in the usual way.
pub fn fork_spare(options: &Options, observer: Observer) {
    if options.backend != Backend::Namespaces {
        return;
    }
    if !options.no_cgroup {
        // A v2 group counts as delegated only while we are alone in it.
        cgroup::parents();
    }
    *SPARE.lock().unwrap() = fork(options.network, observer)
        .ok()
        .map(|spare| (options.network, spare));
}

fn fork(network: Network, observer: Observer) -> io::Result<Started> {
    let invocation = sys::Invocation::find()?;
    let (keeper, keepers_end) = UnixStream::pair()?;
    let (init, inits_end) = UnixStream::pair()?;
    let pid = sys::fork(|| {
        // Init is a fork of this process in turn, and the workload can read its command line.
        invocation.replace_with(&["proofbox", KEEPER_ARGUMENT]);
        let like_a_new_program = || {
            // `pkill proofbox` is meant for the supervisor, which passes the signal on.
            rustix::thread::set_name(c"exe")?;
            rustix::process::setpgid(None, None)?;
            rustix::stdio::dup2_stdin(&keepers_end)?;
            rustix::stdio::dup2_stdout(&inits_end)
        };
        match like_a_new_program() {
            Ok(()) => keeper::main(observer, Some(network)),
            Err(_) => 1,
        }
    })?;
    Ok(Started {
        keeper,
        init,
        process: Process(pid),
    })
}

/// Ends a spare keeper that no sandbox has used.
pub fn dismiss_spare() {
    SPARE.lock().unwrap().take();
}
