//! One thread at a time makes or unpacks each thing; a failure to make it is kept a while for the others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::base::digest::Digest;

/// A process that lives for days should not remember that a disk was once full.
const FAILURE_LASTS: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Turns(Mutex<HashMap<Digest, Arc<Mutex<Failure>>>>);

#[derive(Default)]
pub struct Failure(Option<(Instant, String)>);

impl Failure {
    pub fn record(&mut self, why: String) {
        self.0 = Some((Instant::now(), why));
    }

    pub fn recent(&self) -> Option<&str> {
        self.0
            .as_ref()
            .filter(|(when, _)| when.elapsed() < FAILURE_LASTS)
            .map(|(_, why)| why.as_str())
    }
}

impl Turns {
    pub fn of(&self, subject: Digest) -> Arc<Mutex<Failure>> {
        let mut turns = self.0.lock().unwrap();
        turns.retain(|_, turn| {
            Arc::strong_count(turn) > 1 || turn.lock().is_ok_and(|failure| failure.recent().is_some())
        });
        turns.entry(subject).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_turns_in_use_and_failures_are_remembered() {
        let turns = Turns::default();
        let taken = turns.of(Digest::of("taken"));
        turns.of(Digest::of("failed")).lock().unwrap().record("why".into());
        (0..100).for_each(|number| drop(turns.of(Digest::of_json(&number))));
        assert!(Arc::ptr_eq(&taken, &turns.of(Digest::of("taken"))));
        assert_eq!(turns.of(Digest::of("failed")).lock().unwrap().recent(), Some("why"));
        assert_eq!(turns.0.lock().unwrap().len(), 2);
    }
}
