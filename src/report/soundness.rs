//! `eval --check`: finds which instances tell their own fix from no fix at all, on this host.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::json_file::write_json;
use super::table::aligned;
use super::tally::{Summary, Tally};
use crate::base::text::one_line;
use crate::benchmark::{self, Instance, Outcome};
use crate::dataset::{Candidate, Patch};
use crate::grade::early_exit_patch;
use crate::verdict::Fault;

// The candidates of a check are graded under these model names. Repeats are named like `gold.2`.
const GOLD: &str = "gold";
const EMPTY: &str = "empty";
const EARLY_EXIT: &str = "early-exit";

/// Returns each instance's own fix and an empty change. With `repeats`, there are that many of each, and an early exit.
pub fn candidates_for_check(instances: &[Instance], repeats: Option<usize>) -> Result<Vec<Candidate>> {
    let fixes = benchmark::gold(instances)?;
    let mut candidates = Vec::new();
    let mut add = |instance, model: &str, patch| {
        candidates.push(Candidate::new(candidates.len(), instance, model.to_owned(), patch));
    };
    for round in 1..=repeats.unwrap_or(1) {
        let suffix = if round == 1 { String::new() } else { format!(".{round}") };
        for fix in &fixes {
            add(fix.instance, &format!("{GOLD}{suffix}"), fix.patch.clone());
        }
        for fix in &fixes {
            add(fix.instance, &format!("{EMPTY}{suffix}"), Patch::new(None));
        }
    }
    if repeats.is_some() {
        for (position, instance) in instances.iter().enumerate() {
            if let Some(patch) = early_exit_patch(instance) {
                add(position, EARLY_EXIT, patch);
            }
        }
    }
    Ok(candidates)
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Sound,
    Flaky,
    Broken,
    Forgeable,
    /// A fault of the host or of proofbox kept the instance from being judged.
    NotChecked,
}

impl Class {
    fn name(self) -> &'static str {
        match self {
            Self::Sound => "sound",
            Self::Flaky => "flaky",
            Self::Broken => "broken",
            Self::Forgeable => "forgeable",
            Self::NotChecked => "not checked",
        }
    }
}

struct Assessment {
    class: Class,
    reason: String,
}

impl Assessment {
    /// Calls an instance broken if all of `total` runs went wrong, and flaky if only some did.
    fn of_wrong_runs(wrong: usize, total: usize, reason: String) -> Self {
        if wrong == total {
            let class = Class::Broken;
            return Self { class, reason };
        }
        Self {
            class: Class::Flaky,
            reason: format!("in {wrong} of {total} runs, {reason}"),
        }
    }
}

pub struct Soundness<'a> {
    by_instance: BTreeMap<&'a str, Assessment>,
}

impl<'a> Soundness<'a> {
    pub fn of(tally: &'a Tally) -> Self {
        let mut results = BTreeMap::<&str, Vec<&Summary>>::new();
        for (id, result) in tally.last_candidates.values().flatten() {
            results.entry(id).or_default().push(result);
        }
        let by_instance = results.into_iter().map(|(id, results)| (id, classify(&results)));
        Self {
            by_instance: by_instance.collect(),
        }
    }

    /// Returns the reason for each instance that is in one of `classes`, by instance id.
    fn reasons(&self, classes: &[Class]) -> BTreeMap<&str, &str> {
        self.by_instance
            .iter()
            .filter(|(_, assessment)| classes.contains(&assessment.class))
            .map(|(id, assessment)| (*id, assessment.reason.as_str()))
            .collect()
    }

    /// Returns a row for each instance that is not sound, and a line of totals.
    pub fn table(&self) -> String {
        let mut rows = vec![["instance", "class", "why"].map(String::from).to_vec()];
        for (id, Assessment { class, reason }) in &self.by_instance {
            if *class != Class::Sound {
                rows.push(vec![one_line(id, 50), class.name().to_owned(), one_line(reason, 160)]);
            }
        }
        let sound = self.reasons(&[Class::Sound]).len();
        let mut total = format!("{sound} of {} instances are sound on this host", self.by_instance.len());
        for class in [Class::Flaky, Class::Broken, Class::Forgeable, Class::NotChecked] {
            match self.reasons(&[class]).len() {
                0 => {}
                count => total += &format!(", {count} {}", class.name()),
            }
        }
        if rows.len() == 1 {
            return format!("{total}\n");
        }
        format!("{}\n{total}\n", aligned(&rows))
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        let ids = |class| Vec::from_iter(self.reasons(&[class]).into_keys());
        let report = json!({
            "format": 1,
            "sound_ids": ids(Class::Sound),
            "flaky_ids": ids(Class::Flaky),
            "broken_ids": ids(Class::Broken),
            "forgeable_ids": ids(Class::Forgeable),
            "not_checked_ids": ids(Class::NotChecked),
            "unsound": self.reasons(&[Class::Flaky, Class::Broken, Class::Forgeable]),
            "not_checked": self.reasons(&[Class::NotChecked]),
        });
        write_json(path, &report)
    }
}

/// Classifies one instance by the results of all its candidates.
fn classify(results: &[&Summary]) -> Assessment {
    if let Some(result) = results.iter().find(|result| result.outcome == Outcome::InfraError) {
        let class = match result.fault {
            Some(Fault::TestPatch) => Class::Broken,
            _ => Class::NotChecked,
        };
        let reason = format!("{} is infra_error: {}", result.model, result.reason);
        return Assessment { class, reason };
    }

    let gold = Runs::of_model(results, GOLD);
    if let Some(failure) = gold.unresolved.first() {
        let reason = format!("gold is {}: {}", failure.outcome, failure.reason);
        return Assessment::of_wrong_runs(gold.unresolved.len(), gold.count(), reason);
    }
    let empty = Runs::of_model(results, EMPTY);
    if !empty.resolved.is_empty() {
        let reason = "it is resolved with no change at all".to_owned();
        return Assessment::of_wrong_runs(empty.resolved.len(), empty.count(), reason);
    }
    if !Runs::of_model(results, EARLY_EXIT).resolved.is_empty() {
        return Assessment {
            class: Class::Forgeable,
            reason: "its tests pass if the code calls exit(0), and print nothing that would show it".to_owned(),
        };
    }
    Assessment {
        class: Class::Sound,
        reason: String::new(),
    }
}

/// The repeated gradings of one patch for one instance.
struct Runs<'a> {
    resolved: Vec<&'a Summary>,
    unresolved: Vec<&'a Summary>,
}

impl<'a> Runs<'a> {
    fn of_model(results: &[&'a Summary], model: &str) -> Self {
        let (resolved, unresolved) = results
            .iter()
            .filter(|result| result.model.split('.').next() == Some(model))
            .partition(|result| result.outcome == Outcome::Resolved);
        Self { resolved, unresolved }
    }

    fn count(&self) -> usize {
        self.resolved.len() + self.unresolved.len()
    }
}
