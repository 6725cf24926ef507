//! Working through more images than fit at once: holding layers for a while only, and making room for the next.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, OnceLock};
use std::time::Duration;

use anyhow::Result;

use super::Store;
use super::collect::{GRACE, Policy};
use super::layers::SUFFIX;
use super::survey::{Item, Part};
use crate::base::units::show_size;
use crate::base::{cancel, notice};

/// Ctrl-C wakes nobody.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
struct Current {
    hold: u64,
    is_patient: bool,
}

thread_local!(static CURRENT: Cell<Option<Current>> = const { Cell::new(None) });

/// The hold on whose behalf this thread works.
pub(super) fn current_hold() -> Option<u64> {
    CURRENT.get().map(|current| current.hold)
}

/// Whether this thread works ahead, and so can wait for room. Nothing may wait for it in turn.
pub fn is_patient() -> bool {
    CURRENT.get().is_some_and(|current| current.is_patient)
}

/// What `work` uses is held for as long as the process lives, whatever hold it runs in.
pub fn for_good<T>(work: impl FnOnce() -> T) -> T {
    as_current(None, work)
}

fn as_current<T>(current: Option<Current>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Current>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }
    let _restore = Restore(CURRENT.replace(current));
    work()
}

#[derive(Default)]
pub(super) struct Room {
    pub limit: OnceLock<u64>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Bytes that pulls under way may still add.
    reserved: u64,
    /// Holds that are not waiting for room, and so will end.
    passing: usize,
    changes: u64,
}

impl Room {
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock().unwrap();
        change(&mut state);
        state.changes += 1;
        self.changed.notify_all();
    }
}

/// Keeps the layers that are used through it until it is dropped, and not for the life of the process.
pub struct Hold<'a> {
    store: &'a Store,
    number: u64,
    clears_scratch: bool,
}

/// Room that is set aside for a download.
pub struct Reservation<'a>(&'a Room, u64);

impl Hold<'_> {
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        as_current(
            Some(Current {
                hold: self.number,
                is_patient: false,
            }),
            work,
        )
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        // Scratch first, so that whoever is last to let go in the store finds the layer free here.
        if let Ok(scratch) = self.store.scratch() {
            scratch.release(self.number);
        }
        let released = self.store.lease.release(self.number);
        // By what the store's lease lets go: an image that is pulled and not yet unpacked keeps its base here too.
        let unpacked = released.iter().filter_map(|name| name.strip_suffix(SUFFIX));
        if self.clears_scratch
            && cancel::signal().is_none()
            && let Err(error) = self.store.remove_unpacked(unpacked)
        {
            notice::say_once(format!("cannot clear a finished image from scratch: {error:#}"));
        }
        self.store.room.change(|state| state.passing -= 1);
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.reserved -= self.1);
    }
}

impl Store {
    pub fn has_limit(&self) -> bool {
        self.room.limit.get().is_some()
    }

    /// Holds what `fetch` uses; it may wait for other holds to end. With `clears_scratch`, the layers that nothing
    /// else holds leave scratch when this one ends.
    pub fn hold(&self, clears_scratch: bool, fetch: impl FnOnce()) -> Hold<'_> {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let number = NUMBERS.fetch_add(1, Ordering::Relaxed);
        self.room.change(|state| state.passing += 1);
        let hold = Hold {
            store: self,
            number,
            clears_scratch,
        };
        as_current(
            Some(Current {
                hold: number,
                is_patient: true,
            }),
            fetch,
        );
        hold
    }

    /// Makes room for `bytes` under the store's limit. Where that cannot be done, work goes on over it.
    pub fn reserve(&self, bytes: u64) -> Result<Reservation<'_>> {
        let room = &self.room;
        let Some(&limit) = room.limit.get().filter(|_| bytes > 0) else {
            return Ok(Reservation(room, 0));
        };
        let mut state = room.state.lock().unwrap();
        loop {
            let target = limit.saturating_sub(state.reserved + bytes);
            // Before results and builds, which took longer to make; and at once, since they can be pulled again.
            if self.shrink_to(target, Duration::ZERO, |item| item.part == Part::Images)? {
                break;
            }
            let is_the_only_hold = state.passing == 1 && state.reserved == 0;
            if !is_patient() || is_the_only_hold {
                if !self.shrink_to(target, GRACE, |_| true)? {
                    let limit = show_size(limit);
                    notice::say_once(format!(
                        "an image does not fit under the store's limit of {limit}, and is pulled all the same"
                    ));
                }
                break;
            }
            let seen = state.changes;
            state.passing -= 1;
            while state.changes == seen && cancel::signal().is_none() {
                state = room.changed.wait_timeout(state, LOOK_AGAIN).unwrap().0;
            }
            state.passing += 1;
            cancel::check()?;
        }
        state.reserved += bytes;
        Ok(Reservation(room, bytes))
    }

    /// Whether the store then has no more than `target` bytes.
    fn shrink_to(&self, target: u64, grace: Duration, may_go: impl Fn(&Item) -> bool) -> Result<bool> {
        let items = self.survey()?;
        let policy = Policy {
            grace,
            unused_for: Duration::MAX,
            limit: Some(target),
            fetched_too: false,
        };
        let removed = self.remove(policy.choose(&items, &self.leased()?, may_go))?;
        Ok(items.iter().map(|item| item.size.bytes).sum::<u64>() - removed.bytes <= target)
    }
}
