//! The observer's report.

use serde::{Deserialize, Serialize};

use super::compilations::Compilation;
use super::misses::{self, Miss};
use super::request::Scope;
use super::trace::Run;
use super::watch::Processes;
use crate::base::units::counted;

/// What was replayed, what was not, and what watching saw.
#[derive(Clone, Default, Debug, Serialize, Deserialize)]
pub struct Findings {
    /// The number of commands replayed, other than compiler runs.
    pub commands: u64,
    /// The number of compiler runs replayed, those inside replayed commands included.
    pub compiler_runs: u64,
    /// The CPU time that all of those took when they were recorded.
    pub saved_seconds: f64,
    /// The commands that had to run, the costliest first.
    pub misses: Vec<Miss>,
    pub processes: Processes,
    /// A program that needs ptrace for itself, and was recorded all the same.
    pub tracing_program: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub compilations: Vec<Compilation>,
}

impl Findings {
    /// Adds the serialised findings of another command.
    pub fn add(&mut self, report: &str) {
        let more: Self = serde_json::from_str(report).unwrap_or_default();
        self.commands += more.commands;
        self.compiler_runs += more.compiler_runs;
        self.saved_seconds += more.saved_seconds;
        self.misses.extend(more.misses);
        misses::sort_by_cost(&mut self.misses);
        self.compilations.extend(more.compilations);
        self.processes.add(more.processes);
        self.tracing_program = more.tracing_program.or(self.tracing_program.take());
    }

    /// Returns words such as "3 commands and 1 compiler run".
    pub fn describe_replayed(&self) -> String {
        let commands = counted(self.commands, "command");
        format!("{commands} and {}", counted(self.compiler_runs, "compiler run"))
    }

    pub(super) fn count_hit(&mut self, run: &Run) {
        self.commands += u64::from(run.scope > Scope::Compilers);
        self.compiler_runs += run.compiler_runs;
        self.saved_seconds += run.cpu_seconds;
    }
}
