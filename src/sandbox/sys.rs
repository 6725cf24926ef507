//! Safe wrappers for the few system calls that rustix does not offer safely.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{AddressFamily, SocketType};

use crate::sandbox::Status;

pub fn checked(result: impl Into<i64>) -> io::Result<i64> {
    Some(result.into())
        .filter(|&result| result != -1)
        .ok_or_else(io::Error::last_os_error)
}

/// Runs `child` in a new process, which exits with its result. The caller must have no other thread.
pub fn fork(child: impl FnOnce() -> i32) -> io::Result<i32> {
    // SAFETY: callers have not started a thread, so no lock can be held across the fork.
    match checked(unsafe { libc::fork() })? {
        0 => exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(101)),
        pid => Ok(pid as i32),
    }
}

/// Exits without running destructors or handlers that belong to the parent.
pub fn exit(code: i32) -> ! {
    // SAFETY: takes no pointers and does not return.
    unsafe { libc::_exit(code) }
}

pub fn unshare(flags: i32) -> io::Result<()> {
    // SAFETY: takes no pointers; callers unshare namespaces, never the descriptor table.
    checked(unsafe { libc::unshare(flags) }).map(drop)
}

pub fn kill(pid: i32, signal: i32) {
    // SAFETY: takes no pointers.
    unsafe { libc::kill(pid, signal) };
}

/// For init alone: ends every other process of its namespace, and reaps them.
pub fn kill_all_others() {
    kill(-1, libc::SIGKILL);
    while wait(-1, 0).is_some() {}
}

pub struct Waited {
    pub pid: i32,
    pub raw: i32,
    pub cpu_seconds: f64,
}

impl Waited {
    /// How the process ended; `None` if it only stopped.
    pub fn status(&self) -> Option<Status> {
        if libc::WIFEXITED(self.raw) {
            Some(Status::Exited(libc::WEXITSTATUS(self.raw)))
        } else {
            libc::WIFSIGNALED(self.raw).then(|| Status::Signalled(libc::WTERMSIG(self.raw)))
        }
    }
}

/// `None` when there is no such child or, with `WNOHANG`, none to report.
pub fn wait(pid: i32, flags: i32) -> Option<Waited> {
    // SAFETY: rusage is plain integers, for which zero is valid.
    let (mut raw, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    loop {
        // SAFETY: both pointers are to live locals of the right type.
        match checked(unsafe { libc::wait4(pid, &mut raw, flags | libc::__WALL, &mut usage) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return None,
            Ok(pid) => {
                let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
                return Some(Waited {
                    pid: pid as i32,
                    raw,
                    cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
                });
            }
        }
    }
}

/// Closes every descriptor from 3 up that is not in `keep`. The caller must never use or drop their owners again.
pub fn close_all_except(keep: &[BorrowedFd]) -> io::Result<()> {
    let keep: Vec<RawFd> = keep.iter().map(AsRawFd::as_raw_fd).collect();
    // Not close_range: kernels before 5.9 lack it, and the list is short.
    let open: Vec<RawFd> = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for fd in open.into_iter().filter(|fd| *fd > 2 && !keep.contains(fd)) {
        // SAFETY: callers are freshly started processes that never return to the code owning these.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// Where the kernel put this process's arguments and variables, and still reads them for `/proc`.
pub struct Invocation([std::ops::Range<usize>; 2]);

impl Invocation {
    pub fn find() -> io::Result<Self> {
        let stat = read_at(rustix::fs::CWD, "/proc/self/stat")?;
        // Fields 48 to 51; counting starts after the name, which may hold anything.
        let fields = stat
            .rsplit(')')
            .next()
            .unwrap_or_default()
            .split_ascii_whitespace()
            .skip(45)
            .take(4);
        match fields.map_while(|field| field.parse().ok()).collect::<Vec<usize>>()[..] {
            [a, b, c, d] if 0 < a && a < b && b <= c && c <= d => Ok(Self([a..b, c..d])),
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Leaves no variable, and as much of `arguments` as fits. The caller must have no other thread.
    pub fn replace_with(&self, arguments: &[&str]) {
        let (text, place) = (arguments.join("\0"), &self.0[0]);
        // SAFETY: both ranges are writable parts of our own stack, into which Rust holds no reference. Every string
        // there stays terminated, and no other thread can be reading one.
        unsafe {
            libc::clearenv();
            self.0
                .iter()
                .for_each(|range| (range.start as *mut u8).write_bytes(0, range.len()));
            (place.start as *mut u8).copy_from(text.as_ptr(), text.len().min(place.len() - 1));
        }
    }
}

/// Gives every signal its default action and unblocks it.
pub fn reset_signals() {
    // SAFETY: the default action runs none of our code, and the zeroed set is a valid empty one.
    unsafe {
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
    }
}

pub fn ignore_signal(signal: i32) {
    // SAFETY: ignoring a signal runs none of our code.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// Blocks SIGCHLD and returns a descriptor that is readable while one is pending.
pub fn child_events() -> io::Result<OwnedFd> {
    // SAFETY: the set is initialised before use, and the new descriptor is owned by nothing else.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGCHLD);
        checked(libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut()))?;
        Ok(OwnedFd::from_raw_fd(
            checked(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))? as RawFd,
        ))
    }
}

pub fn bring_loopback_up() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: a zeroed ifreq is valid, and SIOCSIFFLAGS reads only its name and flags.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request)).map(drop)
    }
}

