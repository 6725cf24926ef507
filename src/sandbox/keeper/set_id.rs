//! Makes `setuid` and its relatives work in a sandbox with one uid.
//!
//! Init's filter holds those calls, and the keeper answers them. A process that gives up root for good is moved into a
//! user namespace of its own, just as a command that starts as that user is. A change that could be taken back, such as
//! `seteuid`, succeeds without effect. The kernel moves no process that has several threads, so there the call fails.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use caps::Capability;
use libc::{seccomp_notif, seccomp_notif_resp};
use nix::errno::Errno;
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{AtFlags, Mode, OFlags};

use super::tracee::Tracee;
use crate::sandbox::plan::ASK_THE_KEEPER;
use crate::sandbox::sys;

/// A process that takes longer than this to make a few calls for us is killed.
const SWITCH_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_micros(200);
/// Past this many, the groups of processes that have ended are forgotten.
const MAX_REMEMBERED_GROUPS: usize = 4096;
const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
/// The number that proc(5) gives to a field of `/proc/PID/stat`.
const START_TIME_FIELD: usize = 22;

pub struct SetIdCalls {
    listener: OwnedFd,
    /// The host's `/proc`, whose numbers the listener uses.
    proc: OwnedFd,
    /// The group that each process has asked for, by pid and start time. It takes effect together with the user.
    groups: HashMap<(u32, String), u32>,
    /// Calls that arrived while a process was being moved.
    waiting: VecDeque<seccomp_notif>,
}

enum Answer {
    Succeed,
    Refuse,
    /// The kernel carries out the call, which then works only for the ids that the process has.
    Continue,
}

