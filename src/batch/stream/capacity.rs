//! Back-pressure. A candidate holds a permit from when it is taken in until its result has been handed over.

use std::sync::{Arc, Condvar, Mutex};

/// The memory that candidates with permits may take. A single request may exceed it while no other holds a permit.
const MAX_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct Capacity {
    /// How many permits there are: `--queue`.
    pub size: usize,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    permits: usize,
    bytes: usize,
    is_closed: bool,
}

pub struct Permit {
    shared: Arc<Shared>,
    bytes: usize,
}

#[derive(Debug, PartialEq)]
pub enum Unavailable {
    Full,
    Closed,
}

impl Capacity {
    pub fn new(size: usize) -> Self {
        Self {
            size,
            shared: Arc::default(),
        }
    }

    /// Waits for a permit for a candidate of `bytes`. Returns `None` once the queue is closed.
    pub fn acquire(&self, bytes: usize) -> Option<Permit> {
        let mut state = self.shared.state.lock().unwrap();
        loop {
            match self.check(&state, &[bytes]) {
                Ok(()) => return Some(self.issue(&mut state, bytes)),
                Err(Unavailable::Closed) => return None,
                Err(Unavailable::Full) => state = self.shared.changed.wait(state).unwrap(),
            }
        }
    }

    /// Takes a permit for each of `sizes`, or for none of them.
    pub fn try_acquire_all(&self, sizes: &[usize]) -> Result<Vec<Permit>, Unavailable> {
        let mut state = self.shared.state.lock().unwrap();
        self.check(&state, sizes)?;
        Ok(sizes.iter().map(|&bytes| self.issue(&mut state, bytes)).collect())
    }

    /// Says whether one small candidate would be taken now.
    pub fn availability(&self) -> Result<(), Unavailable> {
        self.check(&self.shared.state.lock().unwrap(), &[1])
    }

    /// Stops issuing permits. Those already issued stay valid.
    pub fn close(&self) {
        self.shared.state.lock().unwrap().is_closed = true;
        self.shared.changed.notify_all();
    }

    pub fn is_closed(&self) -> bool {
        self.shared.state.lock().unwrap().is_closed
    }

    pub fn in_use(&self) -> usize {
        self.shared.state.lock().unwrap().permits
    }

    pub fn wait_until_closed_and_empty(&self) {
        let mut state = self.shared.state.lock().unwrap();
        while !state.is_closed || state.permits > 0 {
            state = self.shared.changed.wait(state).unwrap();
        }
    }

    fn check(&self, state: &State, sizes: &[usize]) -> Result<(), Unavailable> {
        if state.is_closed {
            return Err(Unavailable::Closed);
        }
        let has_permits = state.permits + sizes.len() <= self.size;
        let has_memory = state.permits == 0 || state.bytes + sizes.iter().sum::<usize>() <= MAX_BYTES;
        if has_permits && has_memory {
            Ok(())
        } else {
            Err(Unavailable::Full)
        }
    }

    fn issue(&self, state: &mut State, bytes: usize) -> Permit {
        state.permits += 1;
        state.bytes += bytes;
        Permit {
            shared: self.shared.clone(),
            bytes,
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock().unwrap();
        state.permits -= 1;
        state.bytes -= self.bytes;
        self.shared.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_candidates_fill_the_queue_before_its_permits_run_out() {
        let capacity = Capacity::new(10);
        let large = capacity.try_acquire_all(&[MAX_BYTES, 1]).unwrap();
        assert_eq!(capacity.availability(), Err(Unavailable::Full));
        drop(large);
        assert!(matches!(capacity.try_acquire_all(&[1; 11]), Err(Unavailable::Full)));
        assert_eq!(capacity.try_acquire_all(&[1; 10]).unwrap().len(), 10);
    }
}