/// Whether the kernel says that `file`'s file system has no user, group or project quota. Before 5.14 it cannot.
pub fn quotas_are_off(file: impl AsFd) -> bool {
    (0..3).all(|kind| {
        let (fd, command, mut format) = (file.as_fd().as_raw_fd(), libc::QCMD(libc::Q_GETFMT, kind), 0u32);
        // SAFETY: Q_GETFMT writes one 32-bit number, and `format` outlives the call.
        let answer = checked(unsafe { libc::syscall(libc::SYS_quotactl_fd, fd, command, 0, &raw mut format) });
        answer.is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
    })
}

/// Waits until one of `watched` is ready, and says which are. An absent descriptor is never ready.
pub fn poll(watched: &[(Option<BorrowedFd>, PollFlags)], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
    let mut fds: Vec<PollFd> = watched
        .iter()
        .filter_map(|(fd, flags)| Some(PollFd::from_borrowed_fd((*fd)?, *flags)))
        .collect();
    let timeout = timeout.map(|time| Timespec {
        tv_sec: time.as_secs() as i64,
        tv_nsec: time.subsec_nanos().into(),
    });
    match rustix::event::poll(&mut fds, timeout.as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut results = fds.iter().map(|fd| !fd.revents().is_empty());
    Ok(watched
        .iter()
        .map(|(fd, _)| fd.is_some() && results.next().unwrap_or(false))
        .collect())
}

pub fn readable(fd: &impl AsFd) -> (Option<BorrowedFd<'_>>, PollFlags) {
    (Some(fd.as_fd()), PollFlags::IN)
}

/// A small text file below a directory, such as one of `/proc` or of a cgroup.
pub fn read_at(dir: impl AsFd, path: &str) -> io::Result<String> {
    use rustix::fs::{Mode, OFlags};
    let file = std::fs::File::from(rustix::fs::openat(
        dir,
        path,
        OFlags::RDONLY | OFlags::CLOEXEC,
        Mode::empty(),
    )?);
    let mut bytes = Vec::with_capacity(4096);
    io::Read::read_to_end(&mut &file, &mut bytes)?;
    // A process chooses its own name, which need not be UTF-8.
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The number after `key` in text made of `key number` lines.
pub fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        words
            .next()
            .filter(|first| *first == key)
            .and_then(|_| words.next()?.parse().ok())
    })
}

/// Has the kernel kill a host program if the calling thread, which must wait for it, dies first.
pub fn die_with_this_thread(command: &mut std::process::Command) {
    use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
    let parent = getpid();
    let follow = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(parent) {
            Ok(())
        } else {
            Err(io::Error::from_raw_os_error(libc::ESRCH))
        }
    };
    // SAFETY: between fork and exec the closure makes two system calls and allocates nothing.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, follow) };
}

/// Lets a host program inherit `fds`, which must stay open until it has been started.
pub fn pass_on<const N: usize>(command: &mut std::process::Command, fds: [RawFd; N]) {
    // SAFETY: clearing a descriptor's flags takes no pointers.
    let inherit = move || {
        fds.iter()
            .try_for_each(|&fd| checked(unsafe { libc::fcntl(fd, libc::F_SETFD, 0) }).map(drop))
    };
    // SAFETY: between fork and exec the closure makes only those calls, and allocates nothing.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, inherit) };
}

/// The loader and libraries of this program, by the paths that it found them at. None for a static build.
pub fn loaded_libraries() -> Vec<std::path::PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    unsafe extern "C" fn note(library: *mut libc::dl_phdr_info, _: usize, found: *mut libc::c_void) -> i32 {
        // SAFETY: the loader passes a valid description with a terminated name, and `found` is the vector below.
        let (name, found) = unsafe {
            (
                std::ffi::CStr::from_ptr((*library).dlpi_name),
                &mut *found.cast::<Vec<std::path::PathBuf>>(),
            )
        };
        found.push(std::ffi::OsStr::from_bytes(name.to_bytes()).into());
        0
    }
    let mut found: Vec<std::path::PathBuf> = Vec::new();
    // SAFETY: `found` outlives the call, and nothing else uses it meanwhile.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut found).cast()) };
    found.retain(|path| path.is_absolute());
    found
}
