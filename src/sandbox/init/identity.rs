//! Starting a command as a user other than root.
//!
//! With subordinate ids, the command simply takes that user's ids. With one uid, it gets a user namespace of its own,
//! in which our one uid goes by the user's number. Since that is not 0, the command has no capabilities.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::unistd::{Gid, Pid, Uid, setgroups, setresgid, setresuid};
use rustix::fs::{AtFlags, FileType};
use rustix::process::PidfdFlags;

use super::accounts::Account;
use super::confine;
use super::streams::CommandsEnds;
use crate::sandbox::plan::{Plan, Source};
use crate::sandbox::{UserIds, sys};
use crate::tree;

/// Accounts of the system have some of these as their home, and no user is given one.
#[rustfmt::skip]
const SYSTEM_FOLDERS: [&str; 21] = [
    "/", "/bin", "/dev", "/etc", "/home", "/lib", "/opt", "/proc", "/root", "/run", "/sbin", "/sys", "/tmp", "/usr",
    "/usr/bin", "/usr/lib", "/usr/local", "/usr/sbin", "/var", "/var/lib", "/var/tmp",
];

pub struct Identities {
    ids: UserIds,
    /// The filter refuses a new user namespace to any call that lacks this number. It is never in a workload's memory.
    password: u32,
    /// Where the host's own files are shown. Their owners are never changed.
    host_mounts: Vec<PathBuf>,
}

/// What a command's fork must do to become its user.
pub enum Switch {
    Nothing,
    SetIds,
    /// Enter a user namespace. Its ids are mapped while the trampoline waits at `commands_end`.
    Nest {
        password: u32,
        inits_end: UnixStream,
        commands_end: UnixStream,
    },
}

impl Identities {
    pub fn new(plan: &Plan) -> io::Result<Self> {
        let mut password = [0; 4];
        rustix::rand::getrandom(&mut password, rustix::rand::GetRandomFlags::empty())?;
        let is_the_hosts =
            |source: &Source| matches!(source, Source::Bind { path, .. } if !path.starts_with(&plan.job));
        let host_mounts = plan.mounts.iter().filter(|mount| is_the_hosts(&mount.source));
        Ok(Self {
            ids: plan.user_ids(),
            password: u32::from_ne_bytes(password),
            host_mounts: host_mounts.map(|mount| mount.target.clone()).collect(),
        })
    }

    pub fn password(&self) -> u32 {
        self.password
    }

    /// Does what must come before the fork of a command that is to run as `account`.
    pub fn prepare(&self, account: &Account, ends: &CommandsEnds) -> io::Result<Switch> {
        match self.ids {
            // In a namespace of its own, root would have every capability. So it stays here, and keeps its group.
            UserIds::OneUid if account.uid == 0 => Ok(Switch::Nothing),
            UserIds::OneUid => {
                let (inits_end, commands_end) = UnixStream::pair()?;
                Ok(Switch::Nest {
                    password: self.password,
                    inits_end,
                    commands_end,
                })
            }
            UserIds::SubordinateIds if account.uid == 0 && account.gid == 0 => Ok(Switch::Nothing),
            UserIds::SubordinateIds => {
                self.give(&account.home, account);
                // Opening /dev/stdout checks the pipe's owner. The call fails for /dev/null, which is the host's.
                for stream in [&ends.stdin, &ends.stdout, &ends.stderr] {
                    let _ = std::os::unix::fs::fchown(stream, Some(account.uid), None);
                }
                Ok(Switch::SetIds)
            }
        }
    }

    /// Gives `account` all that root owns in `folder`, if root owns the folder. Layers record no owners.
    ///
    /// What cannot be given stays root's, and the command finds that out when it writes there.
    pub fn give(&self, folder: &Path, account: &Account) {
        if self.ids == UserIds::OneUid || account.uid == 0 {
            return;
        }
        let Ok(folder) = folder.canonicalize() else { return };
        if SYSTEM_FOLDERS.iter().any(|system| folder == Path::new(system)) {
            return;
        }
        if let Some((parent, name)) = folder.parent().zip(folder.file_name())
            && let Ok(parent) = tree::open_root(parent)
            && let Err(error) = self.give_entry(parent.as_fd(), Path::new(name), &folder, account)
        {
            tracing::debug!(?folder, %error, "cannot give a folder to its user");
        }
    }

