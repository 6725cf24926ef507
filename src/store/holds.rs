//! The bookkeeping behind [holds](super::Hold): which one a thread works for, and how much room they have reserved.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use crate::base::cancel;

/// Ctrl-C does not wake a condition variable, so a waiter looks for it this often.
const CANCEL_POLL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct HoldId(u64);

impl HoldId {
    pub fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// What a thread is doing for a hold.
#[derive(Clone, Copy)]
pub(super) enum Activity {
    /// It fetches layers before any job needs them.
    Prefetching(HoldId),
    Using(HoldId),
}

thread_local!(static CURRENT: Cell<Option<Activity>> = const { Cell::new(None) });

/// Returns the hold that this thread works for.
pub(super) fn current() -> Option<HoldId> {
    let (Activity::Prefetching(hold) | Activity::Using(hold)) = CURRENT.get()?;
    Some(hold)
}

/// Returns whether this thread is prefetching, and so may wait for room. No job may wait for such a thread.
pub fn is_patient() -> bool {
    matches!(CURRENT.get(), Some(Activity::Prefetching(_)))
}

/// Runs `work` outside any hold, so that what it uses stays leased for as long as the process lives.
pub fn for_good<T>(work: impl FnOnce() -> T) -> T {
    with_activity(None, work)
}

pub(super) fn with_activity<T>(activity: Option<Activity>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Activity>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }
    let _restore = Restore(CURRENT.replace(activity));
    work()
}

/// The room that downloads have set aside under the store's limit.
#[derive(Default)]
pub(super) struct Reservations {
    totals: Mutex<Totals>,
    changed: Condvar,
}

#[derive(Default)]
pub(super) struct Totals {
    /// The bytes that downloads under way may still add.
    pub reserved_bytes: u64,
    /// The holds that are not waiting for room, and so will end.
    pub active_holds: usize,
    /// Counts the updates, so that a waiter can tell one from a timeout.
    updates: u64,
}

impl Reservations {
    pub fn lock(&self) -> MutexGuard<'_, Totals> {
        self.totals.lock().unwrap()
    }

    /// Changes the totals and wakes all who wait for room.
    pub fn update(&self, change: impl FnOnce(&mut Totals)) {
        let mut totals = self.lock();
        change(&mut totals);
        totals.updates += 1;
        self.changed.notify_all();
    }

    /// Waits for the next update or Ctrl-C. Meanwhile the caller's hold does not count as active.
    pub fn wait<'a>(&self, mut totals: MutexGuard<'a, Totals>) -> MutexGuard<'a, Totals> {
        let seen = totals.updates;
        totals.active_holds -= 1;
        while totals.updates == seen && cancel::signal().is_none() {
            totals = self.changed.wait_timeout(totals, CANCEL_POLL).unwrap().0;
        }
        totals.active_holds += 1;
        totals
    }
}
