//! Init's work in a shared sandbox: a relay process for each command, and the ports that lead outside.
//!
//! A relay is the parent of its command and adopts the command's orphans, so it can kill all that the command started.
//! It lives until the last of them has ended. A command can kill or stop its relay, so init stands behind it.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpgid, getpgrp};

use super::errands;
use super::launcher::Launcher;
use super::reaper::{self, Reaper};
use super::relay::Relay;
use crate::sandbox::process::{self, Waited};
use crate::sandbox::switchboard::{End, Purpose, Switchboard};
use crate::sandbox::sys;
use crate::sandbox::wire::shared::{BUSY, IDLE, KILLED_ALL};
use crate::sandbox::wire::{self, FromInit, ToInit};

/// Each connection costs the host two threads. Further ones wait.
const MAX_CONNECTIONS: usize = 128;
/// A relay that is stopped is continued. After this many stops it is killed, with all that its command started.
const MAX_STOPS: u32 = 16;

pub struct Listener {
    port: u16,
    socket: TcpListener,
}

impl Listener {
    fn bind(address: IpAddr, port: u16) -> io::Result<Self> {
        let socket = TcpListener::bind((address, port))?;
        socket.set_nonblocking(true)?;
        Ok(Self { port, socket })
    }
}

pub fn listen(ports: &[u16]) -> io::Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for &port in ports {
        listeners.push(Listener::bind(Ipv4Addr::LOCALHOST.into(), port)?);
        // The kernel may have no IPv6.
        listeners.extend(Listener::bind(Ipv6Addr::LOCALHOST.into(), port));
    }
    Ok(listeners)
}

pub fn serve(
    supervisor: &UnixStream,
    mut keeper: &UnixStream,
    launcher: &Launcher,
    mut reaper: Reaper,
    listeners: &[Listener],
) -> io::Result<()> {
    let mut board = Switchboard::new(supervisor.try_clone()?, End::Init);
    let mut relays = Relays::default();
    let mut was_busy = true;
    loop {
        let is_busy = has_children();
        if is_busy != was_busy {
            keeper.write_all(&[if is_busy { BUSY } else { IDLE }])?;
            was_busy = is_busy;
        }
        let mut watched = vec![Some(keeper.as_fd()), Some(reaper.signal_fd())];
        if board.count(|purpose| purpose != Purpose::Command) < MAX_CONNECTIONS {
            watched.extend(listeners.iter().map(|listener| Some(listener.socket.as_fd())));
        }
        let Some(turn) = board.turn(&watched)? else {
            return Ok(());
        };
        let keeper_asks = turn.ready[0];
        let has_signals = turn.ready[1];
        if keeper_asks {
            keeper.read_exact(&mut [0])?;
            reaper::kill_all_others();
            relays = Relays::default();
            keeper.write_all(&[KILLED_ALL])?;
            was_busy = true;
        }
        if has_signals {
            relays.handle(reaper.reap());
        }
        for (listener, &is_ready) in listeners.iter().zip(&turn.ready[2..]) {
            if is_ready && let Ok((connection, _)) = listener.socket.accept() {
                let _ = connection.set_nodelay(true);
                board.open(connection.into(), Purpose::Port(listener.port))?;
            }
        }
        for (_, line) in turn.calls {
            // If no process can be made, the line closes and its caller asks the keeper why.
            if let Ok(pid) = reaper::fork(|| run_relay(line, launcher, &mut reaper, &relays).is_err().into()) {
                relays.stops.insert(pid, 0);
            }
        }
    }
}

#[derive(Default)]
struct Relays {
    /// How often each living relay has been stopped.
    stops: HashMap<Pid, u32>,
}

impl Relays {
    fn handle(&mut self, children: Vec<Waited>) {
        let mut lost_a_relay = false;
        for child in children {
            let Some(stops) = self.stops.get_mut(&child.pid) else {
                continue;
            };
            if let Some(status) = child.status() {
                self.stops.remove(&child.pid);
                lost_a_relay |= !status.success();
            } else if *stops < MAX_STOPS {
                *stops += 1;
                process::kill(child.pid, Signal::SIGCONT);
            } else {
                process::kill(child.pid, Signal::SIGKILL);
            }
        }
        if lost_a_relay {
            tracing::debug!("a relay died; killing what its command started");
            kill_descendants(|child| self.stops.contains_key(&child));
        }
    }
}

