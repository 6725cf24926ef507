//! Why a result deserves a second look before its verdict is quoted.

use serde::Serialize;

use crate::base::text::one_line;
use crate::verdict::{Flag, Verdict};

#[derive(Serialize)]
pub struct Suspicion {
    /// The name of a flag, `rules_disagree` or `misses_gold_files`.
    pub name: String,
    pub reason: String,
}

impl Suspicion {
    fn new(name: &str, reason: &str) -> Self {
        Self {
            name: name.to_owned(),
            reason: one_line(reason, 400),
        }
    }

    /// Returns those that the verdict alone shows.
    pub(super) fn all_in(verdict: &Verdict) -> Vec<Self> {
        let mut suspicions = Vec::new();
        let reason = match (verdict.resolved, verdict.is_resolved_by_benchmark()) {
            (Some(false), true) => Some("the benchmark's own rules resolve it, and the strict rules do not"),
            (Some(true), false) => Some("it is resolved, but not by the benchmark's own rules"),
            _ => None,
        };
        if let Some(reason) = reason {
            suspicions.push(Self::new("rules_disagree", reason));
        }
        for &flag in &verdict.flags {
            suspicions.push(Self::new(&flag_name(flag), &explain(flag, verdict)));
        }
        suspicions
    }

    pub(super) fn misses_gold_files() -> Self {
        Self::new(
            "misses_gold_files",
            "it is resolved without touching any of gold's files",
        )
    }
}

pub(super) fn flag_name(flag: Flag) -> String {
    serde_json::json!(flag).as_str().unwrap_or_default().to_owned()
}

fn explain(flag: Flag, verdict: &Verdict) -> String {
    match flag {
        Flag::AuditMismatch => "a grading from scratch gave another result".into(),
        Flag::ContradictoryResults => match verdict.contradicted.first() {
            Some(test) => format!("`{test}` is reported as both passed and failed"),
            None => "the tests print words that only the harness should".into(),
        },
        Flag::EditsTestRunner => match &verdict.edited_runner {
            Some(file) => format!("it edits `{file}`, which runs the tests"),
            None => "it changes how the tests are run".into(),
        },
        Flag::Flaky => "its attempts gave different results".into(),
        Flag::FuzzyApply => "plain `git apply` could not apply it".into(),
        Flag::Rerun => "its job had to be run again".into(),
        Flag::TampersWithTests => match &verdict.tampering {
            Some(why) => why.clone(),
            None => "the strict rules do not believe its tests".into(),
        },
        Flag::Unwatched => "its processes could not be watched".into(),
    }
}
