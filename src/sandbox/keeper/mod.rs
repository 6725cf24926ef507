//! The keeper: makes the namespaces, forks init, watches the limits, and outlives every process of the sandbox.
//!
//! It stays outside the pid namespace and the job's cgroups, where the workload can neither see nor starve it.

mod diff;
pub mod disk_use;
pub mod process_use;
pub mod watchdog;

use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use crate::sandbox::diagnose::{During, SetupError, Stage};
use crate::sandbox::keeper::diff::Trees;
use crate::sandbox::keeper::watchdog::Watchdog;
use crate::sandbox::observer::Observer;
use crate::sandbox::supervisor::namespaces::Plan;
use crate::sandbox::wire::{self, CHUNK, ChunkWriter, FromKeeper, ToKeeper};
use crate::sandbox::{
    ChangeQuery, Interference, Limit, Network, Report, Strikes, init, init::mounts, init::shared_init, sys,
};
use crate::tree;

/// How long init gets to kill the other processes of a shared sandbox, before it is killed along with them.
const CLEARING_TAKES: Duration = Duration::from_secs(20);

/// A keeper that is started ahead of its plan is told the kind of network.
pub fn main(observer: Observer, ahead: Option<Network>) -> ! {
    let code = match serve(observer, ahead) {
        Err(error) if !wire::is_hang_up(&error) => {
            eprintln!("proofbox: the sandbox's keeper failed: {error}");
            1
        }
        _ => 0,
    };
    sys::exit(code)
}

fn serve(observer: Observer, ahead: Option<Network>) -> io::Result<()> {
    sys::close_all_except(&[])?;
    let supervisor = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let for_init = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    sys::reset_signals();
    sys::ignore_signal(libc::SIGPIPE);
    // Root waits: it needs the plan to map its ids, and its own privileges to open the job's files.
    let ahead = ahead.filter(|_| !rustix::process::geteuid().is_root());
    let early = ahead.map(|network| make_first_namespaces(None, network, &supervisor));
    let Some((ToKeeper::Start(plan), _)) = wire::receive(&supervisor)? else {
        return Ok(());
    };
    let job = tree::open_root(&plan.job)?;
    match start(&plan, early, &supervisor, for_init, observer) {
        Err(error) => wire::send(&supervisor, &FromKeeper::Failed(error), &[]),
        Ok((init, watchdog, trees)) => {
            wire::send(&supervisor, &FromKeeper::Ready, &[])?;
            mounts::remove_volatile_marks(&plan, &job);
            let report = watch(init, watchdog, &trees, &supervisor).map_err(|error| error.to_string());
            wire::send(&supervisor, &FromKeeper::Ended(report), &[])?;
            // The supervisor may not know yet that the sandbox has ended.
            while let Some((ToKeeper::ListChanges(query), _)) = wire::receive(&supervisor)? {
                send_changes(&trees, &query, &supervisor, &mut || Ok(()))?;
            }
            Ok(())
        }
    }
}

/// Pid 1 of the sandbox. The kernel ends every other process in it before this one can be reaped.
struct Init {
    pid: Option<i32>,
    /// Readable once init has died. Init, for its part, checks it to be sure that we were alive to be outlived.
    lifeline: UnixStream,
}

impl Init {
    /// Returns the CPU time of init and all that it has reaped.
    fn kill(&mut self) -> f64 {
        let Some(pid) = self.pid.take() else { return 0.0 };
        sys::kill(pid, libc::SIGKILL);
        sys::wait(pid, 0).map_or(0.0, |waited| waited.cpu_seconds)
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        self.kill();
    }
}

fn start(
    plan: &Plan,
    early: Option<Result<(), SetupError>>,
    supervisor: &UnixStream,
    channel: UnixStream,
    observer: Observer,
) -> Result<(Init, Watchdog, Trees), SetupError> {
    // Opened first: the kernel judges a move between cgroups by the credentials of whoever opened the file.
    let entrances = plan.groups.open_entrances().doing("open the job's cgroup")?;
    let mut watchdog = Watchdog::new(plan).doing("watch the job's directory and cgroup")?;
    let trees = Trees::open(plan).doing("open the job's layers")?;
    early.unwrap_or_else(|| make_first_namespaces(plan.owner, plan.options.network, supervisor))?;
    // Only now, so that the watchdog's descriptors do not lead into the sandbox's mounts.
    unshare("mnt", libc::CLONE_NEWNS)?;
    let (lifeline, inits_end) = UnixStream::pair().doing("make a socket")?;
    let pid = sys::fork(|| init::main(plan, &entrances, &inits_end, &channel, observer)).doing("start init")?;
    drop((inits_end, channel));
    let init = Init {
        pid: Some(pid),
        lifeline,
    };
    let outcome: Option<(Result<(), SetupError>, _)> = wire::receive(&init.lifeline).doing("hear from init")?;
    let died = || io::Error::other("it was killed; is --memory large enough?");
    outcome.ok_or_else(died).doing("start init")?.0?;
    watchdog.start(pid).doing("watch the sandbox's processes")?;
    Ok((init, watchdog, trees))
}

/// One at a time, so that a failure names the kind.
fn unshare(kind: &str, flag: i32) -> Result<(), SetupError> {
    sys::unshare(flag).during(Stage::Namespace(kind.into()))
}

/// Those that need nothing of the job's files.
fn make_first_namespaces(owner: Option<u32>, network: Network, supervisor: &UnixStream) -> Result<(), SetupError> {
    enter_user_namespace(owner, supervisor)?;
    unshare("pid", libc::CLONE_NEWPID)?;
    unshare("ipc", libc::CLONE_NEWIPC)?;
    unshare("uts", libc::CLONE_NEWUTS)?;
    rustix::system::sethostname(b"proofbox").during(Stage::Privilege)?;
    if network == Network::None {
        unshare("net", libc::CLONE_NEWNET)?;
        sys::bring_loopback_up().during(Stage::Privilege)?;
    }
    Ok(())
}