/// Runs one command or errand, in a fork of init. If its caller hangs up first, all that it started is killed.
fn run_relay(line: UnixStream, launcher: &Launcher, reaper: &mut Reaper, others: &Relays) -> io::Result<()> {
    reaper.abandoned_pipes.clear();
    // SAFETY: this fork exits without returning to the code that owns the other descriptors.
    unsafe { process::close_all_except(&[line.as_fd(), launcher.fd(), reaper.signal_fd()]) }?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let (command, has_input) = match wire::receive(&line)? {
        Some((ToInit::Exec { command, has_input }, _)) => (command, has_input),
        Some((ToInit::Errand(errand), _)) => {
            // A caller that has gone is no failure of this relay, for which init would kill what others have left.
            let _ = errands::run(&line, errand, || list_workload(others));
            return Ok(());
        }
        _ => return Ok(()),
    };
    match launcher.start(&command, has_input) {
        Ok(child) => {
            if Relay::new(child, &line, None).run(reaper).is_err() {
                kill_descendants(|_| false);
                return Ok(());
            }
        }
        Err(error) => wire::send(&line, &FromInit::Done(Err(error.to_string())), &[])?,
    }
    drop(line);
    while has_children() || !reaper.abandoned_pipes.is_empty() {
        sys::poll(&reaper.watched().collect::<Vec<_>>(), None)?;
        reaper.reap();
    }
    Ok(())
}

fn has_children() -> bool {
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT | WaitPidFlag::__WALL;
    waitid(Id::All, flags) != Err(Errno::ECHILD)
}

/// Kills each child that is not spared, and its descendants. The children of each that dies become ours in turn.
fn kill_descendants(is_spared: impl Fn(Pid) -> bool) {
    loop {
        let mut children = list_children();
        children.retain(|&child| !is_spared(child));
        if children.is_empty() {
            return;
        }
        for &child in &children {
            // A group dies at once, however fast it forks. Each command has a session, so no other shares its groups.
            if let Ok(group) = getpgid(Some(child))
                && group != getpgrp()
            {
                let _ = killpg(group, Signal::SIGKILL);
            }
            process::kill(child, Signal::SIGKILL);
        }
        for child in children {
            process::reap(child);
        }
    }
}

fn read_status(process: &str) -> String {
    sys::read_at(rustix::fs::CWD, &format!("/proc/{process}/status")).unwrap_or_default()
}

fn list_children() -> Vec<Pid> {
    let own = sys::field(&read_status("self"), "Pid:");
    list_processes(|status| sys::field(status, "PPid:") == own)
}

/// Lists the living processes that commands have started.
fn list_workload(relays: &Relays) -> Vec<Pid> {
    let depth = |status: &str| pids_by_namespace(status).count();
    let own_depth = depth(&read_status("self"));
    let is_zombie = |status: &str| status.contains("\nState:\tZ") && sys::field(status, "Threads:") == Some(1);
    let mut pids = list_processes(|status| depth(status) == own_depth && !is_zombie(status));
    pids.retain(|pid| pid.as_raw() != 1 && *pid != Pid::this() && !relays.stops.contains_key(pid));
    // The host's `/proc` shows the processes of other sandboxes too.
    pids.retain(|&pid| nix::sys::signal::kill(pid, None).is_ok());
    pids
}

/// Lists the processes whose `status` file passes the test.
fn list_processes(is_wanted: impl Fn(&str) -> bool) -> Vec<Pid> {
    let mut pids = Vec::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.parse::<u32>().is_ok() {
            let status = read_status(&name);
            if is_wanted(&status) {
                pids.extend(pids_by_namespace(&status).next_back());
            }
        }
    }
    pids
}

/// Reads a process's pids. The host's `/proc` gives the host's number first, and the sandbox's last.
fn pids_by_namespace(status: &str) -> impl DoubleEndedIterator<Item = Pid> {
    let line = status.lines().find(|line| line.starts_with("NSpid:"));
    let numbers = line.unwrap_or_default().split_ascii_whitespace();
    numbers.filter_map(|number| number.parse().ok().map(Pid::from_raw))
}
