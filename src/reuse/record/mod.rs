//! Recording a base build in a trace.
//!
//! The recorder stops at system calls, which `calls` decodes. `tracker` notes in a `history` what they do to files.
//! When a command ends, `summary` collects its part of that history, and `run` makes an entry of the trace from it.

mod calls;
mod dry_run;
mod history;
mod paths;
mod printing;
mod probe;
mod recorder;
mod run;
mod summary;
mod tracker;

pub use recorder::run;
