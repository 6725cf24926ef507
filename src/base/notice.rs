//! Remarks for the user from code that may not print. The command line decides where they go.

use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock};

static SINK: OnceLock<fn(&str)> = OnceLock::new();
static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Sets the function that shows remarks. Until it is set, they are dropped.
pub fn send_to(sink: fn(&str)) {
    let _ = SINK.set(sink);
}

pub fn say(message: impl AsRef<str>) {
    if let Some(sink) = SINK.get() {
        sink(message.as_ref());
    }
}

/// Says `message` unless it has been said. It suits facts about the host, which every sandbox would repeat.
pub fn say_once(message: impl AsRef<str>) {
    if SAID.lock().unwrap().insert(message.as_ref().to_owned()) {
        say(message);
    }
}
