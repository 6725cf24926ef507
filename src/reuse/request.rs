//! What the observer is asked to do with one command.

use serde::{Deserialize, Serialize};

use super::watch::WatchOptions;
use crate::sandbox::Observe;

/// A program started with this as its last argument tells the observer that the build is over.
pub const TESTS_BEGIN: &str = "proofbox-tests-begin";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    /// Writes a trace of the command.
    Record,
    /// Replays what it can from the trace.
    Replay,
    /// Replays nothing and needs no trace.
    Watch,
    /// Only notes the command line of each compiler run.
    ListCompilations,
}

/// What may be recorded or replayed. Each scope includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    Nothing,
    Compilers,
    /// Also the commands that compile something and run no program or script of the project, and so no test.
    TestBuild,
    Commands,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub(super) mode: Mode,
    pub(super) scope: Scope,
    /// The scope from [`TESTS_BEGIN`] on.
    pub(super) in_tests: Scope,
    pub(super) watch: Option<WatchOptions>,
    /// Whether the whole command is recorded as a dry run. What follows [`TESTS_BEGIN`] always is.
    pub(super) is_dry_run: bool,
}

impl Request {
    pub fn new(mode: Mode, scope: Scope, in_tests: Scope) -> Self {
        Self {
            mode,
            scope,
            in_tests,
            watch: None,
            is_dry_run: false,
        }
    }

    pub fn dry_run(mut self, is_dry_run: bool) -> Self {
        self.is_dry_run = is_dry_run;
        self
    }

    /// Also asks what the command's processes did. [`Mode::Record`] does not watch.
    pub fn watching(mut self, options: WatchOptions) -> Self {
        self.watch = Some(options);
        self
    }

    pub fn to_observe(&self) -> Observe {
        Observe {
            request: serde_json::to_string(self).expect("a checkout's path is text"),
            system_calls: self.mode == Mode::Record,
        }
    }
}
