//! The order of work: while one worker prepares an instance, the others go to other instances rather than wait.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Condvar, Mutex};

use crate::base::cancel;
use crate::dataset::Candidate;
use crate::grade::Task;

pub struct Queue<'a> {
    tasks: &'a [Task<'a>],
    state: Mutex<State<'a>>,
    changed: Condvar,
}

struct State<'a> {
    /// By instance, in the dataset's order.
    waiting: BTreeMap<usize, VecDeque<&'a Candidate>>,
    being_prepared: BTreeSet<usize>,
}

/// Keeps other workers off an instance until it is dropped.
pub struct Turn<'q, 'a> {
    queue: &'q Queue<'a>,
    instance: usize,
}

impl<'a> Queue<'a> {
    pub fn new(tasks: &'a [Task<'a>], candidates: &'a [Candidate]) -> Self {
        let mut waiting: BTreeMap<usize, VecDeque<_>> = BTreeMap::new();
        for candidate in candidates {
            waiting.entry(candidate.instance).or_default().push_back(candidate);
        }
        Self { tasks, state: Mutex::new(State { waiting, being_prepared: BTreeSet::new() }), changed: Condvar::new() }
    }

    /// The next candidate, with a turn if its instance is still to be prepared.
    pub fn next(&self) -> Option<(&'a Candidate, Option<Turn<'_, 'a>>)> {
        let mut state = self.state.lock().unwrap();
        while !state.waiting.is_empty() && cancel::signal().is_none() {
            let Some(&instance) = state.waiting.keys().find(|instance| !state.being_prepared.contains(instance)) else {
                state = self.changed.wait(state).unwrap();
                continue;
            };
            let candidates = state.waiting.get_mut(&instance)?;
            let candidate = candidates.pop_front()?;
            if candidates.is_empty() {
                state.waiting.remove(&instance);
            }
            let takes_turn = !self.tasks[instance].is_ready() && state.being_prepared.insert(instance);
            return Some((candidate, takes_turn.then(|| Turn { queue: self, instance })));
        }
        None
    }
}

impl Drop for Turn<'_, '_> {
    fn drop(&mut self) {
        self.queue.state.lock().unwrap().being_prepared.remove(&self.instance);
        self.queue.changed.notify_all();
    }
}
