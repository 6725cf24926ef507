//! Pulling images a little ahead of their candidates, and letting each go after its last one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::queue::Queue;
use crate::base::cancel;
use crate::dataset::Candidate;
use crate::grade::{Grader, Task};
use crate::store::Hold;

/// How many more images are held than there are workers.
const AHEAD: usize = 2;
const MOST_AT_ONCE: usize = 4;
/// Ctrl-C wakes nobody.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

pub struct Pulls<'a> {
    grader: &'a Grader<'a>,
    tasks: &'a [Task<'a>],
    /// The instances of each image, in the order of work.
    images: Vec<Vec<usize>>,
    image_of: HashMap<usize, usize>,
    window: usize,
    state: Mutex<State<'a>>,
    changed: Condvar,
}

struct State<'a> {
    /// How many images have been begun, and how many of those let go.
    begun: usize,
    ended: usize,
    holds: HashMap<usize, Arc<Hold<'a>>>,
    /// For each image, its candidates that have no verdict yet.
    owed: Vec<usize>,
    is_stopped: bool,
}

/// One candidate's use of its image.
struct Use<'p, 'a> {
    pulls: &'p Pulls<'a>,
    image: usize,
    hold: Option<Arc<Hold<'a>>>,
}

impl<'a> Pulls<'a> {
    /// Has `queue` hold back each instance whose image is still to come.
    pub fn new(
        grader: &'a Grader<'a>,
        tasks: &'a [Task<'a>],
        candidates: &[&Candidate],
        queue: &Queue,
        workers: usize,
    ) -> Self {
        let needs = candidates
            .iter()
            .filter_map(|it| Some((it.instance, grader.image_for(&tasks[it.instance], it)?)));
        let needs: HashMap<usize, _> = needs.collect();
        let (mut numbers, mut images, mut image_of) = (BTreeMap::new(), Vec::<Vec<usize>>::new(), HashMap::new());
        for (instance, name) in queue
            .instances()
            .into_iter()
            .filter_map(|it| Some((it, needs.get(&it)?)))
        {
            let image = *numbers.entry(name).or_insert(images.len());
            images.resize(numbers.len(), Vec::new());
            images[image].push(instance);
            image_of.insert(instance, image);
        }
        let mut owed = vec![0; images.len()];
        candidates
            .iter()
            .filter_map(|it| image_of.get(&it.instance))
            .for_each(|&image| owed[image] += 1);
        queue.hold_back(BTreeSet::from_iter(needs.into_keys()));
        let state = Mutex::new(State {
            begun: 0,
            ended: 0,
            holds: HashMap::new(),
            owed,
            is_stopped: false,
        });
        Self {
            grader,
            tasks,
            images,
            image_of,
            window: workers + AHEAD,
            state,
            changed: Condvar::new(),
        }
    }

    pub fn threads(&self) -> usize {
        self.images.len().min(self.window - AHEAD).min(MOST_AT_ONCE)
    }

    /// One thread's share of the pulling.
    pub fn run(&self, queue: &Queue) {
        let store = self.grader.store();
        // A few images stay unpacked for the next run, as toolchains do.
        let clears_scratch = self.images.len() > self.window || store.has_limit() && self.images.len() > 1;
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

    fn next(&self) -> Option<usize> {
        let mut state = self.state.lock().unwrap();
        while !state.is_stopped && state.begun < self.images.len() && cancel::signal().is_none() {
            if state.begun - state.ended < self.window {
                state.begun += 1;
                return Some(state.begun - 1);
            }
            state = self.changed.wait_timeout(state, LOOK_AGAIN).unwrap().0;
        }
        None
    }

    /// Runs the grading of one of `instance`'s candidates.
    pub fn with_image<T>(&self, instance: usize, grade: impl FnOnce() -> T) -> T {
        let Some(&image) = self.image_of.get(&instance) else {
            return grade();
        };
        let hold = self.state.lock().unwrap().holds.get(&image).cloned();
        let using = Use {
            pulls: self,
            image,
            hold,
        };
        match &using.hold {
            Some(hold) => hold.during(grade),
            None => grade(),
        }
    }

    /// No more images are begun, and none waits for a candidate that will not be graded.
    pub fn stop(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_stopped = true;
        state.holds.clear();
        self.changed.notify_all();
    }
}

impl Drop for Use<'_, '_> {
    fn drop(&mut self) {
        self.hold = None;
        let mut state = self.pulls.state.lock().unwrap();
        state.owed[self.image] -= 1;
        if state.owed[self.image] == 0 {
            let last = state.holds.remove(&self.image);
            // Clearing scratch takes a while.
            drop(state);
            drop(last);
            self.pulls.state.lock().unwrap().ended += 1;
            self.pulls.changed.notify_all();
        }
    }
}
