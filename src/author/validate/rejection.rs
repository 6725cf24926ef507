//! The reasons to leave a row out of the validated dataset.

use serde::Serialize;

use super::phase::Phase;
use crate::base::text::one_line;
use crate::benchmark::Outcome;
use crate::verdict::{Fault, Flag, Verdict};

/// The kind of a rejection. If a row has several, the one that comes first here is reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ground {
    /// A fault of the host or of proofbox got in the way, so the row may well be sound.
    Undecided,
    /// The row lacks something that is needed to run it.
    Unfit,
    DoesNotApply,
    DoesNotBuild,
    DoesNotRun,
    NothingFixed,
    Regression,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rejection {
    pub ground: Ground,
    pub reason: String,
}

impl Rejection {
    pub fn new(ground: Ground, reason: impl Into<String>) -> Self {
        Self {
            ground,
            reason: reason.into(),
        }
    }

    /// Returns a rejection if this one run shows that `eval` would not resolve the row's fix.
    pub fn of_run(phase: Phase, verdict: &Verdict) -> Option<Self> {
        let ground = match verdict.outcome {
            Outcome::InfraError if verdict.fault == Some(Fault::TestPatch) => {
                return Some(Self::new(Ground::DoesNotApply, &verdict.reason));
            }
            Outcome::InfraError => return Some(Self::new(Ground::Undecided, &verdict.reason)),
            // Without the fix, anything may fail.
            _ if phase != Phase::Fix => return None,
            Outcome::PatchFailed => Ground::DoesNotApply,
            Outcome::BuildFailed => Ground::DoesNotBuild,
            _ if verdict.test_step.is_none() || verdict.tests.is_empty() => Ground::DoesNotRun,
            _ if !is_refused_by_benchmark(verdict) => return None,
            _ => {
                if let Some(name) = verdict.contradicted.first() {
                    let name = one_line(name, 200);
                    let reason = format!("`{name}` both passes and fails, which this dialect refuses");
                    return Some(Self::new(Ground::DoesNotRun, reason));
                }
                Ground::DoesNotRun
            }
        };
        Some(Self::new(ground, format!("with the fix, {}", verdict.reason)))
    }
}

/// Returns whether the benchmark would refuse this run, whichever tests the row listed.
fn is_refused_by_benchmark(verdict: &Verdict) -> bool {
    let Some(dialect) = verdict.dialect else {
        return false;
    };
    let rules = dialect.rules();
    let exit_status = verdict.test_step.map_or(0, |step| step.exit_status);
    let is_contradictory = verdict.flags.contains(&Flag::ContradictoryResults);
    rules.refuses_exit(exit_status, &verdict.tests) || (rules.refuses_contradictions && is_contradictory)
}
