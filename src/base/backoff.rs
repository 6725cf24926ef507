//! Deciding when work that many callers share is tried again after it has failed.
//!
//! One failure affects only the caller that met it. After two in a row, callers get the last error without trying, for
//! a pause that doubles with each further failure. So a thousand callers do not each repeat slow work that cannot
//! succeed, and a process that runs for days recovers soon after an outage ends.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::cancel;
use super::error::{self, RepeatedFailure};

const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(600);
/// A pause grows to at most this many times the length of the attempt, so that quick work is tried again soon.
const MAX_GROWTH: u32 = 16;

/// The recent failures of one piece of work.
#[derive(Default)]
pub struct Backoff(Mutex<Option<Streak>>);

/// Failures with no success between them.
struct Streak {
    failures: u32,
    last_failure: Instant,
    pause: Duration,
    /// What callers get during the pause. A first failure has no pause.
    error: Option<Arc<anyhow::Error>>,
}

impl Backoff {
    /// Runs `work`, or returns its last error if it is too soon to try again. Callers take turns by their own lock.
    pub fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(error) = self.kept_error() {
            return Err(RepeatedFailure(error).into());
        }
        let began = Instant::now();
        match work() {
            Ok(value) => {
                *self.0.lock().unwrap() = None;
                Ok(value)
            }
            // That this caller was cancelled says nothing about the work.
            Err(error) if cancel::check().is_err() => Err(error),
            // A step inside the work is pausing already, and knows better when to try again.
            Err(error) if error::find::<RepeatedFailure>(&error).is_some() => Err(error),
            Err(error) => Err(self.note_failure(error, began.elapsed())),
        }
    }

    /// Returns whether [`Self::attempt`] would now fail without trying.
    pub fn is_pausing(&self) -> bool {
        self.kept_error().is_some()
    }

    /// Returns whether an earlier failure would lengthen the pause after another.
    pub fn has_recent_failure(&self) -> bool {
        self.0.lock().unwrap().as_ref().is_some_and(Streak::is_recent)
    }

    fn kept_error(&self) -> Option<Arc<anyhow::Error>> {
        match &*self.0.lock().unwrap() {
            Some(streak) if streak.last_failure.elapsed() < streak.pause => streak.error.clone(),
            _ => None,
        }
    }

    fn note_failure(&self, error: anyhow::Error, took: Duration) -> anyhow::Error {
        let mut current = self.0.lock().unwrap();
        let failures = match current.take() {
            Some(earlier) if earlier.is_recent_before(took) => earlier.failures.saturating_add(1),
            _ => 1,
        };
        let streak = current.insert(Streak {
            failures,
            last_failure: Instant::now(),
            pause: pause_after(failures, took),
            error: None,
        });
        tracing::debug!(failures, pause = ?streak.pause, "shared work failed: {error:#}");
        if streak.pause.is_zero() {
            return error;
        }
        let shared = streak.error.insert(Arc::new(error));
        RepeatedFailure(shared.clone()).into()
    }
}

impl Streak {
    fn is_recent(&self) -> bool {
        self.is_recent_before(Duration::ZERO)
    }

    /// Returns whether the streak was still going when an attempt began, `ago` before now.
    fn is_recent_before(&self, ago: Duration) -> bool {
        self.last_failure.elapsed() < ago + self.pause + MAX_PAUSE
    }
}

/// Returns how long to wait after so many `failures` in a row, of which the last `took` so long.
fn pause_after(failures: u32, took: Duration) -> Duration {
    let Some(doublings) = failures.checked_sub(2) else {
        return Duration::ZERO;
    };
    let growth = 2u32.saturating_pow(doublings).min(MAX_GROWTH);
    (took.max(MIN_PAUSE) * growth).min(MAX_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::{BadInput, bad_input};

    fn fail() -> Result<()> {
        Err(bad_input!("broken"))
    }

    #[test]
    fn pauses_begin_at_the_second_failure_and_are_bounded() {
        let pauses =
            |took| [1, 2, 3, 4, 1000].map(|failures| pause_after(failures, Duration::from_secs(took)).as_secs());
        assert_eq!(pauses(0), [0, 1, 2, 4, 16]);
        assert_eq!(pauses(200), [0, 200, 400, 600, 600]);
    }

    #[test]
    fn a_repeated_failure_keeps_its_type_until_the_pause_ends() {
        let backoff = Backoff::default();
        assert!(backoff.attempt(fail).unwrap_err().is::<BadInput>());
        assert!(!backoff.is_pausing());
        backoff.note_failure(fail().unwrap_err(), MAX_PAUSE);

        let kept = backoff.attempt(|| Ok(())).unwrap_err();
        assert_eq!(format!("{kept:#}"), "it keeps failing: broken");
        assert!(kept.chain().any(|cause| cause.is::<BadInput>()));
        assert!(error::find::<BadInput>(&kept).is_some());

        backoff.0.lock().unwrap().as_mut().unwrap().pause = Duration::ZERO;
        backoff.attempt(|| Ok(())).unwrap();
        assert!(!backoff.has_recent_failure());
    }
}
