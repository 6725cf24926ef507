//! Holds the images of a stream's candidates, and releases those that it has not needed for the longest.
//!
//! Nobody knows which candidates are still to come, so a few idle images stay unpacked.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::rootfs::Reference;
use crate::store::{Hold, Store};

/// How many more images are held than there are workers.
const SPARE: usize = 2;

pub(super) struct Images<'a> {
    store: &'a Store,
    max_held: usize,
    /// The least recently used comes first.
    held: Mutex<Vec<HeldImage<'a>>>,
}

struct HeldImage<'a> {
    name: Reference,
    /// Each job that uses the image has a clone.
    hold: Arc<Hold<'a>>,
    /// The instances whose preparation names the image's unpacked layers.
    instances: BTreeSet<usize>,
}

impl HeldImage<'_> {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.hold) == 1
    }
}

impl<'a> Images<'a> {
    pub fn new(store: &'a Store, workers: usize) -> Self {
        Self {
            store,
            max_held: workers + SPARE,
            held: Mutex::default(),
        }
    }

    /// Returns the hold on an image. The image is not released until the caller drops it.
    pub fn hold(&self, name: &Reference, instance: usize) -> Arc<Hold<'a>> {
        let mut held = self.held.lock().unwrap();
        let mut image = match held.iter().position(|image| image.name == *name) {
            Some(position) => held.remove(position),
            None => HeldImage {
                name: name.clone(),
                hold: Arc::new(self.store.hold(true, || ())),
                instances: BTreeSet::new(),
            },
        };
        image.instances.insert(instance);
        let hold = image.hold.clone();
        held.push(image);
        hold
    }

    /// Releases idle images until few enough are held. `forget` is called with each instance that used one of them.
    ///
    /// Before a pull under the store's limit, every idle image is released, so that the store can evict what it must.
    pub fn release_idle(&self, is_before_a_pull: bool, forget: impl Fn(usize)) {
        let needs_room = is_before_a_pull && self.store.has_limit();
        let max_held = if needs_room { 0 } else { self.max_held };
        let mut released = Vec::new();
        let mut held = self.held.lock().unwrap();
        while held.len() > max_held
            && let Some(position) = held.iter().position(HeldImage::is_idle)
        {
            let image = held.remove(position);
            // This happens under the lock, so that the next user of the image cannot find the old preparation.
            image.instances.iter().copied().for_each(&forget);
            released.push(image);
        }
        // Dropping a hold clears scratch, which takes too long to do under the lock.
        drop(held);
        drop(released);
    }
}
