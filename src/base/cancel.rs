//! Ctrl-C: one flag that every long wait watches, so that work unwinds and cleans up after itself.

use std::io::{PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI32, Ordering};

static SIGNAL: AtomicI32 = AtomicI32::new(0);
static WAKE: LazyLock<(PipeReader, PipeWriter)> = LazyLock::new(|| std::io::pipe().expect("a pipe can be made"));

/// Asks all work to stop because of `signal`.
pub fn request(signal: i32) {
    if SIGNAL.swap(signal, Ordering::SeqCst) == 0 {
        let _ = (&WAKE.1).write(b"!");
    }
}

/// The signal that asked us to stop, if one did.
pub fn signal() -> Option<i32> {
    Some(SIGNAL.load(Ordering::SeqCst)).filter(|&signal| signal != 0)
}

pub fn check() -> std::io::Result<()> {
    match signal() {
        None => Ok(()),
        Some(_) => Err(std::io::Error::other("interrupted")),
    }
}

/// Becomes readable, and stays so, once a stop is requested.
pub fn fd() -> BorrowedFd<'static> {
    WAKE.0.as_fd()
}