    fn give_entry(&self, parent: BorrowedFd, name: &Path, path: &Path, account: &Account) -> io::Result<()> {
        let stat = rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let is_the_hosts = self.host_mounts.iter().any(|mount| path.starts_with(mount));
        if stat.st_uid != 0 || is_the_hosts || path.components().count() > tree::MAX_DEPTH {
            return Ok(());
        }
        if FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
            let folder = tree::open_child(parent, name)?;
            for child in tree::names(&folder)? {
                let child = Path::new(OsStr::from_bytes(child.as_bytes()));
                self.give_entry(folder.as_fd(), child, &path.join(child), account)?;
            }
        }
        // A folder comes after its contents, so its new owner cannot swap them meanwhile.
        let owner = Some(rustix::fs::Uid::from_raw(account.uid));
        let group = Some(rustix::fs::Gid::from_raw(account.gid));
        Ok(rustix::fs::chownat(
            parent,
            name,
            owner,
            group,
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }
}

impl Switch {
    /// Runs in the command's fork, last of all. Returns the socket at which the trampoline must wait, if any.
    pub fn enter(&self, account: &Account) -> io::Result<Option<BorrowedFd<'_>>> {
        match self {
            Self::Nothing => Ok(None),
            Self::SetIds => {
                // Until it execs, this fork needs init's extra capability, which keeps the workload from tracing it.
                prctl::set_keepcaps(true)?;
                let uid = Uid::from_raw(account.uid);
                let gid = Gid::from_raw(account.gid);
                setgroups(&Vec::from_iter(account.groups.iter().copied().map(Gid::from_raw)))
                    .and_then(|()| setresgid(gid, gid, gid))
                    .and_then(|()| setresuid(uid, uid, uid))
                    .map_err(|_| io::Error::other("its ids are past the subordinate ones; try --users one"))?;
                Ok(None)
            }
            Self::Nest {
                password, commands_end, ..
            } => {
                // Root may trace whatever is in a namespace below its own, unless that is not dumpable.
                prctl::set_dumpable(false)?;
                let bounding_set = caps::read(None, caps::CapSet::Bounding).map_err(io::Error::other)?;
                // SAFETY: the call takes no pointers. The kernel ignores its second argument, which is for the filter.
                Errno::result(unsafe { libc::syscall(libc::SYS_unshare, libc::CLONE_NEWUSER, *password) })?;
                confine::shrink_bounding_set(&bounding_set)?;
                Ok(Some(commands_end.as_fd()))
            }
        }
    }

    /// Runs in init, after the fork. The ids of a process can be mapped only once it has run the trampoline.
    pub fn finish(self, child: Pid, account: &Account) -> io::Result<()> {
        let Self::Nest {
            mut inits_end,
            commands_end,
            ..
        } = self
        else {
            return Ok(());
        };
        drop(commands_end);
        if inits_end.read_exact(&mut [0]).is_err() {
            // The command could not start, and has said why.
            return Ok(());
        }
        let pid = pid_in_proc(child);
        std::fs::write(format!("/proc/{pid}/uid_map"), format!("{} 0 1", account.uid))?;
        std::fs::write(format!("/proc/{pid}/gid_map"), format!("{} 0 1", account.gid))?;
        inits_end.write_all(&[0])
    }
}

/// Returns the number under which `/proc` lists a child. The host's `/proc` has numbers of its own.
fn pid_in_proc(child: Pid) -> u64 {
    let by_pidfd = || {
        let child = rustix::process::Pid::from_raw(child.as_raw())?;
        let pidfd = rustix::process::pidfd_open(child, PidfdFlags::empty()).ok()?;
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd())).ok()?;
        sys::field(&info, "Pid:")
    };
    by_pidfd().unwrap_or(child.as_raw() as u64)
}
