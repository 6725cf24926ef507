//! What signals do to proofbox.
//!
//! A signal normally interrupts the command. There are two exceptions: signals are forwarded while the user's own
//! command runs in a sandbox, and a server takes its first SIGTERM as a request to drain.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;

use super::exit_status;
use crate::base::{cancel, cleanup, notice};

/// How long interrupted work gets to unwind when it has nothing to clean up. It may be blocked for good, on a pipe,
/// a server or git.
const UNWIND_TIME: Duration = Duration::from_secs(1);
/// The longest wait for clean-up. Exiting earlier is safe: sandboxes die with us, and the next run clears their files.
const CLEANUP_TIME: Duration = Duration::from_secs(10);
/// How long a signal may wait to be forwarded before it interrupts proofbox instead.
const FORWARD_TIME: Duration = Duration::from_secs(2);
/// How long the last message gets to be written, since standard error may be blocked too.
const MESSAGE_TIME: Duration = Duration::from_millis(100);

static FORWARD_TO: Mutex<Option<PipeWriter>> = Mutex::new(None);
/// How many times [`Forwarding::take`] has been called.
static TIMES_TAKEN: AtomicUsize = AtomicUsize::new(0);
static DRAIN: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);
static SERVER_SHUTDOWN: Mutex<Option<cleanup::Pending>> = Mutex::new(None);

/// Starts the thread that handles signals.
pub fn listen() -> io::Result<()> {
    let mut handled = vec![SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH];
    // Under nohup, a hang-up must stay ignored.
    if !is_ignored(SIGHUP) {
        handled.push(SIGHUP);
    }
    let mut signals = Signals::new(handled)?;
    thread::spawn(move || signals.forever().for_each(handle));
    Ok(())
}

fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let Some(mask) = status.lines().find_map(|line| line.strip_prefix("SigIgn:")) else {
        return false;
    };
    u64::from_str_radix(mask.trim(), 16).is_ok_and(|mask| mask & (1 << (signal - 1)) != 0)
}

fn handle(signal: i32) {
    if forward(signal) || signal == SIGWINCH {
        return;
    }
    if signal == SIGTERM
        && let Some(drain) = DRAIN.lock().unwrap().take()
    {
        drain();
        return;
    }
    let is_repeated = cancel::signal().is_some();
    let limit = if is_repeated { UNWIND_TIME } else { CLEANUP_TIME };
    cancel::request(signal);
    thread::spawn(move || exit_within(limit, signal));
}

/// Queues `signal` for the user's command. Returns false if none is running.
fn forward(signal: i32) -> bool {
    let Some(pipe) = &mut *FORWARD_TO.lock().unwrap() else {
        return false;
    };
    let times_taken = TIMES_TAKEN.load(Ordering::SeqCst);
    let _ = pipe.write(&[signal as u8]);
    if [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&signal) {
        // The thread that forwards signals also writes the command's output, and blocks if nobody reads that.
        thread::spawn(move || {
            thread::sleep(FORWARD_TIME);
            if TIMES_TAKEN.load(Ordering::SeqCst) == times_taken {
                cancel::request(signal);
                exit_within(UNWIND_TIME, signal);
            }
        });
    }
    true
}

/// Ends the process within the time `limit`, unless the interrupted command returns by itself first.
fn exit_within(limit: Duration, signal: i32) -> ! {
    cleanup::wait(UNWIND_TIME, limit);
    thread::spawn(move || {
        tracing::debug!(signal, "exiting without waiting for blocked work");
        notice::say("interrupted");
    });
    thread::sleep(MESSAGE_TIME);
    // Unlike `std::process::exit`, this does not flush standard output, which could block.
    signal_hook::low_level::exit(exit_status::after_signal(signal).into())
}

/// Makes the first SIGTERM call `drain` instead of interrupting the command.
///
/// The caller is a server, which gives its clients a few seconds to read their last results even when interrupted.
/// The clean-up guard that this takes, and never gives up, makes an interruption wait for those seconds.
pub fn on_terminate(drain: impl FnOnce() + Send + 'static) {
    *DRAIN.lock().unwrap() = Some(Box::new(drain));
    *SERVER_SHUTDOWN.lock().unwrap() = Some(cleanup::Pending::begin());
}

/// Collects signals for the user's command for as long as it lives, so that they do not interrupt proofbox.
pub struct Forwarding {
    /// Holds one byte for each signal.
    queue: PipeReader,
}

impl Forwarding {
    pub fn begin() -> io::Result<Self> {
        let (queue, writer) = io::pipe()?;
        rustix::fs::fcntl_setfl(&writer, rustix::fs::OFlags::NONBLOCK)?;
        *FORWARD_TO.lock().unwrap() = Some(writer);
        Ok(Self { queue })
    }

    /// Returns a descriptor that is readable while signals are waiting.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }

    /// Returns the signals that are waiting. Blocks if there are none.
    pub fn take(&mut self) -> Vec<i32> {
        let mut signals = [0; 64];
        let count = self.queue.read(&mut signals).unwrap_or(0);
        TIMES_TAKEN.fetch_add(1, Ordering::SeqCst);
        signals[..count].iter().map(|&signal| signal.into()).collect()
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        *FORWARD_TO.lock().unwrap() = None;
    }
}
