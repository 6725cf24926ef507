//! What is kept of the results until a run ends. It grows with models and instances, and not with candidates.

use std::collections::BTreeMap;

use crate::base::digest::Digest;
use crate::grade::{Audit, Outcome, Record};

/// Past this many candidates, a table shows only the totals.
const MOST_ROWS: usize = 50;

#[derive(Clone)]
pub struct Summary {
    pub index: usize,
    pub instance_id: String,
    pub model: String,
    pub outcome: Outcome,
    pub reason: String,
    pub seconds: f64,
    pub label: Option<String>,
    /// The patch is null or has no text at all, not even white space.
    pub has_no_patch: bool,
    pub has_contradiction: bool,
}

/// By instance id.
pub type Standing = BTreeMap<String, Summary>;

#[derive(Default)]
pub struct Tally {
    pub outcomes: BTreeMap<Outcome, usize>,
    /// In the order of the input; empty if there are too many to show.
    pub rows: Vec<Summary>,
    /// For each model, its last candidates, which are the ones that the benchmarks would grade.
    pub standing: BTreeMap<String, Standing>,
    pub audits_agreed: usize,
    pub audits_differed: usize,
}

impl Tally {
    pub fn add(&mut self, record: &Record) {
        let verdict = &record.verdict;
        let summary = Summary {
            index: record.index,
            instance_id: record.instance_id.clone(),
            model: record.model_name_or_path.clone(),
            outcome: verdict.outcome,
            reason: verdict.reason.clone(),
            seconds: verdict.seconds.get("total").copied().unwrap_or_default(),
            label: record
                .id
                .as_ref()
                .map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned)),
            has_no_patch: record.digests.patch == Digest::of(""),
            has_contradiction: !verdict.contradicted.is_empty(),
        };
        *self.outcomes.entry(verdict.outcome).or_default() += 1;
        self.audits_agreed += usize::from(verdict.audit == Some(Audit::Agrees));
        self.audits_differed += usize::from(verdict.audit == Some(Audit::Differs));
        if self.total() > MOST_ROWS {
            self.rows.clear();
        } else {
            self.rows.insert(
                self.rows.partition_point(|row| row.index < record.index),
                summary.clone(),
            );
        }
        let standing = self.standing.entry(summary.model.clone()).or_default();
        if standing
            .get(&summary.instance_id)
            .is_none_or(|other| other.index < summary.index)
        {
            standing.insert(summary.instance_id.clone(), summary);
        }
    }

    pub fn total(&self) -> usize {
        self.outcomes.values().sum()
    }

    /// How many candidates the final reports leave out, for a later one of the same model and instance.
    pub fn superseded(&self) -> usize {
        self.total() - self.standing.values().map(BTreeMap::len).sum::<usize>()
    }

    /// Whether some of the job could not be done.
    pub fn has_faults(&self) -> bool {
        self.outcomes.contains_key(&Outcome::InfraError) || self.audits_differed > 0
    }
}
