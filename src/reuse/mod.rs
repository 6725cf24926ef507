//! Recording the base build's compiler runs, and replaying them for candidates. docs/reuse.md argues why it is safe.
//!
//! The observer runs inside the sandbox and follows the build with ptrace, so no flag, variable or program of the
//! build is changed. When reuse cannot be shown to be safe, the compiler runs.

mod calls;
mod facts;
mod invocation;
mod record;
mod recorder;
mod replayer;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::sandbox::Observe;
use crate::sandbox::trace::Tracer;

/// Raise it when a change makes older records unsafe or unreadable.
pub const REVISION: u32 = 1;
/// Where the record is, inside a sandbox.
pub const DIRECTORY: &str = "/.proofbox";
/// A program started with this as its last argument tells the observer that the build is over.
pub const TESTS_BEGIN: &str = "proofbox-tests-begin";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Record,
    Replay,
}

impl Mode {
    pub fn request(self) -> Observe {
        Observe { request: serde_json::to_string(&self).expect("plain data"), system_calls: self == Self::Record }
    }
}

/// The sandbox's observer. Returns how many compiler runs it recorded or replayed.
pub fn observe(request: &str, tracer: &mut Tracer) -> Result<String> {
    let count = match serde_json::from_str(request)? {
        Mode::Record => recorder::run(tracer)?,
        Mode::Replay => replayer::run(tracer)?,
    };
    Ok(count.to_string())
}
