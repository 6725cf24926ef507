//! Entering the sandbox's namespaces.

use std::io;
use std::os::unix::net::UnixStream;

use nix::sched::CloneFlags;
use nix::unistd::{getegid, geteuid, setgroups, sethostname};

use super::loopback;
use crate::sandbox::Network;
use crate::sandbox::diagnose::{During, SetupError, Stage};
use crate::sandbox::wire::{self, FromKeeper, ToKeeper};

/// Enters one new namespace. They are made one at a time so that a failure names the kind.
pub fn unshare(kind: &str, flag: CloneFlags) -> Result<(), SetupError> {
    nix::sched::unshare(flag).during(Stage::Namespace(kind.into()))
}

/// Enters the namespaces that need nothing of the job's files.
pub fn enter_all_but_mount(owner: Option<u32>, network: Network, supervisor: &UnixStream) -> Result<(), SetupError> {
    enter_user_namespace(owner, supervisor)?;
    unshare("pid", CloneFlags::CLONE_NEWPID)?;
    unshare("ipc", CloneFlags::CLONE_NEWIPC)?;
    unshare("uts", CloneFlags::CLONE_NEWUTS)?;
    sethostname("proofbox").during(Stage::Privilege)?;
    if network == Network::None {
        unshare("net", CloneFlags::CLONE_NEWNET)?;
        loopback::set_up().during(Stage::Privilege)?;
    }
    Ok(())
}

fn enter_user_namespace(owner: Option<u32>, supervisor: &UnixStream) -> Result<(), SetupError> {
    let uid = geteuid();
    let gid = getegid();
    if owner.is_some() {
        setgroups(&[]).doing("drop root's groups")?;
    }
    unshare("user", CloneFlags::CLONE_NEWUSER)?;
    std::fs::write("/proc/self/setgroups", "deny").during(Stage::IdMap)?;
    if owner.is_some() {
        return have_ids_mapped(supervisor).during(Stage::IdMap);
    }
    std::fs::write("/proc/self/uid_map", format!("0 {uid} 1")).during(Stage::IdMap)?;
    std::fs::write("/proc/self/gid_map", format!("0 {gid} 1")).during(Stage::IdMap)
}

/// Asks the supervisor to write our id maps. Only a process outside the namespace may map an id other than its own.
fn have_ids_mapped(supervisor: &UnixStream) -> io::Result<()> {
    wire::send(supervisor, &FromKeeper::MapIds, &[])?;
    match wire::receive(supervisor)? {
        Some((ToKeeper::IdsMapped, _)) => Ok(()),
        _ => Err(io::ErrorKind::BrokenPipe.into()),
    }
}
