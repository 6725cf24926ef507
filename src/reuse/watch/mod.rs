//! Watching what the processes of a build and of its tests do, for evidence that does not come from their log.
//!
//! Watching must not change how anything runs. No system call is stopped, and a program is no longer traced once it
//! may mind: a project program when it reaches `main`, and a debugger or a sanitized program at once.

mod debuggers;
mod launch;
mod main_function;
mod processes;
#[cfg(test)]
mod tests;
mod tree;
mod watcher;

pub use debuggers::Debuggers;
pub use launch::{Launch, is_build_script};
pub use processes::{Output, Processes, Runs};
pub use watcher::{WatchOptions, Watcher};
