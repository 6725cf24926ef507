//! Clean-up that an interrupted process should finish before it exits, such as removing a sandbox's files.
//!
//! Work that is blocked in a system call never sees [`super::cancel`], so the process cannot simply wait for all
//! work to unwind. It waits for what is registered here instead.

use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

/// How many [`Pending`] guards exist.
static PENDING: Mutex<usize> = Mutex::new(0);
static CHANGED: Condvar = Condvar::new();

/// Delays the exit of an interrupted process for as long as it lives.
pub struct Pending(());

impl Pending {
    pub fn begin() -> Self {
        *PENDING.lock().unwrap() += 1;
        CHANGED.notify_all();
        Self(())
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        *PENDING.lock().unwrap() -= 1;
        CHANGED.notify_all();
    }
}

/// Returns once no clean-up has been pending for the time `quiet`, or after the time `limit`.
pub fn wait(quiet: Duration, limit: Duration) {
    let deadline = Instant::now() + limit;
    let mut pending = PENDING.lock().unwrap();
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let timeout = if *pending == 0 { quiet.min(left) } else { left };
        let (guard, waited) = CHANGED.wait_timeout(pending, timeout).unwrap();
        if waited.timed_out() {
            return;
        }
        pending = guard;
    }
}
