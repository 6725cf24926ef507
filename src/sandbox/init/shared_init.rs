//! Init's work in a shared sandbox: a relay process for each command, and the ports that lead outside.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::process::{WaitId, WaitIdOptions};

use crate::sandbox::init::spawn::Launcher;
use crate::sandbox::switchboard::{End, Purpose, Switchboard};
use crate::sandbox::sys;
use crate::sandbox::wire::{self, FromInit, ToInit};

/// What init tells the keeper, in one byte. Any byte from the keeper asks it to kill all other processes.
pub const BUSY: u8 = b'+';
pub const IDLE: u8 = b'-';
pub const CLEARED: u8 = b'0';

/// Each costs the host two threads. Further connections wait.
const MOST_CONNECTIONS: usize = 128;

pub fn listen(ports: &[u16]) -> io::Result<Vec<(u16, TcpListener)>> {
    let mut listeners = Vec::new();
    for &port in ports {
        let bind = |address: IpAddr| TcpListener::bind((address, port)).map(|listener| (port, listener));
        listeners.push(bind(Ipv4Addr::LOCALHOST.into())?);
        // The kernel may have no IPv6.
        listeners.extend(bind(Ipv6Addr::LOCALHOST.into()));
    }
    listeners
        .iter()
        .try_for_each(|(_, listener)| listener.set_nonblocking(true))?;
    Ok(listeners)
}

pub fn serve(
    supervisor: &UnixStream,
    mut keeper: &UnixStream,
    mut launcher: Launcher,
    listeners: &[(u16, TcpListener)],
) -> io::Result<()> {
    let mut board = Switchboard::new(supervisor.try_clone()?, End::Init);
    let mut was_busy = true;
    loop {
        let flags = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let is_busy = rustix::process::waitid(WaitId::All, flags).is_ok();
        if std::mem::replace(&mut was_busy, is_busy) != is_busy {
            keeper.write_all(&[if is_busy { BUSY } else { IDLE }])?;
        }
        let has_room = board.count(|purpose| purpose != Purpose::Command) < MOST_CONNECTIONS;
        let mut watched = vec![Some(keeper.as_fd()), Some(launcher.child_events.as_fd())];
        watched.extend(listeners.iter().map(|(_, listener)| has_room.then(|| listener.as_fd())));
        let Some(turn) = board.turn(&watched)? else {
            return Ok(());
        };
        if turn.ready[0] {
            keeper.read_exact(&mut [0])?;
            sys::kill_all_others();
            keeper.write_all(&[CLEARED])?;
            was_busy = true;
        }
        if turn.ready[1] {
            launcher.tidy(|_| {});
        }
        for ((port, listener), _) in listeners
            .iter()
            .zip(&turn.ready[2..])
            .filter(|(_, is_ready)| **is_ready)
        {
            if let Ok((connection, _)) = listener.accept() {
                let _ = connection.set_nodelay(true);
                board.open(connection.into(), Purpose::Port(*port))?;
            }
        }
        for (_, line) in turn.calls {
            // If no process can be made, the line closes and its caller asks the keeper why.
            let _ = sys::fork(|| relay(line, &mut launcher).is_err().into());
        }
    }
}

/// Runs one command. If its caller hangs up first, all that it started is killed.
fn relay(line: UnixStream, launcher: &mut Launcher) -> io::Result<()> {
    launcher.close_all_but_own(line.as_fd())?;
    // Whatever detaches itself then stays our descendant.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    [libc::SIGHUP, libc::SIGINT, libc::SIGTERM]
        .into_iter()
        .for_each(sys::ignore_signal);
    let Some((ToInit::Exec { command, has_input }, _)) = wire::receive(&line)? else {
        return Ok(());
    };
    match launcher.start(&command, has_input) {
        Ok(running) => running.relay(launcher, &line).inspect_err(|_| kill_descendants())?,
        Err(error) => wire::send(&line, &FromInit::Done(Err(error.to_string())), &[])?,
    }
    drop(line);
    while !launcher.abandoned.is_empty() {
        let watched: Vec<_> = launcher
            .abandoned
            .iter()
            .chain([&launcher.child_events])
            .map(sys::readable)
            .collect();
        sys::poll(&watched, None)?;
        launcher.tidy(|_| {});
    }
    Ok(())
}

/// A generation at a time: the children of each that dies become ours.
fn kill_descendants() {
    let status_of = |name: &str| sys::read_at(rustix::fs::CWD, &format!("/proc/{name}/status")).unwrap_or_default();
    // A borrowed /proc numbers processes as the host does, and lists our own numbers last.
    let us = sys::field(&status_of("self"), "Pid:");
    let number_inside = |status: &str| -> Option<i32> {
        status
            .lines()
            .find(|line| line.starts_with("NSpid:"))?
            .split_ascii_whitespace()
            .next_back()?
            .parse()
            .ok()
    };
    loop {
        let names = std::fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name());
        let statuses = names.filter_map(|name| Some(status_of(&name.to_str()?.parse::<u32>().ok()?.to_string())));
        let children: Vec<i32> = statuses
            .filter(|status| sys::field(status, "PPid:") == us)
            .filter_map(|it| number_inside(&it))
            .collect();
        if children.is_empty() {
            return;
        }
        for &child in &children {
            // A group dies at once, however fast it forks.
            sys::kill(-child, libc::SIGKILL);
            sys::kill(child, libc::SIGKILL);
        }
        for child in children {
            sys::wait(child, 0);
        }
    }
}
