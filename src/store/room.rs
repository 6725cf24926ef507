//! Working through more images than fit at once: leasing layers for a while only, and evicting them for the next.

use std::time::Duration;

use anyhow::Result;

use super::collect::{GRACE, Policy};
use super::handle::Store;
use super::holds::{self, Activity, HoldId, Reservations};
use super::inventory::{self, Item, Part};
use super::layout::LAYER_SUFFIX;
use crate::base::units::show_size;
use crate::base::{cancel, notice};

/// Keeps the layers that are used through it leased until it is dropped, and not for the life of the process.
pub struct Hold<'a> {
    store: &'a Store,
    id: HoldId,
    clears_scratch: bool,
}

impl Hold<'_> {
    /// Runs `work`, and adds the layers that it uses to this hold.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        holds::with_activity(Some(Activity::Using(self.id)), work)
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        // Scratch comes first, so that whoever is last to release a layer in the store finds it free in scratch.
        if let Ok(scratch) = self.store.scratch() {
            scratch.release(self.id);
        }
        // The store's lease decides, so that an image that is pulled but not yet unpacked keeps its base in scratch.
        let released = self.store.lease.release(self.id);
        let unpacked = released.iter().filter_map(|name| name.strip_suffix(LAYER_SUFFIX));
        if self.clears_scratch
            && cancel::signal().is_none()
            && let Err(error) = self.store.remove_unpacked(unpacked)
        {
            notice::say_once(format!("cannot clear a finished image from scratch: {error:#}"));
        }
        self.store.reservations.update(|totals| totals.active_holds -= 1);
    }
}

/// Room that is set aside for a download until this is dropped.
pub struct Reservation<'a> {
    all: &'a Reservations,
    bytes: u64,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.all.update(|totals| totals.reserved_bytes -= self.bytes);
    }
}

impl Store {
    pub fn has_limit(&self) -> bool {
        self.size_limit.get().is_some()
    }

    /// Returns a hold on the layers that `fetch` uses. `fetch` may wait for other holds to end, to get room.
    ///
    /// With `clears_scratch`, the layers that nothing else uses leave scratch when the hold ends.
    pub fn hold(&self, clears_scratch: bool, fetch: impl FnOnce()) -> Hold<'_> {
        self.reservations.update(|totals| totals.active_holds += 1);
        let hold = Hold {
            store: self,
            id: HoldId::next(),
            clears_scratch,
        };
        holds::with_activity(Some(Activity::Prefetching(hold.id)), fetch);
        hold
    }

    /// Makes room for `bytes` under the store's limit. Where that cannot be done, work goes on over the limit.
    pub fn reserve(&self, bytes: u64) -> Result<Reservation<'_>> {
        let all = &self.reservations;
        let limit = match self.size_limit.get() {
            Some(&limit) if bytes > 0 => limit,
            _ => return Ok(Reservation { all, bytes: 0 }),
        };
        let mut totals = all.lock();
        loop {
            let target = limit.saturating_sub(totals.reserved_bytes + bytes);
            // Images go first and with no grace, since they are quicker to get again than results and builds.
            if self.shrink_to(target, Duration::ZERO, |item| item.part == Part::Images)? {
                break;
            }
            let is_the_only_hold = totals.active_holds == 1 && totals.reserved_bytes == 0;
            if !holds::is_patient() || is_the_only_hold {
                if !self.shrink_to(target, GRACE, |_| true)? {
                    let limit = show_size(limit);
                    notice::say_once(format!(
                        "an image does not fit under the store's limit of {limit}, and is pulled all the same"
                    ));
                }
                break;
            }
            tracing::debug!(bytes, "waiting for room in the store");
            totals = all.wait(totals);
            cancel::check()?;
        }
        totals.reserved_bytes += bytes;
        Ok(Reservation { all, bytes })
    }

    /// Evicts items that `may_go` allows, and returns whether the store then has no more than `target` bytes.
    fn shrink_to(&self, target: u64, grace: Duration, may_go: impl Fn(&Item) -> bool) -> Result<bool> {
        let items = self.inventory()?;
        let chosen = Policy::fitting(target, grace).choose(&items, &self.all_leased()?, may_go);
        let removed = self.remove(chosen)?;
        Ok(inventory::total_bytes(&items) - removed.bytes <= target)
    }
}
