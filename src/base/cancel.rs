//! Cancellation. Ctrl-C sets one flag that every long wait watches, so that work unwinds and cleans up after itself.
//! A [`Token`] does the same to one thread.

use std::cell::{Cell, RefCell};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, LazyLock};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

static SIGNAL: AtomicI32 = AtomicI32::new(0);
static WAKE: LazyLock<(PipeReader, PipeWriter)> = LazyLock::new(|| std::io::pipe().expect("a pipe can be made"));

thread_local! {
    /// The token that cancels this thread's work.
    static TOKEN: RefCell<Option<Token>> = const { RefCell::new(None) };
    /// Whether that token has cut a wait of this thread short.
    static INTERRUPTED: Cell<bool> = const { Cell::new(false) };
}

/// Asks all work to stop because of `signal`.
pub fn request(signal: i32) {
    if SIGNAL.swap(signal, Ordering::SeqCst) == 0 {
        let _ = (&WAKE.1).write(b"!");
    }
}

/// Takes back a request of our own, once the work that it was meant for has ended.
pub fn withdraw() {
    if SIGNAL.swap(0, Ordering::SeqCst) != 0 {
        let _ = (&WAKE.0).read(&mut [0]);
    }
}

/// Returns the signal that asked us to stop, if one did.
pub fn signal() -> Option<i32> {
    Some(SIGNAL.load(Ordering::SeqCst)).filter(|&signal| signal != 0)
}

/// Fails if all work is to stop, or if this thread's token has interrupted it.
pub fn check() -> io::Result<()> {
    if signal().is_some() || INTERRUPTED.get() {
        Err(io::Error::other("interrupted"))
    } else {
        Ok(())
    }
}

/// Returns a descriptor that becomes readable, and stays so, once a stop is requested.
pub fn fd() -> BorrowedFd<'static> {
    WAKE.0.as_fd()
}

/// Calls `wait` with the descriptors that must wake it, and fails if this thread's work is to stop.
pub fn interruptible<T>(wait: impl FnOnce([Option<BorrowedFd>; 2]) -> io::Result<T>) -> io::Result<T> {
    let token = TOKEN.with_borrow(Clone::clone);
    let result = wait([Some(fd()), token.as_ref().map(|token| token.0.as_fd())])?;
    if token.is_some_and(|token| token.is_cancelled()) {
        INTERRUPTED.set(true);
    }
    check().map(|()| result)
}

/// Cancels the work of the thread that [heeds](Self::heed) it.
///
/// It takes effect in [`interruptible`], where a job waits for a sandbox. From then on [`check`] fails on that thread,
/// and work that it was doing for other jobs too is taken over by one of them.
#[derive(Clone)]
pub struct Token(Arc<OwnedFd>);

/// The thread heeds its token until this is dropped.
pub struct Heeding(());

impl Token {
    pub fn new() -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(event)))
    }

    pub fn cancel(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Takes a cancellation back, so that the token can serve the next job.
    pub fn reset(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }

    /// Makes this the token of the calling thread.
    pub fn heed(&self) -> Heeding {
        TOKEN.set(Some(self.clone()));
        Heeding(())
    }

    /// Returns once it is cancelled, or all work is.
    pub fn wait(&self) {
        while !self.is_cancelled() && signal().is_none() {
            let mut either = [self.0.as_fd(), fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = poll(&mut either, None);
        }
    }

    fn is_cancelled(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Default::default())) == Ok(1)
    }
}

impl Drop for Heeding {
    fn drop(&mut self) {
        TOKEN.set(None);
        INTERRUPTED.set(false);
    }
}
