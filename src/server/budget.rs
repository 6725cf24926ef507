//! Shares a limited resource among clients without letting any of them keep the others waiting.
//!
//! A claim is always granted. When the total is over the limit, the oldest claims are revoked. A client that keeps up
//! holds each claim for a moment, so the oldest ones are those of clients that have stalled.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

pub struct Budget {
    limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    total: usize,
    next_number: u64,
    /// The numbers count up, so the first claim is the oldest.
    claims: BTreeMap<u64, Share>,
}

struct Share {
    amount: usize,
    on_revoke: Arc<Notify>,
}

/// A part of a budget, which is given back when this is dropped.
pub struct Claim {
    budget: Arc<Budget>,
    number: u64,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            state: Mutex::default(),
        })
    }

    /// Claims `amount`. If the claim is revoked, `on_revoke` is notified, and its holder must free what it stands for.
    pub fn claim(self: &Arc<Self>, amount: usize, on_revoke: &Arc<Notify>) -> Claim {
        let mut state = self.state.lock().unwrap();
        let number = state.next_number;
        state.next_number += 1;
        let share = Share {
            amount: 0,
            on_revoke: on_revoke.clone(),
        };
        state.claims.insert(number, share);
        drop(state);
        let claim = Claim {
            budget: self.clone(),
            number,
        };
        claim.grow(amount);
        claim
    }

    pub fn in_use(&self) -> usize {
        self.state.lock().unwrap().total
    }
}

impl Claim {
    /// Adds to the claim, which keeps its age.
    pub fn grow(&self, amount: usize) {
        let state = &mut *self.budget.state.lock().unwrap();
        let Some(share) = state.claims.get_mut(&self.number) else {
            return;
        };
        share.amount += amount;
        state.total += amount;
        while state.total > self.budget.limit
            && let Some((_, oldest)) = state.claims.pop_first()
        {
            state.total -= oldest.amount;
            oldest.on_revoke.notify_one();
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock().unwrap();
        if let Some(share) = state.claims.remove(&self.number) {
            state.total -= share.amount;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_oldest_claim_is_revoked_however_lately_it_grew() {
        let budget = Budget::new(10);
        let [old, new] = [Arc::new(Notify::new()), Arc::new(Notify::new())];
        let old_claim = budget.claim(4, &old);
        let new_claim = budget.claim(6, &new);
        assert!(old.notified().now_or_never().is_none());

        old_claim.grow(1);
        assert!(old.notified().now_or_never().is_some());
        assert!(new.notified().now_or_never().is_none());
        drop(old_claim);
        assert_eq!(budget.in_use(), 6);
        drop(new_claim);
        assert_eq!(budget.in_use(), 0);
    }
}
