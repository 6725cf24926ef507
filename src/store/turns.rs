//! Lets one thread at a time make or unpack each thing, and remembers its recent failures for the others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use crate::base::backoff::Backoff;
use crate::base::digest::Digest;

#[derive(Default)]
pub struct Turns(Mutex<HashMap<Digest, Arc<Turn>>>);

#[derive(Default)]
struct Turn {
    lock: Mutex<()>,
    backoff: Backoff,
}

impl Turns {
    /// Runs `work` while no other thread does so for the same `subject`.
    pub fn take<T>(&self, subject: Digest, work: impl FnOnce(&Backoff) -> T) -> T {
        let turn = self.turn_for(subject);
        // One job's panic must not fail every later job with the same subject.
        let _lock = turn.lock.lock().unwrap_or_else(PoisonError::into_inner);
        work(&turn.backoff)
    }

    fn turn_for(&self, subject: Digest) -> Arc<Turn> {
        let mut turns = self.0.lock().unwrap();
        turns.retain(|_, turn| Arc::strong_count(turn) > 1 || turn.backoff.has_recent_failure());
        turns.entry(subject).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_turns_in_use_and_failures_are_remembered() {
        let turns = Turns::default();
        let taken = turns.turn_for(Digest::of("taken"));
        let failed: anyhow::Result<()> = turns.take(Digest::of("failed"), |it| it.attempt(|| anyhow::bail!("why")));
        assert!(failed.is_err());
        for number in 0..100 {
            turns.take(Digest::of_json(&number), |_| ());
        }
        assert!(Arc::ptr_eq(&taken, &turns.turn_for(Digest::of("taken"))));
        assert!(turns.take(Digest::of("failed"), Backoff::has_recent_failure));
        assert_eq!(turns.0.lock().unwrap().len(), 2);
    }
}