impl SetIdCalls {
    pub fn new(listener: OwnedFd, proc: OwnedFd) -> Self {
        Self {
            listener,
            proc,
            groups: HashMap::new(),
            waiting: VecDeque::new(),
        }
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// Returns whether a call is to be answered even though [`Self::fd`] is not ready.
    pub fn has_backlog(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Answers one call that is being held. Whenever that means waiting, it asks `may_wait` first.
    pub fn serve(&mut self, may_wait: &mut dyn FnMut() -> bool) {
        if let Some(call) = self
            .waiting
            .pop_front()
            .or_else(|| receive(&self.listener, Duration::ZERO))
        {
            let answer = self.decide(&call, may_wait);
            send(&self.listener, &call, answer);
        }
    }

    fn decide(&mut self, call: &seccomp_notif, may_wait: &mut dyn FnMut() -> bool) -> Answer {
        let status = self.read(call.pid, "status");
        let has = |capability: Capability| capabilities(&status, "CapEff:") & capability.bitmask() != 0;
        match i64::from(call.data.nr) {
            libc::SYS_unshare => Answer::Refuse,
            libc::SYS_setuid | libc::SYS_setreuid | libc::SYS_setresuid => {
                if !has(Capability::CAP_SETUID) || !self.is_in_our_namespace(call.pid) {
                    return Answer::Continue;
                }
                let Some(uid) = lasting_id(call) else {
                    return Answer::Succeed;
                };
                if sys::field(&status, "Threads:") == Some(1)
                    && let Err(error) = self.switch(call, uid, may_wait)
                {
                    tracing::debug!(%error, "cannot change a process's user");
                }
                // After a switch the call is over, and this answer goes nowhere.
                Answer::Continue
            }
            _ if !has(Capability::CAP_SETGID) => Answer::Continue,
            _ => {
                if let Some(gid) = lasting_id(call) {
                    if self.groups.len() >= MAX_REMEMBERED_GROUPS {
                        let known = std::mem::take(&mut self.groups).into_iter();
                        self.groups = known
                            .filter(|(process, _)| self.identify(process.0) == *process)
                            .collect();
                    }
                    self.groups.insert(self.identify(call.pid), gid);
                }
                Answer::Succeed
            }
        }
    }

    /// Moves the caller into a namespace where it is `uid`, and ends its call. If that fails half-way, it is killed.
    fn switch(&mut self, call: &seccomp_notif, uid: u32, may_wait: &mut dyn FnMut() -> bool) -> io::Result<()> {
        let pid = call.pid;
        let gid = self.groups.get(&self.identify(pid)).copied().unwrap_or(0);
        let permitted = capabilities(&self.read(pid, "status"), "CapPrm:");
        let deadline = Instant::now() + SWITCH_TIMEOUT;
        let mut pause = || {
            if let Some(next) = receive(&self.listener, POLL_INTERVAL) {
                if next.pid == pid && i64::from(next.data.nr) == libc::SYS_unshare {
                    send(&self.listener, &next, Answer::Continue);
                } else {
                    // A signal has interrupted any earlier call of the same thread.
                    self.waiting.retain(|earlier| earlier.pid != next.pid);
                    self.waiting.push_back(next);
                }
            }
            Instant::now() < deadline && may_wait()
        };
        let mut tracee = Tracee::stop_in_call(Pid::from_raw(pid as i32), &call.data, &mut pause)?;
        let keeps_capabilities = tracee.call(libc::SYS_prctl, [libc::PR_GET_KEEPCAPS as u64, 0])? == 1;
        if tracee.call(libc::SYS_unshare, [libc::CLONE_NEWUSER as u64, ASK_THE_KEEPER.into()])? != 0 {
            return tracee.resume_with(-libc::EPERM);
        }
        for (file, id) in [("uid_map", uid), ("gid_map", gid)] {
            let flags = OFlags::WRONLY | OFlags::CLOEXEC;
            let map = rustix::fs::openat(&self.proc, format!("{pid}/{file}"), flags, Mode::empty())?;
            rustix::io::write(map, format!("{id} 0 1").as_bytes())?;
        }

        // A new namespace starts with every capability.
        let kept = if keeps_capabilities { permitted } else { 0 };
        // These are capset's header, and then its effective, permitted and inheritable sets in two halves.
        let header = tracee.place(&[CAPABILITY_VERSION_3.into(), kept << 32, 0, 0])?;
        tracee.call(libc::SYS_capset, [header, header + 8])?;
        // Another process may share that memory, so the outcome is checked.
        if capabilities(&sys::read_at(&self.proc, &format!("{pid}/status"))?, "CapPrm:") != kept {
            return Err(io::Error::other("it kept its capabilities"));
        }
        tracee.resume_with(0)
    }

    fn read(&self, pid: u32, file: &str) -> String {
        sys::read_at(&self.proc, &format!("{pid}/{file}")).unwrap_or_default()
    }

    fn identify(&self, pid: u32) -> (u32, String) {
        let stat = self.read(pid, "stat");
        (pid, sys::stat_field(&stat, START_TIME_FIELD).unwrap_or_default().into())
    }

    fn is_in_our_namespace(&self, pid: u32) -> bool {
        let namespace = |process: &str| {
            let link = rustix::fs::statat(&self.proc, format!("{process}/ns/user"), AtFlags::empty());
            link.map(|stat| stat.st_ino)
        };
        namespace(&pid.to_string()) == namespace("self")
    }
}

/// Returns the id that a call makes both the real and the effective one, unless that is root's.
fn lasting_id(call: &seccomp_notif) -> Option<u32> {
    let [real, effective, ..] = call.data.args.map(|argument| argument as u32);
    let sets_both = match i64::from(call.data.nr) {
        libc::SYS_setgroups => false,
        libc::SYS_setuid | libc::SYS_setgid => true,
        _ => real == effective,
    };
    (sets_both && real != 0 && real != u32::MAX).then_some(real)
}

/// Reads a set of capabilities from the text of `/proc/PID/status`.
fn capabilities(status: &str, key: &str) -> u64 {
    let set = status.lines().find_map(|line| line.strip_prefix(key));
    set.and_then(|set| u64::from_str_radix(set.trim(), 16).ok())
        .unwrap_or(0)
}

/// Takes the next held call, if one comes in time.
fn receive(listener: &OwnedFd, timeout: Duration) -> Option<seccomp_notif> {
    let mut watched = [PollFd::new(listener, PollFlags::IN)];
    rustix::event::poll(&mut watched, Some(&timeout.try_into().ok()?)).ok()?;
    // Once the sandbox is dead the listener hangs up, and receiving would block for ever.
    if !watched[0].revents().contains(PollFlags::IN) {
        return None;
    }
    // SAFETY: the structure is plain integers, and the kernel wants it zeroed.
    let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: the request names the size of this structure, and the kernel writes no more.
    let result = unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) };
    Errno::result(result).ok().map(|_| call)
}

/// Answers a call, if its process still waits.
fn send(listener: &OwnedFd, call: &seccomp_notif, answer: Answer) {
    let (error, flags) = match answer {
        Answer::Succeed => (0, 0),
        Answer::Refuse => (-libc::EPERM, 0),
        Answer::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
    };
    let response = seccomp_notif_resp {
        id: call.id,
        val: 0,
        error,
        flags,
    };
    // SAFETY: the kernel only reads the response, which outlives the call.
    unsafe {
        libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_SEND,
            &raw const response,
        )
    };
}
