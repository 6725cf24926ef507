//! Pulls images a little ahead of their candidates, and releases each after its last one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::queue::Queue;
use crate::base::{cancel, notice};
use crate::dataset::Candidate;
use crate::grade::{Grader, Task};
use crate::oci;
use crate::store::Hold;

/// How many more images are held than there are workers.
const AHEAD: usize = 2;
const MAX_AT_ONCE: usize = 4;
/// For fewer pulls than this, the registry is not asked about its quota.
const MIN_PULLS_TO_ASK: usize = 8;
/// Ctrl-C does not wake a waiting thread, so it checks this often.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Pulls<'a> {
    grader: &'a Grader<'a>,
    tasks: &'a [Task<'a>],
    /// The instances of each image, in the order of work.
    images: Vec<Vec<usize>>,
    /// Maps an instance to its image's position in `images`.
    image_of: HashMap<usize, usize>,
    workers: usize,
    state: Mutex<State<'a>>,
    changed: Condvar,
}

struct State<'a> {
    /// How many pulls have been started.
    started: usize,
    /// How many of those images have been released.
    released: usize,
    holds: HashMap<usize, Arc<Hold<'a>>>,
    /// For each image, how many of its candidates have no verdict yet.
    ungraded: Vec<usize>,
    is_stopped: bool,
}

/// One candidate's use of its image.
struct ImageUse<'p, 'a> {
    pulls: &'p Pulls<'a>,
    image: usize,
    hold: Option<Arc<Hold<'a>>>,
}

impl<'a> Pulls<'a> {
    /// Lists the images that `candidates` need, and has `queue` hold back their instances until each has come.
    pub fn new(
        grader: &'a Grader<'a>,
        tasks: &'a [Task<'a>],
        candidates: &[&Candidate],
        queue: &Queue,
        workers: usize,
    ) -> Self {
        let mut name_of = HashMap::new();
        for candidate in candidates {
            if let Some(name) = grader.image_for(&tasks[candidate.instance], candidate) {
                name_of.insert(candidate.instance, name);
            }
        }
        let mut images: Vec<Vec<usize>> = Vec::new();
        let mut image_named = BTreeMap::new();
        let mut image_of = HashMap::new();
        for instance in queue.instances() {
            let Some(name) = name_of.get(&instance) else { continue };
            let image = *image_named.entry(name).or_insert_with(|| {
                images.push(Vec::new());
                images.len() - 1
            });
            images[image].push(instance);
            image_of.insert(instance, image);
        }
        let is_missing = |(_, image): &(_, &usize)| grader.rootfs_of(&tasks[images[**image][0]]).is_none();
        let missing: Vec<_> = image_named.iter().filter(is_missing).map(|(name, _)| **name).collect();
        if missing.len() >= MIN_PULLS_TO_ASK
            && let Some(warning) = oci::quota_shortfall(&missing)
        {
            notice::say(warning);
        }
        let mut ungraded = vec![0; images.len()];
        for candidate in candidates {
            if let Some(&image) = image_of.get(&candidate.instance) {
                ungraded[image] += 1;
            }
        }
        queue.hold_back(BTreeSet::from_iter(name_of.into_keys()));
        let state = Mutex::new(State {
            started: 0,
            released: 0,
            holds: HashMap::new(),
            ungraded,
            is_stopped: false,
        });
        Self {
            grader,
            tasks,
            images,
            image_of,
            workers,
            state,
            changed: Condvar::new(),
        }
    }

    fn max_held(&self) -> usize {
        self.workers + AHEAD
    }

    /// Returns how many threads should call [`Self::run`].
    pub fn threads(&self) -> usize {
        self.images.len().min(self.workers).min(MAX_AT_ONCE)
    }

    /// Pulls one image after another, until none is left.
    pub fn run(&self, queue: &Queue) {
        let store = self.grader.store();
        // A few images stay unpacked for the next run, as toolchains do.
        let clears_scratch = self.images.len() > self.max_held() || (store.has_limit() && self.images.len() > 1);
        while let Some(image) = self.next() {
            let instances = &self.images[image];
            let hold = store.hold(clears_scratch, || self.grader.fetch_ahead(&self.tasks[instances[0]]));
            let mut state = self.state.lock().unwrap();
            if !state.is_stopped {
                state.holds.insert(image, hold.into());
                queue.let_through(instances);
            }
        }
        // Workers may be waiting for an image that will never come.
        if cancel::signal().is_some() {
            queue.close();
        }
    }

    /// Waits until another image may be held, and returns it.
    fn next(&self) -> Option<usize> {
        let mut state = self.state.lock().unwrap();
        while !state.is_stopped && state.started < self.images.len() && cancel::signal().is_none() {
            if state.started - state.released < self.max_held() {
                state.started += 1;
                return Some(state.started - 1);
            }
            state = self.changed.wait_timeout(state, POLL_INTERVAL).unwrap().0;
        }
        None
    }

    /// Runs the grading of one of `instance`'s candidates.
    pub fn with_image<T>(&self, instance: usize, grade: impl FnOnce() -> T) -> T {
        let Some(&image) = self.image_of.get(&instance) else {
            return grade();
        };
        let hold = self.state.lock().unwrap().holds.get(&image).cloned();
        let image_use = ImageUse {
            pulls: self,
            image,
            hold,
        };
        match &image_use.hold {
            Some(hold) => hold.during(grade),
            None => grade(),
        }
    }

    /// Starts no more pulls, and releases the images of candidates that will not be graded.
    pub fn stop(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_stopped = true;
        state.holds.clear();
        self.changed.notify_all();
    }
}

impl Drop for ImageUse<'_, '_> {
    fn drop(&mut self) {
        self.hold = None;
        let mut state = self.pulls.state.lock().unwrap();
        state.ungraded[self.image] -= 1;
        if state.ungraded[self.image] == 0 {
            let last = state.holds.remove(&self.image);
            // Dropping the last hold clears scratch, which takes too long to do under the lock.
            drop(state);
            drop(last);
            self.pulls.state.lock().unwrap().released += 1;
            self.pulls.changed.notify_all();
        }
    }
}