fn enter_user_namespace(owner: Option<u32>, supervisor: &UnixStream) -> Result<(), SetupError> {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    if owner.is_some() {
        rustix::thread::set_thread_groups(&[]).doing("drop root's groups")?;
    }
    unshare("user", libc::CLONE_NEWUSER)?;
    std::fs::write("/proc/self/setgroups", "deny").during(Stage::IdMap)?;
    if owner.is_some() {
        // Only a process outside the namespace may map an id other than its own.
        wire::send(supervisor, &FromKeeper::MapIds, &[]).during(Stage::IdMap)?;
        let answer = wire::receive::<ToKeeper>(supervisor).during(Stage::IdMap)?;
        return answer.map(drop).ok_or(io::ErrorKind::BrokenPipe).during(Stage::IdMap);
    }
    std::fs::write("/proc/self/uid_map", format!("0 {uid} 1")).during(Stage::IdMap)?;
    std::fs::write("/proc/self/gid_map", format!("0 {gid} 1")).during(Stage::IdMap)
}

fn send_changes(
    trees: &Trees,
    query: &ChangeQuery,
    supervisor: &UnixStream,
    tick: &mut dyn FnMut() -> io::Result<()>,
) -> io::Result<()> {
    let listed = trees.changes(query, tick);
    if let Ok(changes) = &listed {
        let mut out = BufWriter::with_capacity(CHUNK, ChunkWriter(supervisor, FromKeeper::Chunk));
        serde_json::to_writer(&mut out, changes)?;
        out.flush()?;
    }
    let outcome = listed.map(drop).map_err(|error| error.to_string());
    wire::send(supervisor, &FromKeeper::Listed(outcome), &[])
}

/// Runs until a limit is broken, init dies, or the supervisor says stop or is gone.
fn watch(mut init: Init, mut watchdog: Watchdog, trees: &Trees, supervisor: &UnixStream) -> io::Result<Report> {
    let init_died = loop {
        let ready = sys::poll(
            &[sys::readable(supervisor), sys::readable(&init.lifeline)],
            Some(watchdog.pause()),
        )?;
        if ready[0] && !ready[1] {
            match wire::receive(supervisor)? {
                Some((ToKeeper::Share, _)) => break watch_shared(&init.lifeline, &mut watchdog, supervisor)?,
                Some((ToKeeper::ListChanges(query), _)) => {
                    let mut next_look = Instant::now() + watchdog.pause();
                    send_changes(trees, &query, supervisor, &mut || {
                        if init.pid.is_some() && Instant::now() >= next_look {
                            if watchdog.look(false)? {
                                init.kill();
                            }
                            next_look = Instant::now() + watchdog.pause();
                        }
                        Ok(())
                    })?;
                    if watchdog.look(false)? {
                        break false;
                    }
                    continue;
                }
                _ => {}
            }
        }
        // The last look comes before the kill, while leftover processes can still be counted.
        if watchdog.look(ready[0] || ready[1])? || ready[0] || ready[1] {
            break ready[1];
        }
    };
    let cpu_seconds = watchdog.cpu_seconds_of_the_living() + init.kill();
    let mut report = watchdog.finish()?;
    report.cpu_seconds = cpu_seconds;
    if init_died && report.breach.is_none() {
        report.interference.get_or_insert(Interference::Killed);
    }
    Ok(report)
}

/// Returns when the sandbox must end, and says whether that is because init died. While it is empty, nothing is polled.
fn watch_shared(mut lifeline: &UnixStream, watchdog: &mut Watchdog, supervisor: &UnixStream) -> io::Result<bool> {
    watchdog.spare_init()?;
    lifeline.set_read_timeout(Some(CLEARING_TAKES))?;
    wire::send(supervisor, &FromKeeper::Ready, &[])?;
    let (mut is_idle, mut strikes) = (false, Strikes::default());
    loop {
        let pause = if is_idle {
            watchdog.time_left()
        } else {
            watchdog.pause()
        };
        let ready = sys::poll(&[sys::readable(supervisor), sys::readable(&lifeline)], Some(pause))?;
        if is_idle {
            watchdog.wake();
        }
        let mut news = [0; 64];
        if ready[1] {
            let Ok(count @ 1..) = lifeline.read(&mut news) else {
                return watchdog.look(true).map(|_| true);
            };
            is_idle = news[count - 1] == shared_init::IDLE;
        }
        let looks = match ready[0].then(|| wire::receive(supervisor)).transpose()? {
            None => true,
            Some(Some((ToKeeper::Ask { looks_first }, _))) => looks_first,
            Some(_) => return Ok(false),
        };
        if (looks || ready[1]) && watchdog.look(false)? {
            let Some(limit) = watchdog.broken().filter(|&limit| limit != Limit::Timeout) else {
                return Ok(false);
            };
            let mut heard = lifeline.write_all(b"!");
            while heard.is_ok() && news[0] != shared_init::CLEARED {
                heard = lifeline.read_exact(&mut news[..1]);
            }
            if heard.is_err() || !watchdog.forgive()? {
                return Ok(false);
            }
            // Until init says otherwise, which it does once it has seen that it is alone.
            (is_idle, strikes) = (
                false,
                Strikes {
                    count: strikes.count + 1,
                    last: Some(limit),
                },
            );
        }
        if ready[0] {
            wire::send(supervisor, &FromKeeper::Struck(strikes), &[])?;
        }
    }
}
