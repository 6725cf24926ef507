//! Entering the sandbox's namespaces.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;

use nix::sched::{CloneFlags, setns};
use nix::unistd::{getegid, geteuid, sethostname};

use super::loopback;
use crate::sandbox::diagnose::{During, SetupError, Stage};
use crate::sandbox::wire::{self, FromKeeper, ToKeeper};
use crate::sandbox::{Network, Options, UserIds};

/// Enters one new namespace. They are made one at a time so that a failure names the kind.
pub fn unshare(kind: &str, flag: CloneFlags) -> Result<(), SetupError> {
    nix::sched::unshare(flag).during(Stage::Namespace(kind.into()))
}

/// Who writes the id maps. Only a process outside the namespace may map an id other than its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Mapper {
    Keeper,
    Supervisor(UserIds),
}

/// Enters the namespaces that need nothing of the job's files.
pub fn enter_all_but_mount(mapper: Mapper, options: &Options, supervisor: &UnixStream) -> Result<(), SetupError> {
    if let Some(other_keeper) = options.network_of {
        join_network(other_keeper).doing("join the network of another sandbox")?;
    }
    enter_user_namespace(mapper, supervisor)?;
    unshare("pid", CloneFlags::CLONE_NEWPID)?;
    unshare("ipc", CloneFlags::CLONE_NEWIPC)?;
    unshare("uts", CloneFlags::CLONE_NEWUTS)?;
    sethostname("proofbox").during(Stage::Privilege)?;
    if options.network != Network::Host && options.network_of.is_none() {
        unshare("net", CloneFlags::CLONE_NEWNET)?;
        loopback::set_up(options.network).during(Stage::Privilege)?;
    }
    Ok(())
}

/// Enters the network namespace of the process `pid`. The user namespace that follows has no power over it.
fn join_network(pid: i32) -> io::Result<()> {
    let user = File::open(format!("/proc/{pid}/ns/user"))?;
    let network = File::open(format!("/proc/{pid}/ns/net"))?;
    // An ordinary user has the privilege for this only in the user namespace that owns the network.
    if !geteuid().is_root() {
        setns(user, CloneFlags::CLONE_NEWUSER)?;
    }
    Ok(setns(network, CloneFlags::CLONE_NEWNET)?)
}

fn enter_user_namespace(mapper: Mapper, supervisor: &UnixStream) -> Result<(), SetupError> {
    let uid = geteuid();
    let gid = getegid();
    unshare("user", CloneFlags::CLONE_NEWUSER)?;
    if mapper != Mapper::Supervisor(UserIds::SubordinateIds) {
        std::fs::write("/proc/self/setgroups", "deny").during(Stage::IdMap)?;
    }
    if mapper != Mapper::Keeper {
        return have_ids_mapped(supervisor).during(Stage::IdMap);
    }
    std::fs::write("/proc/self/uid_map", format!("0 {uid} 1")).during(Stage::IdMap)?;
    std::fs::write("/proc/self/gid_map", format!("0 {gid} 1")).during(Stage::IdMap)
}

/// Asks the supervisor to write our id maps.
fn have_ids_mapped(supervisor: &UnixStream) -> io::Result<()> {
    wire::send(supervisor, &FromKeeper::MapIds, &[])?;
    match wire::receive(supervisor)? {
        Some((ToKeeper::IdsMapped, _)) => Ok(()),
        _ => Err(io::ErrorKind::BrokenPipe.into()),
    }
}
