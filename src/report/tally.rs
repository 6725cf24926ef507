//! The counts and summaries that are kept until a run ends.
//!
//! Their size grows with the number of models and instances, but not with the number of candidates.

use std::collections::BTreeMap;

use crate::base::digest::Digest;
use crate::benchmark::{Conclusion, Dialect, Outcome};
use crate::grade::CandidateResult;
use crate::verdict::{Audit, Fault};

/// Past this many candidates, a table shows only the totals.
const MAX_TABLE_ROWS: usize = 50;

/// The part of one result that the closing table and the final reports need.
#[derive(Clone)]
pub struct Summary {
    pub index: usize,
    pub instance_id: String,
    pub model: String,
    pub outcome: Outcome,
    pub reason: String,
    pub fault: Option<Fault>,
    pub dialect: Option<Dialect>,
    pub seconds: f64,
    /// The `id` that the user gave the candidate.
    pub label: Option<String>,
    /// The patch is null or has no text at all, not even white space.
    pub has_no_patch: bool,
    pub has_contradiction: bool,
}

impl Summary {
    pub fn conclusion(&self) -> Conclusion<'_> {
        Conclusion {
            outcome: self.outcome,
            reason: &self.reason,
            has_no_patch: self.has_no_patch,
            has_contradiction: self.has_contradiction,
        }
    }
}

/// One model's last candidate for each instance, by instance id.
pub type LastCandidates = BTreeMap<String, Summary>;

#[derive(Default)]
pub struct Tally {
    pub outcomes: BTreeMap<Outcome, usize>,
    /// Every result in the order of the input, or none if there are too many to show.
    pub rows: Vec<Summary>,
    /// Each model's last candidates, which are the ones that the benchmarks would grade.
    pub last_candidates: BTreeMap<String, LastCandidates>,
    /// How many candidates the benchmark's own rules resolve.
    pub resolved_by_benchmark: usize,
    pub audits_agreed: usize,
    pub audits_differed: usize,
}

/// Returns a candidate's `id`, which may be any JSON value, as text.
pub fn label_of(id: &serde_json::Value) -> String {
    id.as_str().map_or_else(|| id.to_string(), str::to_owned)
}

impl Tally {
    pub fn add(&mut self, result: &CandidateResult) {
        let verdict = &result.verdict;
        let summary = Summary {
            index: result.index,
            instance_id: result.instance_id.clone(),
            model: result.model_name_or_path.clone(),
            outcome: verdict.outcome,
            reason: verdict.reason.clone(),
            fault: verdict.fault,
            dialect: verdict.dialect,
            seconds: verdict.seconds.get("total").copied().unwrap_or_default(),
            label: result.id.as_ref().map(label_of),
            has_no_patch: result.digests.patch == Digest::of(""),
            has_contradiction: !verdict.contradicted.is_empty(),
        };
        *self.outcomes.entry(verdict.outcome).or_default() += 1;
        self.resolved_by_benchmark += usize::from(verdict.is_resolved_by_benchmark());
        self.audits_agreed += usize::from(verdict.audit == Some(Audit::Agrees));
        self.audits_differed += usize::from(verdict.audit == Some(Audit::Differs));
        if self.total() > MAX_TABLE_ROWS {
            self.rows.clear();
        } else {
            let position = self.rows.partition_point(|row| row.index < result.index);
            self.rows.insert(position, summary.clone());
        }
        let last = self.last_candidates.entry(summary.model.clone()).or_default();
        if last
            .get(&summary.instance_id)
            .is_none_or(|other| other.index < summary.index)
        {
            last.insert(summary.instance_id.clone(), summary);
        }
    }

    pub fn total(&self) -> usize {
        self.outcomes.values().sum()
    }

    /// Returns how many candidates the final reports leave out, because the model has a later one for the instance.
    pub fn superseded(&self) -> usize {
        self.total() - self.last_candidates.values().map(BTreeMap::len).sum::<usize>()
    }

    /// Returns whether some candidate could not be graded, or an audit failed.
    pub fn has_faults(&self) -> bool {
        self.outcomes.contains_key(&Outcome::InfraError) || self.audits_differed > 0
    }
}
