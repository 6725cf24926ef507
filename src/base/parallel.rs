//! Bounded parallelism over a list, and values that many threads need but only one should make.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::Result;

use super::backoff::Backoff;

/// Maps `items` on up to `threads` threads, in order. After a failure no further item is begun.
pub fn try_map<T: Sync, U: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> Result<U> + Sync) -> Result<Vec<U>> {
    let next = AtomicUsize::new(0);
    let failed = AtomicBool::new(false);
    let done = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..threads.max(1).min(items.len()) {
            scope.spawn(|| {
                while !failed.load(Ordering::Relaxed) {
                    let index = next.fetch_add(1, Ordering::Relaxed);
                    let Some(item) = items.get(index) else { break };
                    let result = work(item);
                    failed.fetch_or(result.is_err(), Ordering::Relaxed);
                    done.lock().unwrap().push((index, result));
                }
            });
        }
    });
    let mut done = done.into_inner().unwrap();
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}

/// A value that one caller makes while the others wait.
///
/// If the maker fails, is cancelled or panics, the next caller takes over. Only work that fails again and again is
/// paused, as [`Backoff`] describes. Branch on its errors with [`super::error::find`].
pub struct Once<T> {
    value: OnceLock<T>,
    making: Mutex<()>,
    backoff: Backoff,
    /// Why the value must never be made.
    refusal: Option<&'static str>,
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self {
            value: OnceLock::new(),
            making: Mutex::default(),
            backoff: Backoff::default(),
            refusal: None,
        }
    }
}

impl<T> Once<T> {
    /// Returns one that answers every caller with the error `why`, and makes nothing.
    pub fn refusing(why: &'static str) -> Self {
        Self {
            refusal: Some(why),
            ..Self::default()
        }
    }

    /// Returns the value, which `make` makes if no caller has yet.
    pub fn get_or_make(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        if let Some(why) = self.refusal {
            anyhow::bail!(why);
        }
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        let _making = self.making.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        let value = self.backoff.attempt(make)?;
        Ok(self.value.get_or_init(|| value))
    }

    /// Returns the value if it has been made.
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Returns whether [`Self::get_or_make`] would answer at once, with the value or with an error.
    pub fn is_settled(&self) -> bool {
        self.value.get().is_some() || self.backoff.is_pausing() || self.refusal.is_some()
    }
}

/// One [`Once`] for each key.
pub struct OnceMap<K, V>(Mutex<HashMap<K, Arc<Once<V>>>>);

impl<K, V> Default for OnceMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone> OnceMap<K, V> {
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        let slot = self.0.lock().unwrap().entry(key).or_default().clone();
        slot.get_or_make(make).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::cancel::{self, Token};

    #[test]
    fn the_next_caller_takes_over_from_any_number_of_cancelled_ones() {
        let once = Once::default();
        let token = Token::new().unwrap();
        token.cancel();
        for _ in 0..5 {
            let _heeding = token.heed();
            let made = once.get_or_make(|| Ok(cancel::interruptible(|_| Ok(1))?));
            assert!(made.is_err() && !once.is_settled());
        }
        assert_eq!(*once.get_or_make(|| Ok(2)).unwrap(), 2);
        assert_eq!(*once.get_or_make(|| Ok(3)).unwrap(), 2);
    }

    #[test]
    fn the_next_caller_takes_over_from_one_that_panicked() {
        let once = Once::default();
        let crashed = std::thread::scope(|scope| scope.spawn(|| once.get_or_make(|| panic!("a bug"))).join().is_err());
        assert!(crashed);
        assert_eq!(*once.get_or_make(|| Ok(2)).unwrap(), 2);
    }
}
