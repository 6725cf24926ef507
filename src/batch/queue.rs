//! The order of work. Long jobs go first, and while one worker prepares an instance, the others go to other instances.

use std::cell::Cell;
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
    /// The key is the instance's rank in the order of work. No group is empty.
    waiting: BTreeMap<usize, Group<'a>>,
    being_prepared: BTreeSet<usize>,
    /// The instances whose images have not come yet.
    held_back: BTreeSet<usize>,
    busy_workers: usize,
}

/// The waiting candidates of one instance.
struct Group<'a> {
    instance: usize,
    candidates: VecDeque<&'a Candidate>,
}

/// A candidate that a worker has taken. The worker counts as busy until this is dropped.
pub struct Job<'q, 'a> {
    queue: &'q Queue<'a>,
    pub candidate: &'a Candidate,
    /// While this is set, the job keeps other workers off its instance.
    is_preparing: Cell<bool>,
    /// If the job prepares its instance, this is its share of the workers that have nothing to do meanwhile.
    pub idle_workers: usize,
}

impl<'a> Queue<'a> {
    /// Instances with a higher `priority` start first, and those with the same one keep their order.
    pub fn new(
        tasks: &'a [Task<'a>],
        candidates: &[&'a Candidate],
        workers: usize,
        priority: impl Fn(&Task) -> f64,
    ) -> Self {
        let mut by_instance: BTreeMap<usize, VecDeque<_>> = BTreeMap::new();
        for &candidate in candidates {
            by_instance.entry(candidate.instance).or_default().push_back(candidate);
        }
        let mut groups = Vec::new();
        for (instance, candidates) in by_instance {
            groups.push((priority(&tasks[instance]), Group { instance, candidates }));
        }
        groups.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        let state = State {
            waiting: groups.into_iter().map(|(_, group)| group).enumerate().collect(),
            being_prepared: BTreeSet::new(),
            held_back: BTreeSet::new(),
            busy_workers: 0,
        };
        Self {
            tasks,
            workers,
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    /// Returns the instances in the order of work.
    pub fn instances(&self) -> Vec<usize> {
        let state = self.state.lock().unwrap();
        state.waiting.values().map(|group| group.instance).collect()
    }

    /// Keeps these instances from starting until they are let through.
    pub fn hold_back(&self, instances: BTreeSet<usize>) {
        self.state.lock().unwrap().held_back = instances;
    }

    pub fn let_through(&self, instances: &[usize]) {
        let mut state = self.state.lock().unwrap();
        for instance in instances {
            state.held_back.remove(instance);
        }
        self.changed.notify_all();
    }

    /// Stops handing out candidates.
    pub fn close(&self) {
        self.state.lock().unwrap().waiting.clear();
        self.changed.notify_all();
    }

    /// Waits for a candidate that can start. Returns `None` when none is left, or after Ctrl-C.
    pub fn next(&self) -> Option<Job<'_, 'a>> {
        let mut state = self.state.lock().unwrap();
        while !state.waiting.is_empty() && cancel::signal().is_none() {
            let Some(candidate) = state.take_first_startable() else {
                state = self.changed.wait(state).unwrap();
                continue;
            };
            state.busy_workers += 1;
            let is_preparing = !self.tasks[candidate.instance].is_ready();
            let mut idle_workers = 0;
            if is_preparing {
                state.being_prepared.insert(candidate.instance);
                idle_workers = self.idle_workers_for_each_preparation(&state);
            }
            tracing::debug!(
                index = candidate.index,
                is_preparing,
                idle_workers,
                "starting a candidate"
            );
            return Some(Job {
                queue: self,
                candidate,
                is_preparing: Cell::new(is_preparing),
                idle_workers,
            });
        }
        None
    }

    fn idle_workers_for_each_preparation(&self, state: &State) -> usize {
        let mut needed = state.busy_workers;
        let mut preparations = state.being_prepared.len();
        for (_, group) in state.startable().take(self.workers) {
            if self.tasks[group.instance].is_ready() {
                needed += group.candidates.len();
            } else {
                needed += 1;
                preparations += 1;
            }
        }
        self.workers.saturating_sub(needed) / preparations
    }
}

impl<'a> State<'a> {
    /// Returns the rank and the group of each instance that a worker could start on now.
    fn startable(&self) -> impl Iterator<Item = (&usize, &Group<'a>)> {
        let is_blocked = |instance| self.being_prepared.contains(instance) || self.held_back.contains(instance);
        self.waiting
            .iter()
            .filter(move |(_, group)| !is_blocked(&group.instance))
    }

    fn take_first_startable(&mut self) -> Option<&'a Candidate> {
        let (&rank, _) = self.startable().next()?;
        let candidates = &mut self.waiting.get_mut(&rank)?.candidates;
        let candidate = candidates.pop_front();
        if candidates.is_empty() {
            self.waiting.remove(&rank);
        }
        candidate
    }
}

impl Job<'_, '_> {
    /// Lets other workers start on this job's instance.
    pub fn instance_prepared(&self) {
        if self.is_preparing.replace(false) {
            let mut state = self.queue.state.lock().unwrap();
            state.being_prepared.remove(&self.candidate.instance);
            self.queue.changed.notify_all();
        }
    }
}

impl Drop for Job<'_, '_> {
    fn drop(&mut self) {
        self.instance_prepared();
        self.queue.state.lock().unwrap().busy_workers -= 1;
    }
}
