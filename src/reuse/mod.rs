//! Recording the commands of a base build, and replaying them for candidates. docs/reuse.md argues why it is safe.
//!
//! The observer runs inside the sandbox and follows the build with ptrace, so no flag, variable or program of the
//! build is changed. When reuse cannot be shown to be safe, the command runs.

mod calls;
mod clock;
mod descriptors;
mod distil;
mod facts;
mod follower;
mod history;
mod invocation;
mod paths;
mod program;
mod record;
mod recorder;
mod replay;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::sandbox::Observe;
use crate::sandbox::trace::Tracer;

/// Raise it when a change makes older records unsafe or unreadable.
pub const REVISION: u32 = 3;
/// Where the record is, inside a sandbox.
pub const DIRECTORY: &str = "/.proofbox";
/// Where another build's record is while this one is made, if there is one to draw on.
pub const DONOR_DIRECTORY: &str = "/run/proofbox-donor";
/// A program started with this as its last argument tells the observer that the build is over.
pub const TESTS_BEGIN: &str = "proofbox-tests-begin";
const MOST_MISSES: usize = 500;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Record,
    Replay,
}

/// What may be recorded or replayed. Each takes in those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    Nothing,
    Compilers,
    /// Also the commands of a recipe's `test_build`, which run no test.
    TestBuild,
    Commands,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Request {
    pub mode: Mode,
    pub scope: Scope,
    /// The scope from [`TESTS_BEGIN`] on.
    pub in_tests: Scope,
}

impl Request {
    pub fn to_observe(self) -> Observe {
        Observe {
            request: serde_json::to_string(&self).expect("plain data"),
            system_calls: self.mode == Mode::Record,
        }
    }
}

/// What was replayed, and what was not.
#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub commands: u64,
    /// Those inside replayed commands included.
    pub compiler_runs: u64,
    /// A command, and why it had to run. The text is the sandbox's own.
    pub misses: Vec<(String, String)>,
}

impl Findings {
    pub fn add(&mut self, observer_said: &str) {
        let more: Self = serde_json::from_str(observer_said).unwrap_or_default();
        self.commands += more.commands;
        self.compiler_runs += more.compiler_runs;
        self.misses.extend(more.misses);
    }

    fn hit(&mut self, run: &record::Run) {
        self.commands += u64::from(run.scope > Scope::Compilers);
        self.compiler_runs += run.compiler_runs;
    }

    fn miss(&mut self, invocation: &invocation::Invocation, why: String) {
        if self.misses.len() < MOST_MISSES {
            self.misses.push((invocation.describe(), why));
        }
    }
}

/// The sandbox's observer. Returns its [`Findings`].
pub fn observe(request: &str, tracer: &mut Tracer) -> Result<String> {
    let mut request: Request = serde_json::from_str(request)?;
    if !clock::files_keep_our_time() {
        (request.scope, request.in_tests) = (
            request.scope.min(Scope::Compilers),
            request.in_tests.min(Scope::Compilers),
        );
    }
    let findings = match request.mode {
        Mode::Record => recorder::run(tracer, request.scope)?,
        Mode::Replay => follower::run(tracer, request)?,
    };
    Ok(serde_json::to_string(&findings)?)
}
