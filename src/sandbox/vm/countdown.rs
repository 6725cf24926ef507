//! A timeout that leaves out the time for which this process was stopped.

use std::time::{Duration, Instant};

/// The longest that a caller may wait between two calls of [`Countdown::next_wait`].
const STEP: Duration = Duration::from_millis(200);
/// A wait that took longer than this was interrupted by a stop, and counts only this much.
const MAX_COUNTED: Duration = Duration::from_secs(1);

pub struct Countdown {
    left: Duration,
    last_call: Instant,
}

impl Countdown {
    pub fn new(timeout: Duration) -> Self {
        Self {
            left: timeout,
            last_call: Instant::now(),
        }
    }

    /// Returns how long to wait before asking again, or `None` once the time is up.
    pub fn next_wait(&mut self) -> Option<Duration> {
        self.left = self.left.checked_sub(self.last_call.elapsed().min(MAX_COUNTED))?;
        self.last_call = Instant::now();
        Some(STEP)
    }
}
