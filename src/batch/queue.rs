//! The order of work: long jobs first, and while one worker prepares an instance, the others go to other instances.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Condvar, Mutex};

use crate::base::cancel;
use crate::dataset::Candidate;
use crate::grade::Task;

pub struct Queue<'a> {
    tasks: &'a [Task<'a>],
    workers: usize,
    state: Mutex<State<'a>>,
    changed: Condvar,
}

struct State<'a> {
    /// By each instance's place in the order of work.
    waiting: BTreeMap<usize, VecDeque<&'a Candidate>>,
    being_prepared: BTreeSet<usize>,
    /// Instances whose images have not come yet.
    held_back: BTreeSet<usize>,
    busy: usize,
}

/// Counts a worker as busy until it is dropped.
pub struct Shift<'q, 'a>(&'q Queue<'a>);

/// Keeps other workers off an instance until it is dropped.
pub struct Turn<'q, 'a> {
    queue: &'q Queue<'a>,
    place: usize,
    /// Its share of the workers that have nothing to do meanwhile.
    pub idle_workers: usize,
}

impl<'a> Queue<'a> {
    /// `seconds` estimates one grading of an instance.
    pub fn new(
        tasks: &'a [Task<'a>],
        candidates: &[&'a Candidate],
        workers: usize,
        seconds: impl Fn(&Task) -> f64,
    ) -> Self {
        let mut by_instance: BTreeMap<usize, VecDeque<_>> = BTreeMap::new();
        for &candidate in candidates {
            by_instance.entry(candidate.instance).or_default().push_back(candidate);
        }
        let mut order: Vec<_> = by_instance
            .into_iter()
            .map(|(at, waiting)| (seconds(&tasks[at]), waiting))
            .collect();
        order.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        let waiting = order.into_iter().map(|(_, waiting)| waiting).enumerate().collect();
        let state = Mutex::new(State {
            waiting,
            being_prepared: BTreeSet::new(),
            held_back: BTreeSet::new(),
            busy: 0,
        });
        Self {
            tasks,
            workers,
            state,
            changed: Condvar::new(),
        }
    }

    /// In the order of work.
    pub fn instances(&self) -> Vec<usize> {
        self.state
            .lock()
            .unwrap()
            .waiting
            .values()
            .map(|candidates| candidates[0].instance)
            .collect()
    }

    pub fn hold_back(&self, instances: BTreeSet<usize>) {
        self.state.lock().unwrap().held_back = instances;
    }

    pub fn let_through(&self, instances: &[usize]) {
        let mut state = self.state.lock().unwrap();
        instances
            .iter()
            .for_each(|instance| _ = state.held_back.remove(instance));
        self.changed.notify_all();
    }

    /// No more candidates are handed out.
    pub fn close(&self) {
        self.state.lock().unwrap().waiting.clear();
        self.changed.notify_all();
    }

    /// The next candidate, with a turn if its instance is still to be prepared.
    pub fn next(&self) -> Option<(&'a Candidate, Shift<'_, 'a>, Option<Turn<'_, 'a>>)> {
        let mut state = self.state.lock().unwrap();
        while !state.waiting.is_empty() && cancel::signal().is_none() {
            let Some(place) = state.startable().next().map(|(&place, _)| place) else {
                state = self.changed.wait(state).unwrap();
                continue;
            };
            let candidates = state.waiting.get_mut(&place)?;
            let candidate = candidates.pop_front()?;
            if candidates.is_empty() {
                state.waiting.remove(&place);
            }
            state.busy += 1;
            let takes_turn = !self.tasks[candidate.instance].is_ready() && state.being_prepared.insert(place);
            let turn = takes_turn.then(|| Turn {
                queue: self,
                place,
                idle_workers: self.idle_share(&state),
            });
            return Some((candidate, Shift(self), turn));
        }
        None
    }

    fn idle_share(&self, state: &State) -> usize {
        let (mut wanted, mut preparing) = (state.busy, state.being_prepared.len());
        for (_, candidates) in state.startable().take(self.workers) {
            let is_ready = self.tasks[candidates[0].instance].is_ready();
            wanted += if is_ready { candidates.len() } else { 1 };
            preparing += usize::from(!is_ready);
        }
        self.workers.saturating_sub(wanted) / preparing
    }
}

impl<'a> State<'a> {
    fn startable(&self) -> impl Iterator<Item = (&usize, &VecDeque<&'a Candidate>)> {
        let is_free = |place, instance| !self.being_prepared.contains(place) && !self.held_back.contains(instance);
        self.waiting
            .iter()
            .filter(move |(place, candidates)| is_free(*place, &candidates[0].instance))
    }
}

impl Drop for Shift<'_, '_> {
    fn drop(&mut self) {
        self.0.state.lock().unwrap().busy -= 1;
    }
}

impl Drop for Turn<'_, '_> {
    fn drop(&mut self) {
        self.queue.state.lock().unwrap().being_prepared.remove(&self.place);
        self.queue.changed.notify_all();
    }
}
