//! Remarks for the user from code that may not print. The command line decides where they go.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

static SINK: OnceLock<fn(&str)> = OnceLock::new();
static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
static IS_SILENCED: AtomicBool = AtomicBool::new(false);

/// Sets the function that shows remarks. Until it is set, they are dropped.
pub fn send_to(sink: fn(&str)) {
    let _ = SINK.set(sink);
}

/// Drops every remark from now on.
pub fn silence() {
    IS_SILENCED.store(true, Ordering::Relaxed);
}

pub fn say(message: impl AsRef<str>) {
    if let Some(sink) = SINK.get()
        && !IS_SILENCED.load(Ordering::Relaxed)
    {
        sink(message.as_ref());
    }
}

/// Says `message` unless it has been said. It suits facts about the host, which every sandbox would repeat.
pub fn say_once(message: impl AsRef<str>) {
    if SAID.lock().unwrap().insert(message.as_ref().to_owned()) {
        say(message);
    }
}
