//! The observer's report.

use serde::{Deserialize, Serialize};

use super::invocation::Invocation;
use super::request::Scope;
use super::trace::Run;
use super::watch::Processes;

const MAX_MISSES: usize = 500;

/// What was replayed, what was not, and what watching saw.
#[derive(Clone, Default, Debug, Serialize, Deserialize)]
pub struct Findings {
    /// The number of commands replayed, other than compiler runs.
    pub commands: u64,
    /// The number of compiler runs replayed, those inside replayed commands included.
    pub compiler_runs: u64,
    /// Each command that had to run, with the reason. Both texts come from the sandbox and cannot be trusted.
    pub misses: Vec<(String, String)>,
    pub processes: Processes,
}

impl Findings {
    /// Adds the serialised findings of another command.
    pub fn add(&mut self, report: &str) {
        let more: Self = serde_json::from_str(report).unwrap_or_default();
        self.commands += more.commands;
        self.compiler_runs += more.compiler_runs;
        self.misses.extend(more.misses);
        self.processes.add(more.processes);
    }

    pub(super) fn count_hit(&mut self, run: &Run) {
        self.commands += u64::from(run.scope > Scope::Compilers);
        self.compiler_runs += run.compiler_runs;
    }

    pub(super) fn note_miss(&mut self, invocation: &Invocation, why: String) {
        if self.misses.len() < MAX_MISSES {
            self.misses.push((invocation.describe(), why));
        }
    }
}
