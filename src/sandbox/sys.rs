//! Small wrappers around the kernel: polling, reading `/proc`, and calls that neither nix nor rustix offers safely.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::SigSet;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};

use crate::base::cancel;

/// A descriptor to wait for. An absent one is never ready.
#[derive(Clone, Copy)]
pub struct Watch<'a> {
    fd: Option<BorrowedFd<'a>>,
    event: PollFlags,
}

impl<'a> Watch<'a> {
    pub fn readable(fd: impl Into<Option<BorrowedFd<'a>>>) -> Self {
        Self {
            fd: fd.into(),
            event: PollFlags::IN,
        }
    }

    pub fn writable(fd: impl Into<Option<BorrowedFd<'a>>>) -> Self {
        Self {
            fd: fd.into(),
            event: PollFlags::OUT,
        }
    }

    pub fn only_if(mut self, condition: bool) -> Self {
        if !condition {
            self.fd = None;
        }
        self
    }
}

/// Waits until one of `watched` is ready, the time is up or a signal arrives. Returns which of them are ready.
pub fn poll(watched: &[Watch], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
    let mut fds: Vec<PollFd> = watched
        .iter()
        .filter_map(|watch| Some(PollFd::from_borrowed_fd(watch.fd?, watch.event)))
        .collect();
    let timeout = timeout.and_then(|time| Timespec::try_from(time).ok());
    match rustix::event::poll(&mut fds, timeout.as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut results = fds.iter().map(|fd| !fd.revents().is_empty());
    let ready = watched
        .iter()
        .map(|watch| watch.fd.is_some() && results.next() == Some(true));
    Ok(ready.collect())
}

/// Does as [`poll`] for a fixed number of descriptors to read from.
pub fn poll_readable<const N: usize>(fds: [Option<BorrowedFd>; N], timeout: Option<Duration>) -> io::Result<[bool; N]> {
    let ready = poll(&fds.map(Watch::readable), timeout)?;
    Ok(std::array::from_fn(|index| ready[index]))
}

/// Does as [`poll_readable`], but fails on Ctrl-C or if this thread's job is cancelled.
pub fn poll_unless_cancelled<const N: usize>(
    fds: [Option<BorrowedFd>; N],
    timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    let ready = cancel::interruptible(|stops| {
        let mut watched = Vec::from(fds.map(Watch::readable));
        watched.extend(stops.map(Watch::readable));
        poll(&watched, timeout)
    })?;
    Ok(std::array::from_fn(|index| ready[index]))
}

/// Sends a descriptor over a Unix socket, with one byte to carry it.
pub fn send_fd(socket: impl AsFd, fd: BorrowedFd) -> io::Result<()> {
    let fds = [fd];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Waits for what [`send_fd`] sends.
pub fn receive_fd(socket: impl AsFd) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(
            &socket,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    let received = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    received.ok_or(io::ErrorKind::UnexpectedEof.into())
}

/// Reads a small text file below a directory, such as one of `/proc` or of a cgroup.
pub fn read_at(dir: impl AsFd, path: &str) -> io::Result<String> {
    let file = rustix::fs::openat(dir, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let mut bytes = Vec::with_capacity(4096);
    std::fs::File::from(file).read_to_end(&mut bytes)?;
    // A process chooses its own name, which need not be UTF-8.
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Returns the number after `key` in text made of `key number` lines.
pub fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        if words.next()? != key {
            return None;
        }
        words.next()?.parse().ok()
    })
}

/// Returns a field of `/proc/PID/stat`, from the third on, by the number that proc(5) gives it.
pub fn stat_field(stat: &str, number: usize) -> Option<&str> {
    // The second field is the name in brackets, which may hold anything.
    let (_, after_name) = stat.rsplit_once(')')?;
    after_name.split_ascii_whitespace().nth(number - 3)
}

/// Gives every signal its default action and unblocks it.
pub fn reset_signals() {
    // nix has no names for the real-time signals.
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    let _ = SigSet::empty().thread_set_mask();
}

/// Keeps a static glibc from loading the host's NSS modules, which were built for another glibc and crash it.
///
/// Host names are then looked up in `/etc/hosts` and by DNS, whatever `/etc/nsswitch.conf` says.
#[cfg(target_feature = "crt-static")]
pub fn use_built_in_name_services() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"services", c"files"), (c"passwd", c"files")] {
        // SAFETY: both strings are terminated, and glibc takes its own lock.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

/// Returns whether the kernel says that `file`'s file system has no quota of any kind. Before 5.14 it cannot say.
pub fn quotas_are_off(file: impl AsFd) -> bool {
    // User, group and project quotas.
    (0..3).all(|kind| {
        let fd = file.as_fd().as_raw_fd();
        let command = libc::QCMD(libc::Q_GETFMT, kind);
        let mut format = 0u32;
        // SAFETY: Q_GETFMT writes one 32-bit number, and `format` outlives the call.
        let answer = unsafe { libc::syscall(libc::SYS_quotactl_fd, fd, command, 0, &raw mut format) };
        Errno::result(answer) == Err(Errno::ESRCH)
    })
}
