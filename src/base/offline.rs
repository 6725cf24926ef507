//! The switch of `--offline`, which holds for the whole process.

use std::sync::atomic::{AtomicBool, Ordering};

static IS_ON: AtomicBool = AtomicBool::new(false);

/// Keeps this process off the network from now on.
pub fn turn_on() {
    IS_ON.store(true, Ordering::SeqCst);
}

pub fn is_on() -> bool {
    IS_ON.load(Ordering::SeqCst)
}
